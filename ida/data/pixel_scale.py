"""Bringing pixels of more than 8 bits to bytes, by one rule for a whole domain.

A file does not say how many of its 16 bits the camera fills, and floats have no set range. A
range for each image would erase the differences in brightness between images.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]
"""The values that become black and white."""

FULL_RANGE: Range = (0, 65535)
_INTEGER_RANGES = [(0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)]
_FLOAT_RANGES = [(0, 1), (-1, 1), *_INTEGER_RANGES]
_STRAY_PIXELS = 1e-4
_STRAY_IMAGES = 0.01
_LEAST_FILL = 1 / 5
"""A usual range is taken only if the values fill this much of it."""
_CRUSHED = 1 / 10
_NO_DATA = 1e30


class Span(NamedTuple):
    """The values of one deep image, without its few dead and hot pixels."""

    is_float: bool
    low: float
    high: float


class PixelScale(NamedTuple):
    integers: Range | None = None
    floats: Range | None = None

    def range_for(self, span: Span) -> Range:
        stored_range = self.floats if span.is_float else self.integers
        if stored_range or not span.is_float:
            return stored_range or FULL_RANGE
        return 0, next((top for top in (1, 255, 65535) if span.high <= top), span.high)

    def spoils(self, span: Span) -> bool:
        """Whether the image comes out nearly flat, or mostly clipped."""
        low, high = self.range_for(span)
        kept = min(high, span.high) - max(low, span.low)
        width = span.high - span.low
        return width > 0 and kept < max(_CRUSHED * (high - low), width / 2)


def span_of(values: NDArray[Any]) -> Span:
    is_float = values.dtype.kind == "f"
    if is_float:
        values = values[np.abs(values, dtype=np.float64) < _NO_DATA]
    if not values.size:
        return Span(is_float, 0, 0)
    stray = min(int(np.ceil(_STRAY_PIXELS * values.size)), (values.size - 1) // 2)
    ordered = np.partition(values, [stray, -1 - stray], axis=None)
    return Span(is_float, float(ordered[stray]), float(ordered[-1 - stray]))


def scale_of(spans: Iterable[Span]) -> PixelScale:
    all_spans = list(spans)
    return PixelScale(
        _range([span for span in all_spans if not span.is_float], _INTEGER_RANGES),
        _range([span for span in all_spans if span.is_float], _FLOAT_RANGES),
    )


def _range(spans: list[Span], usual: list[tuple[int, int]]) -> Range | None:
    if not spans:
        return None
    stray = int(_STRAY_IMAGES * len(spans))
    low = sorted(s.low for s in spans)[stray]
    high = sorted(s.high for s in spans)[-1 - stray]
    for bottom, top in usual:
        if bottom <= low <= high <= top and not 0 < high - low < _LEAST_FILL * (top - bottom):
            return bottom, top
    return low, high if high > low else low + 1


def to_bytes(values: NDArray[Any], scale: PixelScale) -> NDArray[np.uint8]:
    if values.dtype == np.uint8:
        return values
    is_float = values.dtype.kind == "f"
    # Doubles only where singles would lose the differences.
    exact = np.float32 if values.itemsize <= 2 or values.dtype == np.float32 else np.float64
    values = np.nan_to_num(values.astype(exact), copy=False, posinf=0, neginf=0)
    low, high = scale.range_for(Span(is_float, 0, float(values.max())))
    return ((values.clip(low, high) - low) * (255 / (high - low))).round().astype(np.uint8)
