"""The target's clusters under the source's names, after Wang and Breckon, "Unsupervised Domain
Adaptation via Structured Prediction Based Selective Pseudo-Labeling", AAAI 2020.

Classes have a mean in each domain and share a covariance. Each round fits those to the source and
to the surest target rows, labels the target, and estimates its class mix.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.geometry import best_of_each_class, class_means, span, whitening, within_scatter
from ida.adapting.neighbours import class_similarities, nearest_others, smooth


class NeighbourGraph(NamedTuple):
    smoothed: Tensor
    """Each target row, drawn towards its neighbours."""
    neighbours: Tensor
    whitened: Tensor
    """The smoothed rows at length 1, in the metric that found the neighbours."""
    source: Tensor
    """The source's rows, likewise."""


def graph_of(source: Tensor, labels: Tensor, target: Tensor) -> NeighbourGraph:
    """Directions in which a class varies, or the whole target does, count less for neighbours."""
    count = int(labels.max()) + 1
    covariance = within_scatter(source, labels) / len(source)
    white = whitening(covariance + target.T @ target / len(target), constants.RIDGE)
    # Few enough that most of a row's neighbours can be of its class.
    most = max(0, min(constants.NEIGHBOURS, len(target) // count - 1))
    neighbours = nearest_others(F.normalize(target @ white), most)
    smoothed = smooth(target, neighbours)
    return NeighbourGraph(
        smoothed, neighbours, F.normalize(smoothed @ white), F.normalize(source @ white)
    )


def cluster(
    source: Tensor,
    labels: Tensor,
    graph: NeighbourGraph,
    names: Tensor | None = None,
    trust: float = 0.0,
    start: Tensor | float = 0.0,
) -> Tensor:
    """The target's class probabilities. The source lies around the mean of its classes, none of
    which is empty, and the target around its own mean, to which the first round adds `start`.

    `trust` says how far the class mix that the rounds find is believed, against an even one.
    """
    means, sizes = class_means(source, labels)
    count = len(means)
    if count == 1:
        return torch.ones(len(graph.smoothed), 1)
    means = means - means.mean(0)
    source_scatter = within_scatter(source, labels)
    nearest = class_similarities(graph.whitened, graph.source, labels)
    target = graph.smoothed + start
    prior = torch.zeros(count)
    joint = means
    scatter = source_scatter
    for done in range(constants.ROUNDS + 1):
        white = whitening(scatter, constants.RIDGE, len(source))
        axes = white @ span(joint @ white)
        points = _shortened(target @ axes)
        prototypes = F.normalize(means @ axes)
        others = constants.SHARPNESS * nearest + prior + (0 if names is None else target @ names)
        if not done:
            p = (2 * constants.SHARPNESS * points @ prototypes.T + others).softmax(1)
        # A recognised target starts from the source's means. All end at their own.
        target_means = F.normalize(p.T @ points + prototypes)
        cosines = points @ target_means.lerp(prototypes, trust * (1 - done / constants.ROUNDS)).T
        p = (2 * constants.SHARPNESS * cosines + others).softmax(1)
        if done == constants.ROUNDS:
            break
        # Classes that draw few rows draw fewer still, and the more so the more such there are.
        # Half an even share is added, so that rare classes survive beside a look-alike.
        mix = p.mean(0)
        uneven = 1 - torch.special.entr(mix).sum().exp() / count
        prior = trust * constants.PRIOR * uneven * (mix + 1 / (2 * count)).log()
        target = graph.smoothed + trust * mix @ means
        best = p.argmax(1)
        quotas = torch.bincount(best, minlength=count) * (done + 1) / constants.ROUNDS
        rows = best_of_each_class(cosines.gather(1, best[:, None])[:, 0], best, quotas)
        new_means, found_sizes = class_means(target[rows], best[rows], count)
        joint = means.lerp(new_means, (found_sizes / (found_sizes + sizes))[:, None])
        scatter = source_scatter + within_scatter(target[rows], best[rows])
    return p


def _shortened(points: Tensor) -> Tensor:
    """Halfway to length 1: with two classes, plain normalising would leave only a row's sign."""
    lengths = points.square().sum(1, keepdim=True)
    return points / ((lengths + lengths.mean()) / 2).sqrt().clamp_min(1e-12)
