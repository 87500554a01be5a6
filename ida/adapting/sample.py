"""A bounded, seeded sample of both domains in few dimensions, so that costs stay linear."""

from typing import NamedTuple

import torch
from torch import Tensor

from ida.adapting.geometry import DIMENSIONS, best_of_each_class, centred, principal_components

_LEAST_OF_A_CLASS = 5


class Hints(NamedTuple):
    """What is known beside the source's labels."""

    names: Tensor | None = None
    """A vector for each class's name, among the images' vectors."""
    given: Tensor | None = None
    """The class of each target row that a user labelled for training, and -1 for the others."""


NO_HINTS = Hints()


class Projection(NamedTuple):
    """Takes away the features' unit and origin, and keeps their principal components."""

    origin: Tensor
    basis: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return (x.cpu().float() - self.origin) @ self.basis


class Subsample(NamedTuple):
    source: Tensor
    """About its mean, with a mean length of 1 before the projection."""
    labels: Tensor
    """The source rows' positions in `classes`, none of which is empty."""
    classes: Tensor
    target: Tensor
    target_rows: Tensor
    projection: Projection
    names: Tensor | None


def draw_subsample(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    count: int,
    generator: torch.Generator,
    hints: Hints = NO_HINTS,
) -> Subsample:
    """About `count` rows of each domain, and every target row that has a given label."""
    classes, labels = labels.cpu().unique(return_inverse=True)
    source_rows = stratified_rows(labels, count, generator)
    target_rows = torch.randperm(len(target), generator=generator)
    if hints.given is not None:
        target_rows = target_rows[(hints.given[target_rows] < 0).argsort(stable=True)]
        count = max(count, int((hints.given >= 0).sum()))
    target_rows = target_rows[:count]
    source, target = source[source_rows].cpu().float(), target[target_rows].cpu().float()
    origin = source.mean(0)
    unit = float((source - origin).norm(dim=1).mean()) or 1.0
    both = torch.cat([centred(source / unit), centred(target / unit)])
    basis = principal_components(both, DIMENSIONS, generator)
    project = Projection(origin, basis / unit)
    names = None if hints.names is None else hints.names[classes] @ basis
    return Subsample(
        project(source), labels[source_rows], classes, project(target), target_rows, project, names
    )


def stratified_rows(labels: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """About `count` rows in the classes' proportions, with a few of even the rarest."""
    quotas = (torch.bincount(labels) * count / len(labels)).clamp_min(_LEAST_OF_A_CLASS)
    return best_of_each_class(torch.rand(len(labels), generator=generator), labels, quotas)
