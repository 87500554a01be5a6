"""Coarse classes, such as "animal", have no one prototype: they are labelled mode by mode."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.constants import Constants
from ida.adapting.geometry import class_means, k_means, span
from ida.adapting.rounds import self_label

_MODES = 64
_ROWS_A_MODE = 5
_COARSE = 0.25
"""Classes are coarse when they explain less than this share of the variance between modes."""
_SPLITS = 8


def are_coarse(source: Tensor, labels: Tensor, generator: torch.Generator) -> bool:
    modes, _ = _split(source, labels, _MODES // 2, generator)
    return _explained(source, labels) < _COARSE * _explained(source, modes)


def without_class_means(x: Tensor, source: Tensor, labels: Tensor) -> Tensor:
    """What all modes of a coarse class share says little about any of them, and is just where a
    spurious feature lies: a colour, a background, a camera."""
    shared = span(class_means(source, labels, int(labels.max()) + 1)[0])
    return F.normalize(x - x @ shared @ shared.T)


def label_by_modes(
    source: Tensor, labels: Tensor, target: Tensor, constants: Constants, generator: torch.Generator
) -> Tensor:
    """The target's class probabilities, averaged over several splits into modes."""
    source, target = [without_class_means(x, source, labels) for x in (source, target)]
    p = torch.zeros(len(target), int(labels.max()) + 1)
    for _ in range(_SPLITS):
        modes, owners = _split(source, labels, _MODES, generator)
        p.index_add_(1, owners, self_label(source, modes, target, constants))
    return p / _SPLITS


def _explained(x: Tensor, groups: Tensor) -> float:
    means, sizes = class_means(x - x.mean(0), groups, int(groups.max()) + 1)
    return float(sizes @ means.square().sum(1))


def _split(
    x: Tensor, labels: Tensor, total: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Each row's mode, of about `total`, and each mode's class."""
    count, modes = int(labels.max()) + 1, torch.empty_like(labels)
    owners: list[int] = []
    for label in range(count):
        rows = labels == label
        wanted = min(max(2, round(total / count)), max(1, int(rows.sum()) // _ROWS_A_MODE))
        seeds = x[rows][torch.randperm(int(rows.sum()), generator=generator)[:wanted]]
        found = k_means(x[rows], seeds)
        modes[rows] = found + len(owners)
        owners += [label] * (int(found.max()) + 1)
    return modes, torch.tensor(owners)
