"""The page of `ida monitor`."""

from collections.abc import Sequence
from pathlib import Path

from ida.data.domain import Domain
from ida.evidence.drift import Drift
from ida.report.page import thumbnail, write_page

_MOVED, _MOST_CLASSES = 30, 200


def write_drift_report(
    path: Path, drift: Drift, images: Domain, labels: Sequence[str], moved_first: Sequence[int]
) -> None:
    rows, is_image = moved_first[:_MOVED], images.vectors is None
    shares = sorted(drift.class_shares.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
    write_page(
        path,
        "monitor.html",
        name=images.name,
        drift=drift,
        moved=[(thumbnail(images.samples[row].path, is_image), labels[row]) for row in rows],
        shares=shares[:_MOST_CLASSES],
    )
