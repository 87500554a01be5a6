"""Confidence that means what it says."""

import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

_COLDEST, _HOTTEST = 0.1, 64.0


def temperature_for(logits: Tensor, accuracy: float) -> float:
    """The temperature at which the mean confidence is `accuracy`, or the nearest allowed."""
    cold, hot = _COLDEST, _HOTTEST
    for _ in range(20):
        middle = math.sqrt(cold * hot)
        too_sure = (logits / middle).softmax(1).amax(1).mean() > accuracy
        cold, hot = (middle, hot) if too_sure else (cold, middle)
    return middle


def calibration_error(confidence: NDArray[np.float32], correct: NDArray[np.bool_]) -> float:
    """The expected calibration error over 15 bins of equal width, in percent."""
    bins = np.minimum((confidence * 15).astype(int), 14)
    return float(100 * np.abs(np.bincount(bins, confidence - correct)).sum() / len(bins))
