"""People send a model's mistakes, and never its successes. Witnesses make up for that."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.prior import prior_logits
from ida.adapting.process import MOST_ANSWERS, Process
from ida.adapting.subset import Subset

_FEWEST_WITNESSES = 192
_LONGEST_ODDS = 20


class Witnesses(NamedTuple):
    """Unanswered rows that speak for the label which a person saw, and did not correct."""

    rows: Tensor
    labels: Tensor
    silence: float
    """As how many answers they count together."""
    excuses: Tensor | float
    """Added to the logits by which an answer is judged: that a correction differs from the model's
    label is no sign against it."""

    def weights(self, logits: Tensor) -> Tensor:
        """A witness that the answers have come to contradict was probably never looked at."""
        credit = logits[self.rows].softmax(1).gather(1, self.labels[:, None])[:, 0].square()
        return self.silence * credit / credit.sum().clamp_min(1e-12)


def witnesses_of(sample: Subset, labels: Tensor, volunteered: Tensor, count: int) -> Witnesses:
    """`labels` are the rows' answers among `count` classes, or negative."""
    nobody = Witnesses(labels[:0], labels[:0], 0.0, 0.0)
    if not volunteered.any():
        return nobody
    seen = _labels_seen(sample, labels.where(~volunteered, -1), count)
    corrections = correction_count(labels[volunteered], seen[volunteered])
    if not corrections:
        return nobody
    unanswered = (labels < 0).nonzero()[:, 0]
    odds = min(_LONGEST_ODDS, sample.belief / max(1e-6, 1 - sample.belief))
    silence = min(constants.RESISTANCE * corrections * odds, len(unanswered))
    is_correction = volunteered * corrections / volunteered.sum()
    excuses = (1 - is_correction[:, None] * F.one_hot(seen, count)).clamp_min(1e-6).log()
    # A few heavy ones would not do: the process would fit each, and follow the corrections between.
    rows = unanswered[: min(MOST_ANSWERS, max(_FEWEST_WITNESSES, int(2 * silence)))]
    return Witnesses(rows, seen[rows], silence, excuses)


def correction_count(volunteered: Tensor, seen: Tensor) -> int:
    """How many of the volunteered answers were picked for being mistakes. In a fair sample, each
    answer that agrees with the model is taken to come with two at most that do not."""
    agreeing = int((volunteered == seen).sum())
    return max(0, len(seen) - 3 * agreeing)


def _labels_seen(sample: Subset, asked: Tensor, count: int) -> Tensor:
    """Those of the model that had only the answers to its own questions."""
    logits = prior_logits(sample, asked, count)
    if len(rows := (asked >= 0).nonzero()[:MOST_ANSWERS, 0]):
        logits = Process(sample, logits, rows, asked[rows]).logits(torch.ones(len(rows)))
    return logits.argmax(1)
