"""Turning an image file, as people have them, into upright 8-bit RGB."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ida.errors import DataError

ImageSource = str | Path | IO[bytes] | Image.Image

TINTS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}
MAX_PIXELS = 120_000_000
MAX_SIDE = 100_000
"""Resizing takes memory by the length of a side, however few the pixels are."""

# Pillow knows more, among them PostScript, which it hands to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_NOT_DECODED = {".heic": "HEIC", ".heif": "HEIC", ".dcm": "DICOM", ".dicom": "DICOM"}
_TOO_LARGE = f"it is past the limit of {MAX_PIXELS:,} pixels; scale it down"


class _TooLong(Exception):
    """Its arguments are the image's width and height."""


class UnreadableImage(DataError):
    """Its arguments are the image's name and the reason."""

    def __str__(self) -> str:
        return "Cannot read {}: {}.".format(*self.args)


def open_image(source: ImageSource, at_least: int | None = None) -> Image.Image:
    """Decode an image. A JPEG far larger than `at_least` pixels a side decodes at reduced size."""
    with _opened(source) as image:
        if at_least and image is not source:
            image.draft(None, (2 * at_least, 2 * at_least))
        return _to_rgb(ImageOps.exif_transpose(image))


def checked_size(path: str) -> tuple[int, int]:
    """The stored width and height of an image, after decoding it to its last byte."""
    with _opened(path) as image:
        size = image.size
        image.draft(None, (1, 1))
        _to_rgb(ImageOps.exif_transpose(image))
        return size


def tinted(image: Image.Image, tint: str) -> Image.Image:
    """The image in grey, times a colour."""
    return ImageOps.colorize(image.convert("L"), black=(0, 0, 0), white=TINTS[tint])


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    """Read the header alone, and word whatever fails, there or in the caller's decoding."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = (
                nullcontext(source)
                if isinstance(source, Image.Image)
                else Image.open(source, formats=_FORMATS)
            )
            with opened as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                if not image.width * image.height:
                    raise ValueError("no pixels")
                if max(image.size) > MAX_SIDE:
                    raise _TooLong(*image.size)
                yield image
    # Decoders raise nearly every kind of error on damaged files.
    except Exception as error:
        name = f"'{source}'" if isinstance(source, str | Path) else "the image"
        raise UnreadableImage(name, _reason(error, source)) from error


def _reason(error: Exception, source: ImageSource) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, _TooLong):
        width, height = error.args
        return (
            f"it is {width:,} by {height:,} pixels, past the limit of {MAX_SIDE:,} a side; crop it"
        )
    if isinstance(error, UnidentifiedImageError):
        suffix = Path(source).suffix.lower() if isinstance(source, str | Path) else ""
        if suffix in _NOT_DECODED:
            return f"{_NOT_DECODED[suffix]} files are not decoded; convert it to PNG or JPEG"
        return (
            "it is not a JPEG, PNG, WebP, TIFF, BMP, GIF, PPM, AVIF or JPEG 2000 image; convert it"
        )
    if isinstance(error, FileNotFoundError):
        return "the file is missing"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"it is damaged ({error})"


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = _to_8_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys, which Pillow's own conversion would clip to white."""
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False, posinf=0, neginf=0)
    # Floats have no set range, so take the smallest usual one that holds them.
    ranges = (1, 255, 65535) if image.mode == "F" else (65535,)
    brightest = float(values.max())
    values *= 255 / next((top for top in ranges if brightest <= top), brightest)
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
