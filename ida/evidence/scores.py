"""Label-free scores of a model. Higher is better for each."""

import torch
from torch import Tensor
from torch.special import entr

from ida.adapting import Fit
from ida.adapting.geometry import class_means, k_means
from ida.data.rows import Rows

SCORING_VERSION = 5
"""Raise it when a score or the temperature changes: finished runs are then scored again."""

SCORES = ("entropy", "information_maximisation", "bnm", "class_ami", "neighbour_agreement")
SELECTION_SCORE = "neighbour_agreement"
"""The score that a choice among trained candidates goes by."""


def label_free(fit: Fit, logits: "Rows | None" = None) -> dict[str, float]:
    """Of the fit's own head, or of a trained network's `logits`, on the fit's sample."""
    sample = fit.sample
    logits = (fit.logits if logits is None else logits)[sample.rows]
    p = logits.softmax(1)
    predicted = logits.argmax(1)
    uncertainty = entr(p).sum(1).mean().item()
    values = (
        -uncertainty,
        entr(p.mean(0)).sum().item() - uncertainty,
        torch.linalg.svdvals(p).sum().item() / len(p),
        _class_ami(sample.target, predicted),
        neighbour_agreement(
            predicted, sample.labelling.graph.neighbours, sample.labelling.neighbour_labels
        ),
    )
    return dict(zip(SCORES, values, strict=True))


def neighbour_agreement(predicted: Tensor, neighbours: Tensor, source_classes: Tensor) -> float:
    """Cohen's kappa between an image's class and its neighbours': two parts target, one source.

    The target's part rewards classes that follow its clusters, however unequal. The source's
    part notices clusters under the wrong name, which no score of the target alone can.
    """
    in_source = _kappa(predicted[:, None], source_classes)
    if not neighbours.numel():
        return in_source
    return (2 * _kappa(predicted[:, None], predicted[neighbours]) + in_source) / 3


def _kappa(predicted: Tensor, others: Tensor) -> float:
    count = int(max(predicted.max(), others.max())) + 1
    first, second = (x.flatten().bincount(minlength=count) / x.numel() for x in (predicted, others))
    chance = float(first @ second)
    agreed = float((predicted == others).float().mean())
    return (agreed - chance) / (1 - chance) if chance < 1 else 0.0


def _class_ami(features: Tensor, predicted: Tensor) -> float:
    """Between the predicted classes and the k-means clusters that start at their means."""
    if len(predicted.unique()) == 1:
        return 0.0
    means, sizes = class_means(features, predicted)
    return adjusted_mutual_information(predicted, k_means(features, means[sizes > 0]))


def adjusted_mutual_information(first: Tensor, second: Tensor) -> float:
    """Of Vinh et al., 2010, as in scikit-learn, whose import would be a third of a refit's time.

    Shuffling either labelling changes only the joint entropy, so the score is written in that.
    """
    count = len(first)
    rows = first.unique(return_counts=True)[1].double()
    columns = second.unique(return_counts=True)[1].double()
    cells = (first * (second.max() + 1) + second).unique(return_counts=True)[1].double()
    by_chance = 0.0
    for row in rows:
        # The overlap of a class with a cluster is hypergeometric.
        overlap = torch.arange(1, int(row) + 1).double()[:, None]
        ways = _log_choose(columns, overlap) + _log_choose(count - columns, row - overlap)
        chance = (ways - _log_choose(rows.sum(), row)).exp()
        by_chance += float((chance * entr(overlap / count)).sum())
    joint = float(entr(cells / count).sum())
    at_best = float(entr(rows / count).sum() + entr(columns / count).sum()) / 2
    return (by_chance - joint) / (by_chance - at_best) if by_chance - at_best > 1e-9 else 1.0


def _log_choose(n: Tensor, k: Tensor) -> Tensor:
    return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
