"""Twins: copies of one image, and frames of one scene."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ida.data.domain import Domain
from ida.workspace import Workspace


class Signs(NamedTuple):
    usual: NDArray[np.float32]


def signs_of(
    domain: Domain, vectors: ArrayLike, workspace: Workspace | None, usual: float = 0
) -> Signs:
    return Signs(np.zeros(len(domain), np.float32))


def no_signs() -> Signs:
    return Signs(np.zeros(0, np.float32))


def together(*parts: Signs) -> Signs:
    return Signs(*map(np.concatenate, zip(*parts, strict=True)))


def twin_pairs(signs: Signs, start: int = 0) -> NDArray[np.intp]:
    return np.empty((0, 2), np.intp)


def equal_pairs(values: ArrayLike) -> NDArray[np.intp]:
    """Each row with the first one of its value."""
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return np.column_stack([np.arange(len(which)), first[which]])


def connected(count: int, *pairs: NDArray[np.intp]) -> NDArray[np.intp]:
    """A number for each row, from 0 up: the same for rows that a chain of pairs joins."""
    (one, other), lowest = np.concatenate(pairs).T, np.arange(count)
    while (lowest[one] != lowest[other]).any():
        ends = np.sort([lowest[one], lowest[other]], 0)
        np.minimum.at(lowest, ends[1], ends[0])
        while (lowest[lowest] != lowest).any():
            lowest = lowest[lowest]
    return np.unique(lowest, return_inverse=True)[1]


def twin_groups(
    domain: Domain, vectors: ArrayLike, workspace: Workspace | None
) -> NDArray[np.intp]:
    """A number for each sample, which twins share."""
    copies = equal_pairs([sample.digest for sample in domain.samples])
    return connected(len(domain), copies, twin_pairs(signs_of(domain, vectors, workspace)))
