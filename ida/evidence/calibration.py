"""Confidence that means what it says."""

import numpy as np
from numpy.typing import NDArray


def calibration_error(confidence: NDArray[np.float32], correct: NDArray[np.bool_]) -> float:
    """The expected calibration error over 15 bins of equal width, in percent."""
    bins = np.minimum((confidence * 15).astype(int), 14)
    return float(100 * np.abs(np.bincount(bins, confidence - correct)).sum() / len(bins))
