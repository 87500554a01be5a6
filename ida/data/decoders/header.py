"""What every decoder gives."""

from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image


class Refused(Exception):
    """Its argument is the reason."""


class Bands(NamedTuple):
    """Values as they are stored."""

    colours: NDArray[Any]
    """Of the shape (H, W, 1 or 3)."""
    alpha: NDArray[Any] | None = None
    orientation: int = 1
    is_premultiplied: bool = False


class Header(NamedTuple):
    size: tuple[int, int]
    decode: Callable[[], Image.Image | Bands]
    """An image of Pillow's that it gives may not be loaded yet."""
    slices: int = 1
    """Of a stack, from which `decode` chooses one."""
    shrinks: bool = False
    """Whether it can be decoded at an eighth of each side, with no more memory than that takes."""


def of_pillow(image: Image.Image) -> Image.Image | Bands:
    if image.mode[0] not in "IF":
        return image
    return Bands(np.atleast_3d(np.asarray(image)), None, orientation_of(image))


def orientation_of(image: Image.Image) -> int:
    # Damaged EXIF data raises many kinds of error, and leaves the pixels sound.
    with suppress(Exception):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def bytes_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
