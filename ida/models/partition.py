"""Which images go into which of a summary's means, so that none can be read back from them.

No image is in two means, so no sum or difference of them gives an image. Each is of `FEWEST`
distinct images or more, but for a class that has fewer, whose mean is blurred instead.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ida.models.summary import CORE, FRINGE

FEWEST = 5
MOST_REFUSED = 64
FREE = -1
_DROPPED = -2

_NEAR_COPY = 0.95
"""The cosine from which an image would not hide another in their mean."""


class Members(NamedTuple):
    """The source's images, and then the target's."""

    z: Tensor
    """As `Summary.placed` gives them."""
    classes: Tensor
    """Labelled, answered or else predicted."""
    in_target: Tensor
    answered: Tensor
    none: Tensor
    copied: Tensor


def cell_means(z: Tensor, cells: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Of the cells up to `count`, 0 for an empty one, and their sizes."""
    cells = cells.where((cells >= 0) & (cells < count), count)
    sizes = cells.bincount(minlength=count + 1)[:count]
    sums = z.new_zeros(count + 1, z.shape[1]).index_add_(0, cells, z)[:count]
    return sums / sizes.clamp_min(1)[:, None], sizes


def copies(x: Tensor, in_target: Tensor, answered: Tensor, generator: torch.Generator) -> Tensor:
    """All but one of a side's equal rows; an answered one stays."""
    direction = torch.randn(x.shape[1], generator=generator)
    marks = torch.cat([(rows * direction).sum(1, dtype=torch.float64) for rows in x.split(512)])
    order = answered.argsort(descending=True, stable=True)
    order = order[in_target[order].argsort(stable=True)]
    order = order[marks[order].argsort(stable=True)]
    copied = torch.zeros_like(answered)
    copied[order[1:]] = (marks[order].diff() == 0) & ~in_target[order].diff()
    return copied


def partition(rows: Members, clarity: Tensor, count: int) -> tuple[Tensor, list[int]]:
    """Each row's cell, negative for none, and the "none of these" rows that got a cell.

    The cells are the classes' three, in the order of `Summary.means`; then one for the rest of the
    target; and then one around each of those rows.
    """
    cells = torch.where(rows.copied, _DROPPED, torch.where(rows.in_target, FREE, rows.classes))
    clarity = clarity.where(~rows.answered, torch.inf)
    lengths = rows.z.norm(dim=1).clamp_min(1e-12)
    seeds: list[int] = []
    for row in rows.none.nonzero():
        if cells[row] == FREE and len(seeds) < MOST_REFUSED:
            members = _with_nearest(rows.z, lengths, int(row), (cells == FREE) & ~rows.answered)
            cells[members] = 3 * count + 1 + len(seeds)
            seeds += members[:1]

    for number in range(count):
        source = (cells == number).nonzero()[:, 0]
        of_class = ((cells == FREE) & (rows.classes == number) & ~rows.none).nonzero()[:, 0]
        of_class = of_class[clarity[of_class].argsort(descending=True, stable=True)]
        if len(of_class) >= FEWEST or not len(source):
            half = (len(of_class) + 1) // 2 if len(of_class) >= 2 * FEWEST else len(of_class)
            cells[of_class[:half]] = CORE * count + number
            cells[of_class[half:]] = FRINGE * count + number
            if len(source) < FEWEST:
                cells[source] = _DROPPED
    if (cells == FREE).sum() >= FEWEST:
        cells[cells == FREE] = 3 * count
    return cells, seeds


def _with_nearest(z: Tensor, lengths: Tensor, row: int, spare: Tensor) -> list[int]:
    """The row with its nearest spare ones, up to `FEWEST`; nothing if those run out."""
    members = [row]
    nearness = z @ z[row] / lengths
    for number in range(FEWEST):
        if number == len(members):
            if not spare.any():
                return []
            members.append(int(nearness.where(spare, -torch.inf).argmax()))
        spare &= z @ z[members[number]] < _NEAR_COPY * lengths * lengths[members[number]]
        spare[members[number]] = False
    return members
