"""Label-free scores of a trained network. Higher is better for each."""

import torch
from torch import Tensor

from ida.adapting import Fit
from ida.adapting.geometry import class_means, k_means
from ida.evidence.evidence import Evidence, evidence_of
from ida.evidence.neighbourhood import Neighbourhood, neighbourhood
from ida.methods.parts import entropy

SCORING_VERSION = 4
"""Raise it when a score or the temperature changes: finished runs are then scored again."""

SCORES = ("entropy", "information_maximisation", "bnm", "class_ami", "neighbour_agreement")
SELECTION_SCORE = "neighbour_agreement"
"""The score that `auto` and the promotion gate go by."""

_SAMPLE = 8192


def label_free_scores(evidence: Evidence, near: Neighbourhood) -> dict[str, float]:
    generator = torch.Generator().manual_seed(0)
    rows = torch.randperm(len(evidence.target_x), generator=generator)[:_SAMPLE]
    logits = evidence.target.logits[rows]
    uncertainty, p = entropy(logits).mean().item(), logits.softmax(1)
    values = (
        -uncertainty,
        torch.special.entr(p.mean(0)).sum().item() - uncertainty,
        torch.linalg.svdvals(p).sum().item() / len(p),
        _class_ami(evidence.target.features[rows], logits),
        neighbour_agreement(near),
    )
    return dict(zip(SCORES, values, strict=True))


def neighbour_agreement(near: Neighbourhood) -> float:
    """Cohen's kappa between an image's class and its neighbours': two parts target, one source.

    The target's part rewards classes that follow its clusters, however unequal. The source's
    part notices clusters under the wrong name, which no score of the target alone can.
    """
    in_source = _kappa(near.predicted, near.source_classes)
    if not near.target_classes.numel():
        return in_source
    return (2 * _kappa(near.predicted, near.target_classes) + in_source) / 3


def _kappa(own: Tensor, others: Tensor) -> float:
    count = int(max(own.max(), others.max())) + 1
    first, second = (x.flatten().bincount(minlength=count) / x.numel() for x in (own, others))
    chance, agreed = float(first @ second), float((own == others).float().mean())
    return (agreed - chance) / (1 - chance) if chance < 1 else 0.0


def _class_ami(features: Tensor, logits: Tensor) -> float:
    """Between the predicted classes and the k-means clusters of F that start at their means."""
    from sklearn.metrics import adjusted_mutual_info_score

    predicted = logits.argmax(1)
    if len(predicted.unique()) == 1:
        return 0.0
    means, sizes = class_means(features, predicted, logits.shape[1])
    clusters = k_means(features, means[sizes > 0])
    return float(adjusted_mutual_info_score(predicted.numpy(), clusters.numpy()))


def label_free(fit: Fit, logits: Tensor | None = None) -> dict[str, float]:
    evidence = evidence_of(fit, logits)
    return label_free_scores(evidence, neighbourhood(evidence))
