"""Of a stack of slices or frames, the one that a person would look at: the sharpest."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_SLICES, _MOST_PIXELS = 256, 128_000_000
"""Bounds on the work. Beyond them, evenly spaced slices are compared."""


def sharpest(count: int, size: tuple[int, int], values_of: Callable[[int], NDArray[Any]]) -> int:
    """The number of that slice. `values_of` decodes one, in the shape (H, W, bands)."""
    most = max(1, min(count, _MOST_SLICES, _MOST_PIXELS // math.prod(size)))
    numbers = [(2 * step + 1) * count // (2 * most) for step in range(most)]
    if len(numbers) == 1:
        return numbers[0]
    return max(numbers, key=lambda number: _detail(values_of(number)))


def _detail(values: NDArray[Any]) -> float:
    """Brenner's focus measure, with each step multiplied mostly by its neighbour along the edge,
    and hardly by itself. Noise, which differs from pixel to pixel, then adds little."""
    grey = np.nan_to_num(values.mean(axis=2, dtype=np.float32), posinf=0, neginf=0)
    detail = 0.0
    for rows in (grey, grey.T):
        steps = rows[2:] - rows[:-2]
        partners = steps[:, :-1] + steps[:, 1:] / 10
        detail += float((steps[:, 1:] * partners).sum(dtype=np.float64))
    return detail
