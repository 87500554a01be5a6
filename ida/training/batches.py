"""Endless shuffled batches. The seed and the step fix each one, so resuming needs no more."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ida.methods.base import Batch, TrainingSet
from ida.training.settings import TrainingSettings


def shuffled_rows(
    count: int, size: int, seed: tuple[int, int], first_step: int, device: torch.device
) -> Iterator[Tensor]:
    """Batches cut from one shuffled pass after another, so a domain may be smaller than one."""
    epoch, skip = divmod(first_step * size, count)
    waiting = torch.empty(0, dtype=torch.int64, device=device)
    while True:
        order = np.random.default_rng([*seed, epoch]).permutation(count)[skip:]
        waiting = torch.cat([waiting, torch.from_numpy(order).to(device)])
        epoch = epoch + 1
        skip = 0
        whole = len(waiting) - len(waiting) % size
        yield from waiting[:whole].view(-1, size)
        waiting = waiting[whole:]


def batches(
    data: TrainingSet, settings: TrainingSettings, seed: int, first_step: int, device: torch.device
) -> Iterator[Batch]:
    size = settings.batch_size
    sources = shuffled_rows(len(data.source), size, (seed, 0), first_step, device)
    targets = shuffled_rows(len(data.target), size, (seed, 1), first_step, device)
    given = _given(data, size, seed, first_step, device)
    for source_rows, target_rows in zip(sources, targets, strict=True):
        inputs = torch.cat([_take(data.source, source_rows), _take(data.target, target_rows)])
        labels = _take(data.source_labels, source_rows)
        if (handed_over := next(given, None)) is not None:
            count = len(handed_over[1])
            inputs[:count], labels[:count] = handed_over
        if pixels := data.pixels:
            varies = settings.augment and (pixels.flip or pixels.canvas > pixels.size)
            inputs = pixels.augment(inputs) if varies else pixels.centre(inputs)
        yield Batch(inputs, labels, target_rows)


def _given(
    data: TrainingSet, size: int, seed: int, first_step: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """The target rows that a user labelled, which take up to half of a batch's labelled rows."""
    if data.given is None or not (data.given >= 0).any():
        return
    rows = (data.given >= 0).nonzero()[:, 0].to(device)
    inputs = _take(data.target, rows)
    labels = _take(data.given, rows)
    # Fewer labels than classes would tilt the network towards the classes that they have.
    share = min(1.0, len(rows) / (int(data.source_labels.max()) + 1)) / 2
    for drawn in shuffled_rows(len(rows), math.ceil(share * size), (seed, 2), first_step, device):
        yield inputs[drawn], labels[drawn]


def _take(values: Tensor, rows: Tensor) -> Tensor:
    return values.index_select(0, rows.to(values.device)).to(rows.device)
