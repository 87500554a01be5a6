"""A bounded, seeded sample of both domains in few dimensions, so that costs stay linear."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.labelling.geometry import best_of_each_class, centred, leading_directions

_DIMENSIONS = 256
_LEAST_OF_A_CLASS = 5


class Subsample(NamedTuple):
    source: Tensor
    labels: Tensor
    """The source rows' positions in `classes`, none of which is empty."""
    classes: Tensor
    target: Tensor
    target_rows: Tensor
    basis: Tensor
    """An anchor is its row, scaled to length 1, times this."""


def draw_subsample(
    source: Tensor, labels: Tensor, target: Tensor, count: int, generator: torch.Generator
) -> Subsample:
    """About `count` rows of each domain."""
    classes, labels = labels.cpu().unique(return_inverse=True)
    quotas = (torch.bincount(labels) * count / len(labels)).clamp_min(_LEAST_OF_A_CLASS)
    source_rows = best_of_each_class(torch.rand(len(labels), generator=generator), labels, quotas)
    target_rows = torch.randperm(len(target), generator=generator)[:count]
    source, target = unit(source[source_rows]), unit(target[target_rows])
    both = torch.cat([centred(source), centred(target)])
    basis = leading_directions(both, _DIMENSIONS, generator)
    return Subsample(
        source @ basis, labels[source_rows], classes, target @ basis, target_rows, basis
    )


def unit(x: Tensor) -> Tensor:
    return F.normalize(x.cpu().float())
