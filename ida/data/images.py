"""Turning an image file, as people have them, into upright 8-bit RGB."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ida.data.pixel_scale import PixelScale, Span, scale_of, span_of, to_bytes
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
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24


class Picture(NamedTuple):
    """An image, and how to read it."""

    source: ImageSource
    tint: str | None = None
    scale: PixelScale | None = None
    digest: str | None = None
    """The SHA-256 that the file must still have."""


class ImageFacts(NamedTuple):
    width: int
    height: int
    span: Span | None = None
    """Only for an image of more than 8 bits."""


class _Deep(NamedTuple):
    """Values of the shape (H, W, channels), as stored."""

    values: NDArray[Any]
    orientation: int = 1

    @property
    def colours(self) -> NDArray[Any]:
        return self.values[..., : 3 if self.values.shape[2] >= 3 else 1]


class _Refused(Exception):
    """Its argument is the reason."""


class UnreadableImage(DataError):
    """Its arguments are the image's name and the reason."""

    def __str__(self) -> str:
        return "Cannot read {}: {}.".format(*self.args)


def open_image(
    source: ImageSource,
    at_least: int | None = None,
    scale: PixelScale | None = None,
    digest: str | None = None,
) -> Image.Image:
    """Decode an image. A JPEG far larger than `at_least` pixels a side decodes at reduced size."""
    with _opened(source, digest) as image:
        return _to_rgb(image, None if image is source else at_least, scale or PixelScale())


def open_for_display(source: ImageSource, at_least: int) -> Image.Image:
    """A deep image is scaled by its own values, so that a person can see what it shows."""
    with _opened(source) as image:
        spans = [span_of(image.colours)] if isinstance(image, _Deep) else []
        return _to_rgb(image, at_least, scale_of(spans))


def image_facts(source: ImageSource, digest: str | None = None, whole: bool = True) -> ImageFacts:
    """As stored. With `whole`, after decoding the image to its last byte."""
    with _opened(source, digest) as image:
        if isinstance(image, _Deep):
            return ImageFacts(*image.values.shape[1::-1], span_of(image.colours))  # type: ignore[call-arg]
        facts = ImageFacts(*image.size)
        if whole:
            _to_rgb(image, 1, PixelScale())
        return facts


def tinted(image: Image.Image, tint: str) -> Image.Image:
    """The image in grey, times a colour."""
    return ImageOps.colorize(image.convert("L"), black=(0, 0, 0), white=TINTS[tint])


@contextmanager
def _opened(source: ImageSource, digest: str | None = None) -> Iterator[Image.Image | _Deep]:
    """Word whatever fails, here or in the caller's decoding."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            if isinstance(source, Image.Image):
                yield _within_limits(source)
            else:
                with (
                    _file(source, digest)
                    if isinstance(source, str | Path)
                    else nullcontext(source) as file
                ):
                    yield _read(file)
    # Decoders raise nearly every kind of error on damaged files.
    except Exception as error:
        name = f"'{source}'" if isinstance(source, str | Path) else "the image"
        raise UnreadableImage(name, _reason(error, source)) from error


@contextmanager
def _file(path: str | Path, digest: str | None) -> Iterator[IO[bytes]]:
    """What is learned from a file is kept under its digest, so it must be of that very content."""
    changed = _Refused("it has changed since this run began; run again once it is complete")
    with open(path, "rb") as file:
        before = os.fstat(file.fileno()).st_mtime_ns
        if digest and hashlib.file_digest(file, "sha256").hexdigest() != digest:
            raise changed
        yield file
        if digest and not file.closed and os.fstat(file.fileno()).st_mtime_ns != before:
            raise changed


def _read(file: IO[bytes]) -> Image.Image | _Deep:
    """Pillow keeps only the high byte of deep colours, and opens few TIFFs of floats."""
    file.seek(0)
    start = file.read(_PNG_DEPTH_AT + 1)
    if start.startswith(_TIFF_STARTS) and (deep := _deep_tiff(file)):
        return deep
    image = _within_limits(Image.open(file, formats=_FORMATS))
    if isinstance(image, _Deep) or image.format != "PNG" or start[_PNG_DEPTH_AT] <= 8:
        return image
    from imagecodecs import png_decode

    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    file.seek(0)
    return _Deep(np.atleast_3d(png_decode(file.read())), orientation)


def _deep_tiff(file: IO[bytes]) -> _Deep | None:
    from tifffile import PHOTOMETRIC, TiffFile

    file.seek(0)
    with TiffFile(file, name="image.tif") as tiff:
        page: Any = tiff.pages.first
        if np.max(page.bitspersample) <= 8 or page.photometric > PHOTOMETRIC.RGB:
            return None
        _require_size(page.imagewidth, page.imagelength * page.imagedepth)
        if page.samplesperpixel > 4:
            raise _Refused(f"it has {page.samplesperpixel} channels; save one or three of them")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = np.concatenate(list(planes), axis=2)
        if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
            values = 2**page.bitspersample - 1 - values
        return _Deep(values, int(page.tags.valueof("Orientation", 1)))


def _within_limits(image: Image.Image) -> Image.Image | _Deep:
    """An image of 8 bits is not decoded yet."""
    _require_size(*image.size)
    if image.mode[0] not in "IF":
        return image
    return _Deep(np.atleast_3d(np.asarray(ImageOps.exif_transpose(image))))


def _require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _Refused(_TOO_LARGE)
    if not width * height:
        raise ValueError("no pixels")
    if max(width, height) > MAX_SIDE:
        raise _Refused(
            f"it is {width:,} by {height:,} pixels, past the limit of {MAX_SIDE:,} a side; crop it"
        )


def _reason(error: Exception, source: ImageSource) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, _Refused):
        return str(error)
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


def _to_rgb(image: Image.Image | _Deep, at_least: int | None, scale: PixelScale) -> Image.Image:
    if isinstance(image, _Deep):
        image = _in_8_bits(image, scale)
    elif at_least:
        image.draft(None, (2 * at_least, 2 * at_least))
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _in_8_bits(deep: _Deep, scale: PixelScale) -> Image.Image:
    pixels = to_bytes(deep.colours, scale)
    if (alpha := deep.values[..., pixels.shape[2] :]).size:
        # A camera that fills 12 bits may do so in the alpha channel too.
        pixels = np.dstack([pixels, to_bytes(alpha, scale_of([span_of(alpha)._replace(low=0)]))])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = deep.orientation
    return image
