"""How right the labels probably are, from signs that need no target label."""

import math
from typing import NamedTuple

from torch import Tensor

from ida.adapting.labeller import Labelling
from ida.adapting.neighbours import nearest

LINE = {"intercept": 12.0, "agreement": 75.0, "support": 11.0}
"""From the signs to an accuracy in percent. `python -m benchmarks.verdict` fits it."""
HIGHEST = 99.0

_COLDEST, _HOTTEST = 0.1, 64.0


class Signs(NamedTuple):
    agreement: float
    """The mean probability that the posterior gives to the predicted classes."""
    by_source: float
    """How far the nearest source rows support them."""
    by_answers: float
    """The share whose nearest answered row agrees; 0 with fewer than two answers a class."""
    chance: float

    @property
    def support(self) -> float:
        return max(self.by_source, self.by_answers)

    @property
    def accuracy(self) -> float:
        """The estimate, in percent."""
        line = LINE["agreement"] * self.agreement + LINE["support"] * self.support
        return min(HIGHEST, max(100 * self.chance, LINE["intercept"] + line))


def signs_of(labelling: Labelling, posterior: Tensor, given: Tensor, predicted: Tensor) -> Signs:
    count, answered, by_answers = posterior.shape[1], given >= 0, 0.0
    if 2 * count <= answered.sum() < len(given):
        placed = labelling.graph.whitened
        witness = given[answered][nearest(placed, placed[answered], 1)[:, 0]]
        by_answers = float((witness == predicted)[~answered].float().mean())
    agreement = float(posterior.gather(1, predicted[:, None]).mean())
    return Signs(agreement, labelling.support(predicted), by_answers, 1 / count)


def temperature_for(logits: Tensor, accuracy: float) -> float:
    """The temperature at which the mean confidence is `accuracy`, or the nearest allowed."""
    cold, hot = _COLDEST, _HOTTEST
    for _ in range(20):
        middle = math.sqrt(cold * hot)
        too_sure = (logits / middle).softmax(1).amax(1).mean() > accuracy
        cold, hot = (middle, hot) if too_sure else (cold, middle)
    return middle
