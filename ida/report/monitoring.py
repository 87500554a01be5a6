"""The page of `ida monitor`."""

from collections.abc import Sequence
from pathlib import Path

from ida.data.domain import Domain
from ida.evidence.drift import Drift
from ida.report.page import thumbnail, write_page

_MOVED, _TYPICAL, _MOST_CLASSES = 30, 10, 200


def write_drift_report(
    path: Path, drift: Drift, images: Domain, labels: Sequence[str], farthest_first: Sequence[int]
) -> None:
    def tiles(rows: Sequence[int]) -> list[dict[str, object]]:
        shown = (thumbnail(images.samples[row].path, images.vectors is None) for row in rows)
        return [{**t._asdict(), "label": labels[row]} for t, row in zip(shown, rows, strict=True)]

    shares = sorted(drift.class_shares.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
    moved = min(_MOVED, len(images) - _TYPICAL)
    write_page(
        path,
        "monitor.html",
        name=images.name,
        drift=drift,
        moved=tiles(farthest_first[:moved]),
        typical=tiles(farthest_first[-_TYPICAL:]),
        shares=shares[:_MOST_CLASSES],
    )
