"""Turning an image file, as people have them, into upright 8-bit RGB."""

import hashlib
import io
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ida.data.decoders import read_header
from ida.data.decoders.header import Bands, Header, Refused, of_pillow, orientation_of
from ida.data.pixel_scale import PixelScale, Span, scale_of, span_of, to_bytes
from ida.errors import DataError


class Content(NamedTuple):
    """A file that has been read already, perhaps on another machine."""

    path: str
    data: bytes | OSError
    """Or why there is none."""

    def __str__(self) -> str:
        return self.path


ImageSource = str | Path | Content | IO[bytes] | Image.Image

TINTS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}
MAX_PIXELS = 120_000_000
MAX_JPEG_PIXELS = 256_000_000
"""Above what any phone gives. Such a file is decoded at a reduced size."""
MAX_SIDE = 100_000
"""Resizing takes memory by the length of a side, however few the pixels are."""
_TOO_LARGE = "it is past the limit of {:,} pixels; scale it down"
CHANGED = "it has changed since this run began; run again once it is complete"

READING_VERSION = 5
"""Raise it when the same file comes to give other pixels or facts: caches are kept under it."""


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
    slices: int = 1


class PastLimit(Refused):
    """The image is too large."""


class UnreadableImage(DataError):
    """Its arguments are the image's name and the reason."""

    def __str__(self) -> str:
        return "Cannot read {}: {}.".format(*self.args[:2])

    @property
    def reason(self) -> str:
        return str(self.args[1])


class UnreadableImages(UnreadableImage):
    """It reads as the first of them."""

    def __init__(self, faults: Mapping[str, UnreadableImage]) -> None:
        super().__init__(*next(iter(faults.values())).args)
        self.faults = faults
        """By path."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.faults,)


def open_image(
    source: ImageSource,
    at_least: int | None = None,
    scale: PixelScale | None = None,
    digest: str | None = None,
) -> Image.Image:
    """Decode an image. A JPEG far larger than `at_least` pixels a side decodes at reduced size."""
    with _opened(source, digest) as header:
        at_least = None if isinstance(source, Image.Image) else at_least
        return _to_rgb(header.decode(), at_least, scale or PixelScale())


def open_for_display(source: ImageSource, at_least: int) -> Image.Image:
    return facts_and_display(source, at_least)[1]


def facts_and_display(
    source: ImageSource, at_least: int, digest: str | None = None
) -> tuple[ImageFacts, Image.Image]:
    """A deep image is scaled by its own values, so that a person can see what it shows."""
    with _opened(source, digest) as header:
        image = header.decode()
        facts = ImageFacts(*header.size, _span(image), header.slices)
        return facts, _to_rgb(image, at_least, scale_of([facts.span] if facts.span else []))


def image_size(source: ImageSource) -> tuple[int, int]:
    """The width and the height as stored, from the header alone: no pixel is decoded."""
    with _opened(source) as header:
        return header.size


def slice_count(source: ImageSource) -> int:
    """From the header alone."""
    with _opened(source) as header:
        return header.slices


def pixels_held(source: ImageSource, at_least: int) -> int:
    """At most, by `open_image`. From the header alone."""
    with _opened(source) as header:
        width, height = header.size
        reduction = 1
        while header.shrinks and reduction < 8 and min(width, height) >= 4 * at_least * reduction:
            reduction *= 2
        return math.ceil(width / reduction) * math.ceil(height / reduction)


def image_facts(source: ImageSource, whole: bool = True) -> ImageFacts:
    """As stored. With `whole`, after decoding the image to its last byte."""
    with _opened(source) as header:
        image = header.decode()
        if whole and isinstance(image, Image.Image):
            _to_rgb(image, None if image is source else 1, PixelScale())
        return ImageFacts(*header.size, _span(image), header.slices)


def pixel_digest(source: ImageSource, digest: str | None) -> str:
    """Of the upright picture. Other metadata, or another lossless format, leaves it as it is."""
    with _opened(source, digest) as header:
        image = header.decode()
        if isinstance(image, Bands) and _span(image):
            layout: object = image.colours.shape, image.colours.dtype.name, image.orientation
            content = image.colours.tobytes()
        else:
            upright = _to_rgb(image, None, PixelScale())
            layout = upright.size
            content = upright.tobytes()
    digest_so_far = hashlib.sha256(repr(layout).encode())
    digest_so_far.update(content)
    return digest_so_far.hexdigest()[:32]


def tinted(image: Image.Image, tint: str) -> Image.Image:
    """The image in grey, times a colour."""
    return ImageOps.colorize(image.convert("L"), black=(0, 0, 0), white=TINTS[tint])


@contextmanager
def _opened(source: ImageSource, digest: str | None = None) -> Iterator[Header]:
    """Word whatever fails, here or in the caller's decoding."""
    if isinstance(source, str) and "://" in source:
        from ida.data.workers import content_of  # a bundle holds this module without that one

        source = content_of(source)
    name = f"'{source}'" if isinstance(source, str | Path | Content) else "the image"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            if isinstance(source, Image.Image):
                yield _within_limits(Header(source.size, lambda: of_pillow(source)))
            elif isinstance(source, str | Path):
                with _file(source, digest) as file:
                    yield _within_limits(read_header(file))
            elif isinstance(source, Content):
                yield _within_limits(read_header(_in_memory(source, digest)))
            else:
                yield _within_limits(read_header(source))
    except Image.DecompressionBombError:
        raise UnreadableImage(name, why := _TOO_LARGE.format(MAX_PIXELS)) from PastLimit(why)
    # Decoders raise nearly every kind of error on damaged files.
    except Exception as error:
        raise UnreadableImage(name, _reason(error)) from error


