"""Learning where to look: attention pooling over a frozen encoder's patches, at each depth.

A mean dilutes a small object. The queries that replace it are few, so seconds train them, and the
result is another frozen encoder.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import Adapter
from ida.console import log, progress_bar
from ida.encoders.readout import attended

POOLING_VERSION = 1
"""Raise it when the same images and answers come to give another encoder."""

FEWEST_ANSWERS = 12
_FOLDS = 4
_HEADS = 8
_STEPS = 60
_BATCH = 16
_GUESSED = 4
_QUERY_RATE = 0.03
_HEAD_RATE = 0.01

Head = Callable[[Tensor, Tensor, Tensor], Adapter]
"""The default's head, for a source, its labels and a target."""


@dataclass(frozen=True, eq=False)
class Images:
    vectors: Tensor
    patches: Tensor
    labels: Tensor
    """-1 where there is none."""

    def seen_through(self, queries: Tensor, start: int) -> Tensor:
        """The vectors, with the depths that begin at that column pooled by these queries."""
        parts = (attended(p.to(queries), queries) for p in self.patches.split(_BATCH))
        vectors = self.vectors.clone()
        pooled = torch.cat(list(parts)).cpu()
        vectors[:, start : start + pooled.shape[1]] = pooled
        return vectors


def learn_queries(
    source: Images, target: Images, head: Head, start: int, device: torch.device, seed: int
) -> Tensor | None:
    """None unless the answers, left out in turn, are predicted better with them."""
    plain = head(source.vectors, source.labels, target.vectors)
    answered = (target.labels >= 0).nonzero()[:, 0]
    answered = answered[target.labels[answered].argsort(stable=True)]
    folds = [answered[fold::_FOLDS] for fold in range(_FOLDS)]
    before = []
    after = []
    with progress_bar("Learning where to look", _FOLDS, "fold") as bar:
        for fold in folds:
            given = target.labels.index_fill(0, fold, -1)
            guesses = plain.fit(given).probabilities
            queries = _trained(source, target, given, guesses, device, seed)
            x = source.seen_through(queries, start) if len(source.labels) else source.vectors
            learned = head(x, source.labels, target.seen_through(queries, start))
            before.append(guesses[fold])
            after.append(learned.fit(given).probabilities[fold])
            bar.update()
    truth = target.labels[torch.cat(folds)]
    (right, loss), (now_right, now_loss) = (_judged(torch.cat(p), truth) for p in (before, after))
    pays = (now_right, -now_loss) > (right, -loss)
    log.info(
        "Of %d answers, each left out in turn, a closer look gets %d right and the usual one %d, "
        "so the %s is kept.",
        *(len(truth), now_right, right, "closer look" if pays else "usual one"),
    )
    if not pays:
        return None
    guesses = plain.fit(target.labels).probabilities
    return _trained(source, target, target.labels, guesses, device, seed).cpu()


def _judged(probabilities: Tensor, truth: Tensor) -> tuple[int, float]:
    """How many are right, and the Brier score."""
    errors = probabilities - F.one_hot(truth, probabilities.shape[1])
    return int((probabilities.argmax(1) == truth).sum()), float(errors.square().sum())


@torch.enable_grad()
def _trained(
    source: Images, target: Images, given: Tensor, guesses: Tensor, device: torch.device, seed: int
) -> Tensor:
    """Queries under which one linear head tells the classes apart in both domains: on the source,
    the answers, and the surer half of the guesses."""
    generator = torch.Generator().manual_seed(seed)
    sureness, guessed = guesses.max(1)
    classes = given.where(given >= 0, guessed)
    answers = (given >= 0).nonzero()[:, 0]
    sure = ((given < 0) & (sureness >= sureness[given < 0].median())).nonzero()[:, 0]
    sure = sure if len(sure) else answers

    def draw(rows: Tensor, count: int) -> Tensor:
        return rows[torch.randint(len(rows), [count], generator=generator)]

    _, depths, _, width = target.patches.shape
    spread = target.patches[:_BATCH].to(device).float().std((0, 2))[:, None] + 1e-6
    unit = 1 / (spread * math.sqrt(width))
    start = torch.randn(depths, math.gcd(_HEADS, width), width, generator=generator)
    queries = (0.3 * start).to(device).requires_grad_()
    weight = torch.zeros(guesses.shape[1], depths * width, device=device, requires_grad=True)
    biases = torch.zeros(2, len(weight), device=device, requires_grad=True)
    optimiser = torch.optim.AdamW([queries], _QUERY_RATE)
    optimiser.add_param_group({"params": [weight, biases], "lr": _HEAD_RATE})
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)

    def loss(patches: Tensor, truth: Tensor, bias: Tensor) -> Tensor:
        # Each domain is standardised on its own, so that no query is spent on the shift.
        x = F.batch_norm(attended(patches.to(unit), queries * unit), None, None, training=True)
        logits = F.linear(x * 3 / math.sqrt(x.shape[1]), weight, bias)
        return F.cross_entropy(logits, truth.to(device), label_smoothing=0.1)

    for _ in range(_STEPS):
        optimiser.zero_grad()
        rows = torch.cat([draw(answers, _BATCH - _GUESSED), draw(sure, _GUESSED)])
        total = loss(target.patches[rows], classes[rows], biases[0])
        if len(source.labels):
            rows = draw(torch.arange(len(source.labels)), _BATCH)
            total = total + loss(source.patches[rows], source.labels[rows], biases[1])
        total.backward()
        optimiser.step()
        schedule.step()
    return (queries * unit).detach()
