"""A model's answers and mistakes on a check sample, at each threshold that a proof may choose."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.data.rows import Rows
from ida.evidence import risk
from ida.models.model import Model

_PATIENCE = 10
"""Beyond this many times the fewest answers, teaching is the shorter way."""


class Mistakes(NamedTuple):
    """For each trial."""

    margins: NDArray[np.float32]
    is_wrong: NDArray[np.bool_]

    def counted(self, thresholds: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
        """At each threshold: the trials that are answered, and the wrong ones among them."""
        is_answered = self.margins[:, None] >= thresholds
        return is_answered.sum(0), is_answered[self.is_wrong].sum(0)


def mistakes_of(model: Model, x: Rows, truth: Sequence[str | None]) -> Mistakes:
    """A trial without a label is wrong."""
    scores = model.scores(x)
    said = model.with_rule(defer=False).decide(scores).labels
    is_wrong = np.array([one != true for one, true in zip(said, truth, strict=True)], bool)
    return Mistakes(scores.margin, is_wrong)


def thresholds_for(margins: NDArray[np.float32]) -> NDArray[np.float32]:
    """From the unlabelled target alone. Each lies between two images, as rounding may move one."""
    ranked = np.sort(margins)[::-1]
    ranked = np.append(ranked, ranked[-1] - 1e-3 * (1 + abs(ranked[-1])))
    last = np.ceil(risk.SHARES * len(margins) - 1e-9).astype(int) - 1
    return ((ranked[last] + ranked[last + 1]) / 2).astype(np.float32)


class Tally(NamedTuple):
    """Errors are in percent."""

    thresholds: NDArray[np.float32]
    shares: NDArray[np.float64]
    """Of the target, that each answers."""
    answered: NDArray[Any]
    wrong: NDArray[Any]
    """Both have a row for each reading of near-duplicates. A proof needs them all."""

    @classmethod
    def of(
        cls,
        readings: Sequence[Mistakes],
        thresholds: NDArray[np.float32],
        in_target: NDArray[np.float32],
        removed: int = 0,
    ) -> "Tally":
        """An image that was drawn and has been `removed` may have been a sure mistake."""
        counts = np.array([reading.counted(thresholds) for reading in readings]) + removed
        shares = (in_target[:, None] >= thresholds).mean(0)
        return cls(thresholds, shares, counts[:, 0], counts[:, 1])

    @property
    def trials(self) -> int:
        return int(self.answered[0, -1])

    def passes(self, max_error: float, attempt: int) -> NDArray[np.bool_]:
        evidence = risk.e_values(self.answered, self.wrong, max_error / 100).min(0)
        return risk.combined(evidence) * risk.level(attempt) >= 1

    def could_pass(self, max_error: float, attempt: int) -> bool:
        return bool(self._replace(wrong=0 * self.wrong).passes(max_error, attempt).any())

    def possible(self, error: float) -> int:
        """The widest threshold at which the trials show no more than that error, or -1."""
        is_within = (100 * self.wrong <= error * self.answered) & (self.answered > 0)
        return int(risk.widest(is_within.all(0)))

    def more_needed(self, max_error: float, attempt: int) -> int | None:
        """The further answers that would probably prove it. None where it needs teaching first."""
        if self.passes(max_error, attempt).any():
            return 0
        limit = max_error / 100
        none = np.zeros(len(self.thresholds))
        fewest = risk.more_needed(none, none, risk.SHARES, limit, attempt, rates=0) or 0
        needed = 0
        for answered, wrong in zip(self.answered, self.wrong, strict=True):
            # A few answers without a mistake do not show that there will be none.
            rates = (wrong + 0.25) / (answered + 1 / limit)
            more = risk.more_needed(answered, wrong, self.shares, limit, attempt, rates)
            if more is None or more > _PATIENCE * fewest:
                return None
            needed = max(needed, more)
        return needed

    def surest_half(self) -> tuple[int, int]:
        """Its trials and its mistakes, in the reading that is the worse for it."""
        half = risk.SHARES.searchsorted(0.5)
        worse = (self.wrong[:, half] / self.answered[:, half].clip(1)).argmax()
        return int(self.answered[worse, half]), int(self.wrong[worse, half])
