"""Pseudo-labels from the target's clusters, after Wang and Breckon, "Unsupervised Domain
Adaptation via Structured Prediction Based Selective Pseudo-Labeling", AAAI 2020.

Each round finds the directions that part the classes in the source and in the selected target
rows, labels the target along them, and selects more of it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.constants import Constants
from ida.adapting.geometry import best_of_each_class, class_means, span, whitening
from ida.adapting.neighbours import class_similarities, nearest_others, smooth

_CLUSTER_STEPS = 3


def self_label(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    constants: Constants,
    bias: Tensor | float = 0.0,
    prior_weight: float = 0.0,
    mix: Tensor | None = None,
) -> Tensor:
    """The target's class probabilities. Rows are centred and of length 1; no class is empty.

    `bias` adds to the logits. With a `prior_weight`, classes that draw few rows draw fewer still
    in the next round, starting from the shares in `mix`.
    """
    count, rounds = int(labels.max()) + 1, constants.rounds
    if count == 1:
        return torch.ones(len(target), 1)
    source_means, source_sizes = class_means(source, labels, count)
    source_moment = source.T @ source
    # Few enough that most of a row's neighbours can be of its class.
    neighbours = min(constants.neighbours, len(target) // count - 1)
    selected, predicted = target[:0], labels[:0]
    drawn = torch.ones(count) if mix is None else mix * len(target)
    for done in range(rounds + 1):
        target_means, target_sizes = class_means(selected, predicted, count)
        sizes = (source_sizes + target_sizes)[:, None]
        sums = source_sizes[:, None] * source_means + target_sizes[:, None] * target_means
        means = sums / sizes
        scatter = source_moment + selected.T @ selected - sums.T @ means
        white = whitening(scatter, constants.ridge, floor=1e-5 * float(sizes.sum()))
        if done in (0, rounds // 2):
            smoothed = _smoothed(target, white, neighbours)
            placed = F.normalize(smoothed @ white), F.normalize(source @ white)
            nearest = constants.sharpness * constants.nearest * class_similarities(*placed, labels)
        axes = white @ span(means @ white)
        # A tenth of an image keeps the prior of an empty class above zero.
        others = nearest + bias + prior_weight * (drawn + 0.1).log()
        prototypes = F.normalize(source_means @ axes)
        cosines = _cosines(smoothed @ axes, prototypes, others, constants.sharpness)
        p = (constants.sharpness * cosines + others).softmax(1)
        drawn, best = p.sum(0), p.argmax(1)
        quotas = torch.bincount(best, minlength=count) * (done + 1) / max(1, rounds)
        rows = best_of_each_class(cosines.gather(1, best[:, None])[:, 0], best, quotas)
        selected, predicted = smoothed[rows], best[rows]
    return p


def _smoothed(target: Tensor, metric: Tensor, neighbours: int) -> Tensor:
    if neighbours < 1:
        return target
    return F.normalize(smooth(target, nearest_others(F.normalize(target @ metric), neighbours)))


def _cosines(points: Tensor, prototypes: Tensor, bias: Tensor, sharpness: float) -> Tensor:
    """The mean of the cosines to the source's prototypes and to the clusters grown from them."""
    # Short rows stay short: with two classes, plain normalising would leave only their sign.
    lengths = points.square().sum(1, keepdim=True)
    points = points / (lengths + 0.01 * lengths.mean()).sqrt().clamp_min(1e-12)
    to_source = to_clusters = points @ prototypes.T
    for _ in range(_CLUSTER_STEPS):
        members = (sharpness * to_clusters + bias).softmax(1)
        to_clusters = points @ F.normalize(members.T @ points + prototypes).T
    return (to_source + to_clusters) / 2
