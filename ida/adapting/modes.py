"""Coarse classes, such as "animal", have no one mean: they are clustered mode by mode."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.clusters import cluster, graph_of
from ida.adapting.geometry import class_means, k_means, span


def are_coarse(source: Tensor, labels: Tensor, generator: torch.Generator) -> bool:
    modes, _ = _split(source, labels, constants.MODES // 2, generator)
    return _explained(source, labels) < constants.COARSE * _explained(source, modes)


def without_class_means(x: Tensor, source: Tensor, labels: Tensor) -> Tensor:
    """What all modes of a coarse class share says little about any of them, and is just where a
    spurious feature lies: a colour, a background, a camera."""
    shared = span(class_means(source, labels)[0])
    return F.normalize(x - x @ shared @ shared.T)


def cluster_modes(
    source: Tensor, labels: Tensor, target: Tensor, generator: torch.Generator
) -> Tensor:
    """The target's class probabilities, averaged over as many splits into modes as rounds."""
    source, target = [without_class_means(x, source, labels) for x in (source, target)]
    p = torch.zeros(len(target), int(labels.max()) + 1)
    for _ in range(constants.ROUNDS):
        modes, owners = _split(source, labels, constants.MODES, generator)
        graph = graph_of(source, modes, target)
        p.index_add_(1, owners, cluster(source, modes, graph))
    return p / constants.ROUNDS


def _explained(x: Tensor, groups: Tensor) -> float:
    means, sizes = class_means(x - x.mean(0), groups)
    return float(sizes @ means.square().sum(1))


def _split(
    x: Tensor, labels: Tensor, total: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Each row's mode, and each mode's class. A mode has as many rows as a row has neighbours."""
    count = int(labels.max()) + 1
    modes = torch.empty_like(labels)
    owners: list[int] = []
    for label in range(count):
        members = x[labels == label]
        wanted = min(max(2, round(total / count)), max(1, len(members) // constants.NEIGHBOURS))
        centres = k_means(
            members, members[torch.randperm(len(members), generator=generator)[:wanted]]
        )
        modes[labels == label] = centres + len(owners)
        owners += [label] * (int(centres.max()) + 1)
    return modes, torch.tensor(owners)
