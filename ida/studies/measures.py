"""A run against its target's labels, which are first read here."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ida.data.domain import Domain
from ida.data.target_labels import UNKNOWN
from ida.evidence.metrics import label_metrics
from ida.evidence.scoring import NothingToScore, score
from ida.fitting.fitted import Fitted
from ida.fitting.run import Run
from ida.models.model import Scores


def _outcomes(run: Run) -> tuple[str, ...]:
    """What true and predicted classes count in."""
    return (*run.classes, UNKNOWN) if run.unknown else run.classes


def _true_classes(run: Run, target: Domain) -> NDArray[np.int64]:
    """Of each target sample; -1 where it has none, or its label was trained on."""
    trained = [sample.key in run.labels.classes for sample in target.samples]
    return np.where(trained, -1, target.class_numbers(_outcomes(run)))


def named_pairs(run: Run, target: Domain, predicted: list[int]) -> list[tuple[str, str]]:
    """The true and the predicted class of each sample that is scored."""
    names = _outcomes(run)
    truth = _true_classes(run, target)[run.target_order]
    pairs = zip(truth, predicted, strict=True)
    return [(names[true], names[said]) for true, said in pairs if true >= 0]


def measure(fitted: Fitted, target: Domain) -> dict[str, Any]:
    """The `metrics`, which are None where they lack labels, and the classes `predicted`."""
    run = fitted.run
    predicted = fitted.decisions.classes
    truth = _true_classes(run, target)
    rows = np.flatnonzero(truth >= 0)
    labelled = target.take(rows)
    evaluation = None
    papers = {}
    if len(rows):
        papers["per_image_accuracy"] = 100 * float(np.mean(predicted[rows] == truth[rows]))
        with suppress(NothingToScore):
            vectors = fitted.target_x[rows]
            evaluation = score(fitted.model, labelled, vectors=vectors, workspace=run.workspace)
    scores = Scores(*(part[rows] for part in fitted.scores))
    metrics = label_metrics(evaluation, labelled, scores, run.classes) | papers | fitted.metrics
    return {"metrics": metrics, "predicted": predicted[run.target_order].tolist()}


def accuracy_on(fitted: Fitted, unseen: Domain) -> float:
    """In percent, on the labelled images of a domain that training never saw."""
    labelled = unseen.where(lambda sample: sample.label)
    return score(fitted.model, labelled, workspace=fitted.run.workspace).accuracy
