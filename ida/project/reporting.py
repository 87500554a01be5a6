"""The report of `ida adapt`, for a user who may have no target labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.adapting.open_set import look_alikes
from ida.data.domain import Sample
from ida.evidence.suspects import SourceFaults
from ida.project.fitting.evaluate import Result
from ida.report.confusion import Confusion
from ida.report.page import Thumbnail, class_legend, thumbnail, write_page
from ida.studies.analyses import embedding_of
from ida.studies.report.charts import loss_chart

_MOST_GROUPED, _MOST_GROUPS, _MOST_IN_A_GROUP, _MOST_SUSPECTS = 2000, 12, 8, 20
_MOST_THUMBNAILS, _MOST_AT_EACH_END, _MOST_CHANGED, _MOST_CLASSES = 600, 4, 16, 1000
_IN_PERCENT = {
    "source_accuracy": "Source accuracy",
    "holdout_accuracy": "Holdout accuracy",
    "target_accuracy": "Target accuracy",
    "balanced_accuracy": "Balanced accuracy on the target",
    "classes_recalled": "Classes with a recall over 10 %",
    "known_accuracy": "Accuracy on images of known classes",
    "unknown_recall": "Unknown images found",
    "harmonic_mean": "Harmonic mean of those two",
    "auroc": "AUROC of the unfamiliarity",
    "estimated_accuracy": "Estimated accuracy, without labels",
    "calibration_error": "Calibration error on the target",
}


class Tile(NamedTuple):
    path: str
    name: str
    picture: str | None
    """None for a row of a feature file."""
    confidence: float


def write_adaptation_report(
    path: Path,
    result: Result,
    baseline: Result,
    notes: Sequence[str],
    next_step: str = "",
    faults: SourceFaults | None = None,
) -> None:
    """`baseline` is the source-only run on the same data, and may be `result` itself."""
    run = result.run
    adapted = result.method != baseline.method or bool(run.labels)
    compared = {"source only": baseline, run.method: result} if adapted else {run.method: result}
    predicted, confidence = result.best_known.classes, result.best_known.confidence
    before, labels = baseline.best_known.classes, result.labels
    confusion = Confusion.of([result]) if (labels >= 0).any() else None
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
        verdict=result.record.verdict,
        next_step=next_step,
        unfamiliar=_unfamiliar(result),
        faults=faults and faults.held_out and _source_faults(faults, run.source.vectors is None),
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
            (
                _tile(result, row),
                run.classes[before[row]],
                run.classes[predicted[row]],
                _outcome(labels[row], before[row], predicted[row]),
            )
            for row in surest_changes
        ],
        confusion=confusion,
        curves={name: loss_chart(shown.record.history, name) for name, shown in compared.items()},
    )


def _outcome(label: int, before: int, after: int) -> str:
    """Only a label can tell whether a change was for the better."""
    return "right" if label == after else "wrong" if label == before else ""


def _commonest(counts: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """The numbers of the most predicted classes, in the classes' own order."""
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def _scores(results: Sequence[Result]) -> Iterator[tuple[str, list[str]]]:
    for metric in results[-1].metrics:
        values = [value for r in results if (value := r.metrics.get(metric)) is not None]
        if len(values) == len(results) and metric != "name_weight":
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
    shown = thumbnail(result.target.samples[row].path, result.target.vectors is None)
    return Tile(*shown, float(result.decisions.confidence[row]))


def _unfamiliar(result: Result) -> dict[str, Any]:
    """The images above the model's threshold, in groups of look-alikes, the largest first."""
    model, scores = result.full_model, result.unfamiliarity
    assert model.reference
    unknown = model.card.decide(result.probabilities, scores).classes == len(model.classes)
    rows = np.flatnonzero(unknown)
    rows = rows[np.argsort(-scores[rows], kind="stable")[:_MOST_GROUPED]]
    found = [
        rows[members] for members in look_alikes(model.reference.placed(result.encodings[rows]))
    ]
    groups = [
        {
            "count": len(group),
            "nearest": mode(result.best_known.labels[row] for row in group),
            "tiles": [_tile(result, row) for row in group[:_MOST_IN_A_GROUP]],
        }
        for group in found[:_MOST_GROUPS]
        if len(group) > 1
    ]
    lone = [group[0] for group in found if len(group) == 1][:_MOST_IN_A_GROUP]
    return {
        "count": int(unknown.sum()),
        "threshold": model.card.unknown_threshold,
        "groups": groups,
        "lone": [_tile(result, row) for row in lone],
    }


def _source_faults(faults: SourceFaults, has_images: bool) -> dict[str, Any]:
    def shown(sample: Sample) -> Thumbnail:
        return thumbnail(sample.path, has_images)

    return {
        "all": faults,
        "suspects": [
            (shown(s), s.label, other) for s, other, _ in faults.suspects[:_MOST_SUSPECTS]
        ],
        "pairs": [tuple(map(shown, pair)) for pair in faults.near_duplicates[:_MOST_AT_EACH_END]],
    }
