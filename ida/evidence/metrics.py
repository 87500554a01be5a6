"""A measure as the flat figures that `metrics.json`, MLflow and a study's tables hold."""

from statistics import mean

import numpy as np
from numpy.typing import NDArray

from ida.data.domain import Domain
from ida.data.target_labels import UNKNOWN
from ida.evidence.accuracy import Evaluation
from ida.models.model import Scores

_RECALLED = 10
"""The recall, in percent, above which a class counts as found."""


def label_metrics(
    evaluation: Evaluation | None, labelled: Domain, scores: Scores, classes: tuple[str, ...]
) -> dict[str, float | None]:
    """In percent. `labelled` has a label for each row of `scores`, and none of them trained."""
    if evaluation is None:
        return dict.fromkeys(["target_accuracy", "balanced_accuracy", "calibration_error"])
    labels = labelled.class_numbers(classes)
    p = scores.probabilities
    metrics: dict[str, float | None] = {
        "target_accuracy": evaluation.accuracy,
        "balanced_accuracy": evaluation.balanced_accuracy,
        "classes_recalled": 100 * mean(rate > _RECALLED for rate in evaluation.recall.values()),
        "calibration_error": calibration_error(p.max(1), p.argmax(1) == labels),
    }
    if 0 < evaluation.unknown < evaluation.images:
        from sklearn.metrics import roc_auc_score

        rejected = evaluation.recall[UNKNOWN]
        known = (100 * evaluation.right - rejected * evaluation.unknown) / (
            evaluation.images - evaluation.unknown
        )
        metrics |= {
            "known_accuracy": known,
            "unknown_recall": rejected,
            "harmonic_mean": 2 * known * rejected / max(known + rejected, 1e-12),
            "auroc": 100 * float(roc_auc_score(np.less(labels, 0), scores.unfamiliarity)),
        }
    return metrics


def calibration_error(confidence: NDArray[np.float32], correct: NDArray[np.bool_]) -> float:
    """The expected calibration error over 15 bins of equal width, in percent."""
    bins = np.minimum((confidence * 15).astype(int), 14)
    return float(100 * np.abs(np.bincount(bins, confidence - correct)).sum() / len(bins))
