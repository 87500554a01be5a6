"""Which target images to ask about: uncertainty herding, after Bae, Sutherland and Oliveira, 2025.

Each question is the image that covers the most doubt that earlier ones have left uncovered. A model
with little support doubts everywhere, so its questions spread; a good one's go to its borders.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator
from itertools import chain, islice

import torch
from torch import Tensor

from ida.adapting import constants
from ida.adapting.fit import Fit
from ida.adapting.neighbours import CHUNK

_ANY = 0.2
"""The doubt that every image has, where the mean of the model's own is 1."""
_ONE_IN = 4


def choose(
    fit: Fit,
    count: int,
    allowed: Tensor,
    asked: Tensor,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> list[int]:
    """Rows that are `allowed` and not `asked`, one at a time, so a short list starts a long one."""
    free = allowed & ~asked
    pool = fit.sample.rows[: len(fit.sample.likeness)]
    others = _by_doubt(fit, free.index_fill(0, pool, False), seed)
    herded = (int(pool[row]) for row in _herd(fit, free[pool], asked[pool]))
    chosen = []
    count = min(count, int(free.sum()))
    for row in islice(_mixed(herded, others, int(asked.sum())), count):
        chosen.append(row)
        if progress:
            progress(len(chosen), count)
    return chosen


def _mixed(herded: Iterator[int], others: Iterator[int], asked: int) -> Iterator[int]:
    """Every few questions come from beyond the pool, and the rest where either runs out."""
    for number in itertools.count(asked + 1):
        first, second = (herded, others) if number % _ONE_IN else (others, herded)
        if (row := next(chain(first, second), None)) is None:
            return
        yield row


def _by_doubt(fit: Fit, free: Tensor, seed: int) -> Iterator[int]:
    """The rows beyond the pool, where a rare kind of image may have all its members. They are
    drawn by their doubt, since the most doubtful of a million all show the same border."""
    if not free.any():
        return
    best = fit.logits.topk(2).values
    doubt = (2 * (best[:, 1] - best[:, 0]).sigmoid()).clamp_min(1e-12)
    chance = torch.rand(len(free), generator=torch.Generator().manual_seed(seed))
    order = (chance.log() / doubt).argsort(descending=True, stable=True)
    yield from map(int, order[free[order]].numpy())


def _doubt(fit: Fit, rows: slice) -> Tensor:
    """A model's worst mistakes are sure ones: in a class that it lacks, or in any image at all."""
    best = fit.posterior.probabilities()[rows].topk(2).values
    unsure = (1 - best[:, 0] + best[:, 1]).clamp_min(0).sqrt()
    strange = (2 * (fit.sample.strangeness[rows] - 1)).sigmoid()
    # Where the source explains little of the target, to be unlike it is no sign of anything.
    curiosity = constants.CURIOSITY * fit.sample.belief
    return unsure / unsure.mean().clamp_min(1e-12) + curiosity * strange / strange.mean() + _ANY


def _herd(fit: Fit, free: Tensor, asked: Tensor) -> Iterator[int]:
    """Gains only fall, so a row that still leads once its gain is brought up to date is best."""
    likeness = fit.sample.likeness
    doubt = _doubt(fit, slice(len(likeness)))
    covered = likeness[asked].amax(0) if asked.any() else torch.zeros(len(likeness))
    gains = torch.cat([(rows - covered).relu_() @ doubt for rows in likeness.split(CHUNK)])
    queue = sorted(zip((-gains[free]).tolist(), free.nonzero()[:, 0].tolist(), strict=True))
    while queue:
        row = heapq.heappop(queue)[1]
        loss = -float((likeness[row] - covered).relu_() @ doubt)
        if queue and loss > queue[0][0]:
            heapq.heappush(queue, (loss, row))
        else:
            covered = covered.maximum(likeness[row])
            yield row
