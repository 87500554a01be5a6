"""How right the labels probably are, from signs that need no target label."""

import math
from typing import NamedTuple

from torch import Tensor

from ida.adapting.labeller import Labelling
from ida.adapting.neighbours import nearest
from ida.adapting.posterior import Posterior

LINE = {"intercept": 12.0, "agreement": 75.0, "support": 11.0}
"""From the signs to an accuracy in percent. `python -m benchmarks.verdict` scores it."""
HIGHEST = 99.0

_NEARLY_ALL = 0.9
_COLDEST = 0.1
_HOTTEST = 64.0


class AgreementScores(NamedTuple):
    agreement: float
    """The mean probability that the posterior gives to the predicted classes."""
    by_source: float
    """How far the nearest source rows support them."""
    by_answers: float
    """The share whose nearest answered row agrees; 0 with fewer than two answers a class."""
    chance: float
    commonest: float
    """The share of the class that is predicted most."""

    @property
    def is_one_class(self) -> bool:
        """Whether nearly all images get one class, and too few answers bear that out."""
        return self.commonest >= _NEARLY_ALL and not self.by_answers

    @property
    def support(self) -> float:
        return max(self.by_source, self.by_answers)

    @property
    def accuracy(self) -> float:
        """The estimate, in percent."""
        line = LINE["agreement"] * self.agreement + LINE["support"] * self.support
        # A target of one class looks just like one that the shift has moved onto one class. In
        # both the signs are high, so either is taken to be as likely.
        highest = 100 * (1 + self.chance) / 2 if self.is_one_class else HIGHEST
        return min(highest, max(100 * self.chance, LINE["intercept"] + line))


def score_agreement(
    labelling: Labelling, posterior: Posterior, predicted: Tensor
) -> AgreementScores:
    """On the rows that are of a known class, as far as can be told."""
    p = posterior.probabilities()
    labels = posterior.labels
    count = p.shape[1] - 1
    by_answers = 0.0
    known = p[:, -1] <= p[:, -1].min().clamp_min(0.5)
    answered = known & (labels >= 0)
    unanswered = known & (labels < 0)
    if 2 * count <= answered.sum() and unanswered.any():
        placed = labelling.graph.whitened
        witness = labels[answered][nearest(placed, placed[answered], 1)[:, 0]]
        by_answers = float((witness == predicted)[unanswered].float().mean())
    agreement = p.gather(1, predicted[:, None])[:, 0] / p[:, :-1].sum(1).clamp_min(1e-30)
    by_source = labelling.support(predicted, known)
    commonest = float(predicted[known].bincount().max() / known.sum())
    mean_agreement = float(agreement[known].mean())
    return AgreementScores(mean_agreement, by_source, by_answers, 1 / count, commonest)


def temperature_for(logits: Tensor, accuracy: float) -> float:
    """The temperature at which the mean confidence is `accuracy`, or the nearest allowed."""
    cold = _COLDEST
    hot = _HOTTEST
    for _ in range(20):
        middle = math.sqrt(cold * hot)
        too_sure = (logits / middle).softmax(1).amax(1).mean() > accuracy
        cold, hot = (middle, hot) if too_sure else (cold, middle)
    return middle
