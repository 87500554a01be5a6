"""How many images each class has: the model's labels, corrected by a random sample's answers.

This is prediction-powered inference (Angelopoulos et al., 2023). Its plain estimate is noisy on a
small sample, and its normal interval fails for a rare class. So the estimate is drawn towards the
model's own probabilities, and the interval is built from exact binomial ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.evidence.accuracy import interval

PRIOR_ANSWERS = 4.0
"""The answers that the model's own probabilities weigh as much as, for each predicted class."""

Classes = NDArray[np.intp]
"""Positions among the classes."""


class Shares(NamedTuple):
    """Of 1, for each class."""

    estimate: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def confusion_rates(
    probabilities: NDArray[np.float32],
    said: Classes,
    true: Classes,
    is_drawn: NDArray[np.bool_],
    prior_answers: float = PRIOR_ANSWERS,
) -> NDArray[np.float64]:
    """Each image's chance of being of each class. `true` is -1 for an image without an answer.

    Only answers that were drawn at random tell of other images. Every answer tells of its own.
    """
    count = probabilities.shape[1]
    is_open = true < 0
    is_checked = is_drawn & (true >= 0)
    seen = np.zeros((count, count))
    np.add.at(seen, (said[is_checked], true[is_checked]), 1)
    believed = np.zeros((count, count))
    np.add.at(believed, said, probabilities)
    believed /= believed.sum(1, keepdims=True).clip(1e-12)
    rates = (seen + prior_answers * believed) / (seen.sum(1, keepdims=True) + prior_answers)
    return np.where(is_open[:, None], rates[said], np.eye(count)[true])


def class_shares(
    chances: NDArray[np.float64], said: Classes, true: Classes, is_drawn: NDArray[np.bool_]
) -> Shares:
    """With a 95 % interval for each class. A drawn image without an answer may be of any."""
    count = chances.shape[1]
    drawn = int(is_drawn.sum())
    estimate = chances.mean(0)
    known = np.bincount(true[true >= 0], minlength=count) / len(true)
    low = known.copy()
    high = known + (true < 0).mean()
    for number in range(count if drawn else 0):
        is_said = said[is_drawn] == number
        is_true = true[is_drawn] == number
        is_gap = true[is_drawn] < 0
        missed = ~is_said & is_true
        false = is_said & ~is_true & ~is_gap
        predicted = float((said == number).mean())
        least, _ = _difference(missed.sum(), (false | (is_said & is_gap)).sum(), drawn, predicted)
        _, most = _difference((missed | (~is_said & is_gap)).sum(), false.sum(), drawn, predicted)
        low[number] = np.clip(predicted + least, low[number], high[number])
        high[number] = np.clip(predicted + most, low[number], high[number])
    return Shares(estimate, np.minimum(low, estimate), np.maximum(high, estimate))


def _difference(missed: int, false: int, drawn: int, predicted: float) -> tuple[float, float]:
    """The interval of the missed share less the false one, from the exact interval of each.

    The model cannot be wrong about more images than it names, nor miss more than the others.
    """
    gain = np.minimum([missed / drawn, *np.divide(interval(missed, drawn), 100)], 1 - predicted)
    loss = np.minimum([false / drawn, *np.divide(interval(false, drawn), 100)], predicted)
    middle = gain[0] - loss[0]
    below = np.hypot(gain[0] - gain[1], loss[2] - loss[0])
    above = np.hypot(gain[2] - gain[0], loss[0] - loss[1])
    return float(middle - below), float(middle + above)