@contextmanager
def _file(path: str | Path, digest: str | None) -> Iterator[IO[bytes]]:
    """What is learned from a file is kept under its digest, so it must be of that very content."""
    changed = Refused(CHANGED)
    with open(path, "rb") as file:
        before = os.fstat(file.fileno()).st_mtime_ns
        if digest and hashlib.file_digest(file, "sha256").hexdigest() != digest:
            raise changed
        yield file
        if digest and not file.closed and os.fstat(file.fileno()).st_mtime_ns != before:
            raise changed


def _in_memory(content: Content, digest: str | None) -> IO[bytes]:
    if isinstance(content.data, OSError):
        raise content.data
    if digest and hashlib.sha256(content.data).hexdigest() != digest:
        raise Refused(CHANGED)
    return io.BytesIO(content.data)


def _within_limits(header: Header) -> Header:
    width, height = header.size
    if width * height > (most := MAX_JPEG_PIXELS if header.shrinks else MAX_PIXELS):
        raise PastLimit(_TOO_LARGE.format(most))
    if not width * height:
        raise ValueError("no pixels")
    if max(width, height) > MAX_SIDE:
        raise PastLimit(
            f"it is {width:,} by {height:,} pixels, past the limit of {MAX_SIDE:,} a side; crop it"
        )
    return header


def _reason(error: Exception) -> str:
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, UnidentifiedImageError):
        return (
            "it is not a JPEG, PNG, WebP, TIFF, BMP, GIF, PPM, AVIF, HEIC, DICOM or JPEG 2000 "
            "image; convert it"
        )
    if isinstance(error, FileNotFoundError):
        return "the file is missing"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"it is damaged ({error})"


def _span(image: Image.Image | Bands) -> Span | None:
    if isinstance(image, Image.Image) or image.colours.dtype == np.uint8:
        return None
    return span_of(image.colours)


def _to_rgb(image: Image.Image | Bands, at_least: int | None, scale: PixelScale) -> Image.Image:
    """Laid on white where it is transparent, and turned as EXIF says."""
    if isinstance(image, Bands):
        orientation = image.orientation
        image = _in_8_bits(image, scale)
    else:
        if at_least:
            image.draft(None, (2 * at_least, 2 * at_least))
        image.load()  # this turns a TIFF already
        orientation = orientation_of(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    # Only this entry is kept, as Pillow writes all again when it turns, and fails on an odd one.
    image.info = {}
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _in_8_bits(bands: Bands, scale: PixelScale) -> Image.Image:
    pixels = to_bytes(bands.colours, scale)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    if bands.alpha is None:
        return image
    # A camera that fills 12 bits may do so in the alpha channel too.
    alpha = to_bytes(bands.alpha, scale_of([span_of(bands.alpha)._replace(low=0)]))
    mode = "RGBa" if bands.is_premultiplied else "RGBA"
    return Image.merge(mode, [*image.split(), Image.fromarray(alpha[..., 0])]).convert("RGBA")
