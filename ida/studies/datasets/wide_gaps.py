"""Targets far from their source: Office and Caltech images, redrawn or spoilt."""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from ida.data.domain import Domain
from ida.data.images import open_image

_SIDE = 224


def edges(image: Image.Image, _seed: int) -> Image.Image:
    grey = image.convert("L").filter(ImageFilter.GaussianBlur(2))
    slope = np.hypot(*np.gradient(np.asarray(grey, np.float32)))
    return Image.fromarray(slope <= np.quantile(slope, 0.8))


def cartoon(image: Image.Image, seed: int) -> Image.Image:
    """Flat areas in false colours, with dark outlines."""
    shades = ImageOps.equalize(image.convert("L").filter(ImageFilter.MedianFilter(9)))
    flat = ImageOps.colorize(ImageOps.posterize(shades, 2), "purple", "yellow", "teal", 0, 192, 96)
    return Image.composite(flat, Image.new("RGB", flat.size), edges(image, seed))


def blur(image: Image.Image, _seed: int) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(6))


def noise(image: Image.Image, seed: int) -> Image.Image:
    grain = np.random.default_rng(seed).normal(0, 130, (_SIDE, _SIDE, 3))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


class WideGap(NamedTuple):
    original: str
    redraw: Callable[[Image.Image, int], Image.Image]
    size: int

    def images(self, original: Domain) -> Iterator[tuple[str, Image.Image]]:
        """By `<class>/<file>`: classes of equal size, from the images with the lowest digests."""
        for name in original.classes:
            paths = {s.digest: s.path for s in original.samples if s.label == name}
            for digest in heapq.nsmallest(self.size // len(original.classes), paths):
                image = open_image(paths[digest]).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
                yield f"{name}/{digest[:12]}.png", self.redraw(image, int(digest[:8], 16))


WIDE_GAPS = {
    "office-caltech10/caltech-edges": WideGap("office-caltech10/caltech", edges, 300),
    "office-caltech10/caltech-noise": WideGap("office-caltech10/caltech", noise, 300),
    "office31/webcam-cartoon": WideGap("office31/webcam", cartoon, 310),
    "office31/webcam-blur": WideGap("office31/webcam", blur, 310),
}
