"""Self-labelling in rounds, after Wang and Breckon, "Unsupervised Domain Adaptation via
Structured Prediction Based Selective Pseudo-Labeling", AAAI 2020.

Each round finds the directions that part the classes in the source and in the surest target
rows so far, labels the target along them, and admits more of it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.labelling.geometry import (
    best_of_each_class,
    class_means,
    span,
    whitening,
    within_scatter,
)
from ida.labelling.neighbours import class_similarities, nearest_others, smooth

_FIRST_RIDGE, _LAST_RIDGE = 0.4, 1.6
"""The ridge grows, or the late rounds would only learn their own mistakes by heart."""
_SHARPNESS = 20.0
"""Turns cosines into logits."""
_NEAREST_WEIGHT = 0.5
"""Of the cosine to a class's nearest source row, beside the cosines to its means."""
_CLUSTER_STEPS = 3
_SOURCE_WEIGHT = 0.5
"""Of a source row beside a target row, in the fit."""


def self_label(
    source: Tensor, labels: Tensor, target: Tensor, rounds: int, prior_weight: float = 0.0
) -> Tensor:
    """The target's class probabilities. Rows are centred and of length 1; no class is empty.

    With a `prior_weight`, classes that draw few rows draw fewer still in the next round.
    """
    count = int(labels.max()) + 1
    if count == 1:
        return torch.ones(len(target), 1)
    source_means, source_sizes = class_means(source, labels, count)
    source_sizes, source_moment = _SOURCE_WEIGHT * source_sizes, _SOURCE_WEIGHT * source.T @ source
    neighbours = _neighbour_count(len(target) // count)
    metric = _first_metric(within_scatter(source, labels, count), target)
    smoothed = _smoothed(target, metric, neighbours)
    selected, predicted, log_prior = target[:0], labels[:0], torch.zeros(count)
    for done in range(rounds + 1):
        target_means, target_sizes = class_means(selected, predicted, count)
        sizes = (source_sizes + target_sizes)[:, None]
        sums = source_sizes[:, None] * source_means + target_sizes[:, None] * target_means
        means = sums / sizes
        ridge = _FIRST_RIDGE * (_LAST_RIDGE / _FIRST_RIDGE) ** (done / rounds)
        scatter = source_moment + selected.T @ selected - sums.T @ means
        white = whitening(scatter, ridge, floor=1e-5 * float(sizes.sum()))
        if done == rounds // 2:
            smoothed = _smoothed(target, white, neighbours)
        if done in (0, rounds // 2):
            nearest = class_similarities(
                F.normalize(smoothed @ white), F.normalize(source @ white), labels
            )
        axes = white @ span(means @ white)
        bias = _SHARPNESS * _NEAREST_WEIGHT * nearest + prior_weight * log_prior
        cosines = _cosines(smoothed @ axes, F.normalize(source_means @ axes), bias)
        p = (_SHARPNESS * cosines + bias).softmax(1)
        log_prior, best = (p.sum(0) + 0.1).log(), p.argmax(1)
        quotas = torch.bincount(best, minlength=count) * (done + 1) / rounds
        rows = best_of_each_class(cosines.gather(1, best[:, None])[:, 0], best, quotas)
        selected, predicted = smoothed[rows], best[rows]
    return p


def _neighbour_count(class_size: int) -> int:
    """Few enough that most of a row's neighbours can be of its class."""
    return min(class_size - 1, max(5, class_size // 7), 12)


def _first_metric(source_scatter: Tensor, target: Tensor) -> Tensor:
    """Before any target label, steps between neighbours stand for its variation within a class."""
    near = nearest_others(target, 3)[:, ::2]
    steps = (target[:, None] - target[near]).flatten(0, 1)
    scatters = (source_scatter, steps.T @ steps)
    return whitening(torch.stack([s / s.trace().clamp_min(1e-12) for s in scatters]).sum(0), 1.0)


def _smoothed(target: Tensor, metric: Tensor, neighbours: int) -> Tensor:
    if neighbours < 1:
        return target
    return F.normalize(smooth(target, nearest_others(F.normalize(target @ metric), neighbours)))


def _cosines(points: Tensor, prototypes: Tensor, bias: Tensor) -> Tensor:
    """The mean of the cosines to the source's prototypes and to the clusters grown from them."""
    # Short rows stay short: with two classes, plain normalising would leave only their sign.
    lengths = points.square().sum(1, keepdim=True)
    points = points / (lengths + 0.01 * lengths.mean()).sqrt().clamp_min(1e-12)
    to_source = to_clusters = points @ prototypes.T
    for _ in range(_CLUSTER_STEPS):
        members = (_SHARPNESS * to_clusters + bias).softmax(1)
        to_clusters = points @ F.normalize(members.T @ points + prototypes).T
    return (to_source + to_clusters) / 2
