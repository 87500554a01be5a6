"""The report of `ida adapt`, for a user who may have no target labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ida.data.images import UnreadableImage, open_image
from ida.report.charts import loss_chart
from ida.report.confusion import Confusion
from ida.report.page import class_legend, inline, write_page
from ida.runs.evaluate import Result
from ida.studies.analyses import embedding_of

_THUMBNAIL = 96, 96
_MOST_THUMBNAILS, _MOST_AT_EACH_END, _MOST_CHANGED, _MOST_CLASSES = 600, 4, 16, 1000
_IN_PERCENT = {
    "source_accuracy": "Source accuracy",
    "holdout_accuracy": "Holdout accuracy",
    "target_accuracy": "Target accuracy",
    "calibration_error": "Calibration error on the target",
}


class Tile(NamedTuple):
    path: str
    name: str
    picture: str | None
    """None for a row of a feature file."""
    confidence: float


def write_adaptation_report(
    path: Path, result: Result, baseline: Result, notes: Sequence[str]
) -> None:
    """`baseline` is the source-only run on the same data, and may be `result` itself."""
    run = result.run
    adapted = (result.record.chosen or run.method) != baseline.run.method
    compared = {"source only": baseline, run.method: result} if adapted else {run.method: result}
    predicted, confidence = result.decisions.classes, result.decisions.confidence
    before, labels = baseline.decisions.classes, result.labels
    confusion = Confusion(labels, predicted, run.classes) if (labels >= 0).any() else None
    counts = np.bincount(predicted, minlength=len(run.classes))
    source_counts = np.bincount(run.source.class_numbers(run.classes), minlength=len(counts))
    counts_before = np.bincount(before, minlength=len(counts))
    sureness = np.bincount(predicted, confidence, len(counts))
    classes = [
        {
            "name": run.classes[number],
            "source_share": source_counts[number] / len(run.source),
            "before": counts_before[number],
            "count": counts[number],
            "confidence": sureness[number] / counts[number] if counts[number] else None,
            "accuracy": confusion and confusion.accuracy(number),
        }
        for number in _commonest(counts, _MOST_CLASSES)
    ]
    changed = np.flatnonzero(predicted != before)
    surest_changes = changed[np.argsort(-confidence[changed], kind="stable")[:_MOST_CHANGED]]
    write_page(
        path,
        "adaptation.html",
        run=run,
        result=result,
        notes=notes,
        adapted=adapted,
        compared=list(compared),
        confidence=confidence.mean(),
        scores=list(_scores(list(compared.values()))),
        embeddings={name: embedding_of(shown) for name, shown in compared.items()},
        legend=class_legend(run.classes),
        classes=classes,
        predicted_classes=np.count_nonzero(counts),
        galleries=list(_galleries(result, predicted, confidence, counts)),
        changed=len(changed),
        put_right=np.count_nonzero(predicted[changed] == labels[changed]),
        put_wrong=np.count_nonzero(before[changed] == labels[changed]),
        moves=Confusion(before, predicted, run.classes).commonest_mistakes(10),
        changes=[
            (_tile(result, row), run.classes[before[row]], run.classes[predicted[row]])
            for row in surest_changes
        ],
        confusion=confusion,
        curves={name: loss_chart(shown.record.history, name) for name, shown in compared.items()},
    )


def _commonest(counts: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """The numbers of the most predicted classes, in the classes' own order."""
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def _scores(results: Sequence[Result]) -> Iterator[tuple[str, list[str]]]:
    for metric in results[-1].metrics:
        values = [value for r in results if (value := r.metrics.get(metric)) is not None]
        if len(values) == len(results):
            form = "{:.1f} %" if metric in _IN_PERCENT else "{:.3f}"
            yield _IN_PERCENT.get(metric, metric), [form.format(value) for value in values]


def _galleries(
    result: Result,
    predicted: NDArray[np.intp],
    confidence: NDArray[np.float32],
    counts: NDArray[np.intp],
) -> Iterator[dict[str, Any]]:
    """The surest and least sure images of each class; fewer of each, the more classes there are."""
    shown = [number for number in _commonest(counts, _MOST_THUMBNAILS // 2) if counts[number]]
    each = min(_MOST_AT_EACH_END, _MOST_THUMBNAILS // 2 // len(shown))
    by_class = np.split(np.lexsort((-confidence, predicted)), counts.cumsum())
    for number in shown:
        rows = by_class[number]
        surest = min(each, -(-len(rows) // 2))
        yield {
            "name": result.run.classes[number],
            "count": len(rows),
            "surest": [_tile(result, row) for row in rows[:surest]],
            "least_sure": [_tile(result, row) for row in rows[surest:][-each:]],
        }


def _tile(result: Result, row: int) -> Tile:
    target, confidence = result.run.target, float(result.decisions.confidence[row])
    path, picture = target.samples[row].path, None
    if target.vectors is not None:
        return Tile(path, f"row {path.rpartition('#')[2]}", None, confidence)
    # A file may have moved since it was read. Its name still shows, and the run is not lost.
    with suppress(UnreadableImage):
        image = open_image(path, at_least=_THUMBNAIL[0])
        picture = inline(ImageOps.fit(image, _THUMBNAIL, Image.Resampling.BILINEAR))
    return Tile(path, PurePath(path).name, picture, confidence)
