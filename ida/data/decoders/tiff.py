"""TIFF, as microscopes, scanners and satellites write it."""

import math
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ida.data.decoders.header import Bands, Header, Refused
from ida.data.decoders.stacks import sharpest

_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MOST_CHANNELS = 4


def header_of(file: IO[bytes], start: bytes) -> Header | None:
    """None also for the few kinds that only Pillow can turn into RGB, such as L*a*b*."""
    if not start.startswith(_STARTS):
        return None
    from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

    tiff = TiffFile(file, name="image.tif", _multifile=False)
    page: Any = tiff.pages.first
    is_jpeg = page.compression == COMPRESSION.JPEG
    is_known = page.photometric <= PHOTOMETRIC.PALETTE or page.photometric == PHOTOMETRIC.SEPARATED
    is_known |= is_jpeg and page.photometric == PHOTOMETRIC.YCBCR
    if not is_known or page.compression == COMPRESSION.OJPEG:
        return None
    slices, channels, values_of = _stack(tiff)
    if channels > _MOST_CHANNELS + (page.photometric == PHOTOMETRIC.SEPARATED):
        raise Refused(f"it has {channels} channels; save up to three of them")
    size = page.imagewidth, page.imagelength * page.imagedepth

    def decode() -> Bands:
        values = values_of(sharpest(slices, size, lambda number: values_of(number)[..., :3]))
        return _as_displayed(values, page)

    return Header(size, decode, slices * page.imagedepth)


def _stack(tiff: Any) -> tuple[int, int, Callable[[int], NDArray[Any]]]:
    """The count of slices and of channels, and a slice's values in the shape (H, W, channels).

    The file's first series leaves out thumbnails, and the smaller levels of a pyramid.
    """
    series = tiff.series[0]
    first = tiff.pages.first
    is_whole = series.keyframe.shape == first.shape and len(series) * first.size == series.size
    pages = series if is_whole else [first]
    numbers = np.arange(len(pages))[:, None]
    if is_whole and "C" in series.axes and first.samplesperpixel == 1:
        # A page for each channel, between those of slices and times.
        channels, *between = series.shape[series.axes.index("C") : -2]
        numbers = numbers.reshape(-1, channels, math.prod(between)).swapaxes(1, 2)
        numbers = numbers.reshape(-1, channels)

    def values_of(number: int) -> NDArray[Any]:
        stored = [
            pages[int(n)].asarray(maxworkers=1).reshape(first.shaped) for n in numbers[number]
        ]
        # A single page may hold a whole volume.
        volume = np.concatenate([plane for planes in stored for plane in planes], axis=3)
        return volume[sharpest(len(volume), volume.shape[1:3], volume.__getitem__)]

    return len(numbers), numbers.shape[1] * first.samplesperpixel, values_of


def _as_displayed(values: NDArray[Any], page: Any) -> Bands:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    bits = int(np.max(page.bitspersample))
    alpha = None
    last = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    if last != EXTRASAMPLE.UNSPECIFIED:
        values, alpha = values[..., :-1], values[..., -1:]
    if page.photometric == PHOTOMETRIC.PALETTE:
        # Some programs write bytes where the standard asks for 16 bits.
        colours = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        values = colours.T.astype(np.uint8)[values[..., 0].astype(np.intp)]
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        inks = (values[..., :4] >> (bits - 8)).astype(np.uint8)
        values = np.asarray(
            Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes()).convert("RGB")
        )
    elif bits < 8 and page.photometric != PHOTOMETRIC.RGB:
        values = values.astype(np.uint8) * np.uint8(255 // (2**bits - 1))
        bits = 8
    if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
        values = 2**bits - 1 - values
    # Two stains are shown as microscopists do, in magenta and green.
    values = values[..., [0, 1, 0] if values.shape[2] == 2 else slice(3)]
    if "GDAL_NODATA" in page.tags and bits > 8:
        valid = values[(values != page.nodata) & np.isfinite(values)]
        values[values == page.nodata] = valid.min() if valid.size else 0
    orientation = int(page.tags.valueof("Orientation", 1))
    return Bands(values, alpha, orientation, last == EXTRASAMPLE.ASSOCALPHA)
