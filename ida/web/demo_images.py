"""The demo's images: drawn machine parts, in a studio and on a conveyor belt."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

Field = NDArray[np.float32]

_METALS = ((205, 212, 222), (226, 184, 98), (214, 140, 100), (168, 178, 186))
_MATS = ((52, 68, 98), (62, 64, 70), (46, 72, 74))


def _round(x: Field, y: Field, corners: int = 0) -> Field:
    """The distance from the centre, by which a regular polygon with `corners` is a circle."""
    if not corners:
        return np.hypot(x, y)
    step = 2 * np.pi / corners
    return np.hypot(x, y) * np.cos(np.arctan2(y, x) % step - step / 2)


def _box(x: Field, y: Field, width: float, height: float) -> Field:
    return np.minimum(width - abs(x), height - abs(y))


def _screw(x: Field, y: Field) -> Field:
    shaft = np.minimum(0.17 + 0.04 * np.sin(48 * y), 0.6 * (1.05 - y)) - abs(x)
    return np.maximum(np.minimum(shaft, y + 0.8), _box(x, y + 0.8, 0.42, 0.15))


def _wing_nut(x: Field, y: Field) -> Field:
    wings = 0.33 - _round(abs(x) - 0.64, 0.9 * y)
    return np.minimum(np.maximum(0.4 - _round(x, y), wings), _round(x, y) - 0.18)


def _gear(x: Field, y: Field) -> Field:
    rim = 0.8 + np.clip(0.3 * np.cos(8 * np.arctan2(y, x)), -0.15, 0.15)
    return np.minimum(rim - _round(x, y), _round(x, y) - 0.17)


def _ring_gear(x: Field, y: Field) -> Field:
    rim = 0.88 + np.clip(0.3 * np.cos(10 * np.arctan2(y, x)), -0.12, 0.12)
    return np.minimum(rim - _round(x, y), _round(x, y) - 0.52)


def _wide_washer(x: Field, y: Field) -> Field:
    return np.minimum(0.9 - _round(x, y), _round(x, y) - 0.24)


SHAPES: tuple[tuple[str, Callable[[Field, Field], Field]], ...] = (
    ("gear", _gear),
    ("nut", lambda x, y: np.minimum(0.72 - _round(x, y, 6), _round(x, y) - 0.34)),
    ("screw", _screw),
    ("washer", lambda x, y: np.minimum(0.88 - _round(x, y), _round(x, y) - 0.55)),
    ("wing nut", _wing_nut),
    ("gear", _ring_gear),
    ("washer", _wide_washer),
)
"""Each with its class, and how far a point lies inside it."""
IN_THE_STUDIO = 5
"""The later shapes are met only on the belt, which is what a person has to teach."""


def _stains(strength: float, random: np.random.Generator, side: int) -> Field:
    """They make each image its own, so that no two pass for copies."""
    coarse = Image.fromarray(random.normal(1, strength, (7, 7)).astype(np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def draw_part(shape: int, on_belt: bool, random: np.random.Generator, side: int) -> Image.Image:
    rows, columns = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j].astype(np.float32)
    turn = random.uniform(0, 2 * np.pi)
    size = random.uniform(0.66, 0.86)
    x, y = (axis - random.uniform(-0.08, 0.08) for axis in (columns, rows))
    cos = float(np.cos(turn) / size)
    sin = float(np.sin(turn) / size)
    inside = SHAPES[shape][1](cos * x + sin * y, cos * y - sin * x)

    slope_down, slope_right = np.gradient(np.clip(inside, 0, 0.07) * side / 2)
    light = 0.86 + 0.2 * (slope_down + slope_right) + 0.07 * np.sin(3 * (x + y) + turn)
    metal = _METALS[random.integers(len(_METALS))]
    if on_belt:
        ribs = 1 + 0.1 * np.sign(np.sin(13 * rows + random.uniform(0, 7)))
        ground = np.multiply.outer(ribs * _stains(0.25, random, side), (50, 76, 66))
        light = light * _stains(0.1, random, side)
    else:
        exposure = random.uniform(0.6, 1.5) * _stains(0.08, random, side)
        ground = np.multiply.outer(exposure, _MATS[random.integers(len(_MATS))])
        light = light * random.uniform(0.8, 1.1)

    def picture(values: NDArray[np.floating]) -> Image.Image:
        return Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))

    image = picture(ground)
    outline = picture(255 * (0.5 + inside * side / 2))
    shadow = outline.filter(ImageFilter.BoxBlur(side / 50)).point(lambda value: value * 0.6)
    ImageDraw.Draw(image).bitmap((side // 40, side // 30), shadow, fill="black")
    image.paste(picture(np.multiply.outer(light, metal)), mask=outline)
    return image
