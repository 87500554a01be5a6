"""The target's logits before any answer: a probe, the classes' names and the target's clusters."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.clusters import NeighbourGraph, cluster, graph_of
from ida.adapting.geometry import Regression, class_means, whitening, within_scatter
from ida.adapting.modes import are_coarse, cluster_modes, without_class_means
from ida.adapting.names import name_classifier
from ida.adapting.neighbours import nearest, neighbour_kappa


class Labelling(NamedTuple):
    classes: Tensor
    """Those that the source holds."""
    logits: Tensor
    """A column for each of them."""
    probe: Tensor
    """Likewise, what a regression on the source alone says of the smoothed rows."""
    graph: NeighbourGraph
    neighbour_labels: Tensor
    """The labels of each target row's nearest source rows."""
    reach: float
    """How far the target, less its shift, lies towards the source's classes; the source has 1."""
    clustered: float
    """From 0 to 1: how far the source's classes form clusters, and so the clusters' weight."""
    name_weight: float
    linear: float
    """From 0 to 1: how far a linear rule that is fitted to the source is believed."""

    def support(self, predicted: Tensor, rows: Tensor) -> float:
        """The share of those rows' witnesses that agree; at most a clustered target's reach.

        Where the source's classes form no clusters, a target may reach far by mere noise.
        """
        agreed = float((self.neighbour_labels == predicted[:, None])[rows].float().mean())
        return agreed - self.clustered * max(0.0, agreed - self.reach)


def label(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    names: Tensor | None,
    output: int,
    generator: torch.Generator,
) -> Labelling:
    """The first `output` columns come from the encoder's output, and the rest from its depths."""
    classes, labels = labels.unique(return_inverse=True)
    count = len(classes)
    # Between the classes, so that a common class does not shrink to the origin.
    centre = class_means(source, labels)[0].mean(0)
    source = source - centre
    target = target - centre
    reach, centred_reach, uncentred = _shift(source[:, :output], labels, target[:, :output])
    mean = target.mean(0)
    start = uncentred * mean / (target - mean).norm(dim=1).mean().clamp_min(1e-3)
    source = F.normalize(source)
    target = F.normalize(target - mean)
    means, sizes = class_means(source, labels)

    coarse = are_coarse(source, labels, generator)
    view = without_class_means(source, source, labels) if coarse else source
    clustered = _ramp(neighbour_kappa(view, labels, 2 * constants.NEIGHBOURS))
    # Only a target whose classes are recognised as it lies can tell that some are absent.
    trust = 0.0 if coarse else clustered * _ramp(reach)
    by_name = torch.zeros(source.shape[1], count)
    name_weight = 0.0
    if names is not None:
        by_name, name_weight = name_classifier(source, labels, names[classes])

    graph = graph_of(source, labels, target)
    clustered_labels = torch.zeros(len(target), count)
    if clustered and coarse:
        clustered_labels = cluster_modes(source, labels, target, generator)
    elif clustered:
        clustered_labels = cluster(source, labels, graph, by_name, trust, trust * start)
    moved = target + (sizes / len(source)).lerp(clustered_labels.mean(0), trust) @ means
    weight, bias = Regression(source, constants.RIDGE).solve(F.one_hot(labels).float())
    logits = constants.SHARPNESS * (moved @ weight + bias) + moved @ by_name
    # With coarse classes, the probe would follow a spurious feature, too sure to be outvoted.
    linear = 1 - clustered if coarse else 1.0
    logits = linear * logits + clustered * constants.VOTE * clustered_labels
    neighbour_labels = classes[labels[nearest(moved, source, constants.NEIGHBOURS)]]
    reach = centred_reach + trust * max(0.0, reach - centred_reach)
    probe = graph.smoothed @ weight + bias
    return Labelling(
        classes, logits, probe, graph, neighbour_labels, reach, clustered, name_weight, linear
    )


def _ramp(value: float) -> float:
    share = (value - constants.DOUBTFUL) / (constants.CLEAR - constants.DOUBTFUL)
    return min(1.0, max(0.0, share))


def _shift(source: Tensor, labels: Tensor, target: Tensor) -> tuple[float, float, bool]:
    """How far a target row reaches towards its nearest class, as a share of a source row: as it
    lies, and centred. Then whether centring spoils the fit, as it does for very few classes."""
    white = whitening(within_scatter(source, labels), constants.RIDGE, len(source))
    prototypes = F.normalize(class_means(source, labels)[0] @ white)
    plain = target @ white
    centred = (target - target.mean(0)) @ white

    def towards(x: Tensor) -> float:
        return float((x @ prototypes.T).amax(1).mean())

    full = max(towards(source @ white), 1e-12)
    spoils = towards(F.normalize(plain)) > towards(F.normalize(centred))
    return towards(plain) / full, towards(centred) / full, spoils
