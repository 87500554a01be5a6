"""Decoding what Pillow would misread or refuse: deep colours, bands, HEIC and DICOM."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

# Pillow knows more, among them PostScript, which it hands to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT, _JPEG2000_DEPTH_AT = 24, 42
_DEFLATED_DICOM = b"1.2.840.10008.1.2.1.99"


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


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def read_header(file: IO[bytes]) -> Header:
    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    if is_dicom(start):
        return _dicom(file, start)
    if start.startswith(_TIFF_STARTS) and (header := _tiff(file)):
        return header
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        if start[4:8] != b"ftyp":
            raise
        from pi_heif import HeifImageFile

        file.seek(0)
        image = HeifImageFile(file)
    return Header(image.size, lambda: _deep_colours(image, file, start) or of_pillow(image))


def of_pillow(image: Image.Image) -> Image.Image | Bands:
    if image.mode[0] not in "IF":
        return image
    return Bands(np.atleast_3d(np.asarray(image)), None, orientation_of(image))


def orientation_of(image: Image.Image) -> int:
    # Damaged EXIF data raises many kinds of error, and leaves the pixels sound.
    with suppress(Exception):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _deep_colours(image: Any, file: IO[bytes], start: bytes) -> Bands | None:
    """Pillow keeps only their high byte, which is nearly black where a camera fills 12 bits."""
    if image.format == "PNG" and start[_PNG_DEPTH_AT] > 8:
        from imagecodecs import png_decode

        values = png_decode(_bytes_of(file))
    elif image.format == "JPEG2000" and image.mode in ("RGB", "RGBA"):
        data = _bytes_of(file)
        bits = data[data.index(b"\xff\x4f\xff\x51") + _JPEG2000_DEPTH_AT] + 1
        if not 8 < bits <= 16:
            return None
        from imagecodecs import jpeg2k_decode

        values = jpeg2k_decode(data) << (16 - bits)
    elif image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name == "ppm":
        _, _, offset, (_, white) = image.tile[0]
        if white < 256:
            return None
        stored = np.frombuffer(_bytes_of(file), ">u2", 3 * math.prod(image.size), offset)
        values = (stored * (65535 / white)).round().astype(np.uint16).reshape(image.height, -1, 3)
    else:
        return None
    values = np.atleast_3d(values)
    colours, alpha = np.split(values, [3 if values.shape[2] > 2 else 1], axis=2)
    return Bands(colours, alpha if alpha.size else None, orientation_of(image))


def _bytes_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()


def _tiff(file: IO[bytes]) -> Header | None:
    """None for a palette, CMYK or the like, and for plain 8 bits: Pillow reads those rightly."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    tiff = TiffFile(file, name="image.tif", _multifile=False)
    page: Any = tiff.pages.first
    bits, pages = np.max(page.bitspersample), [page]
    if page.photometric > PHOTOMETRIC.RGB or bits < 8:
        return None
    if (tiff.is_imagej or tiff.is_ome) and page.samplesperpixel == 1:
        series = tiff.series[0]
        if "C" in series.axes:  # a page for each channel, between those of slices and times
            channels, *between = series.shape[series.axes.index("C") : -2]
            if channels > 4:
                raise Refused(f"it has {channels} channels; save up to three of them")
            pages = [series[number * math.prod(between)] for number in range(channels)]
    is_grey = page.photometric != PHOTOMETRIC.RGB
    if bits == 8 and len(pages) * page.samplesperpixel == (1 if is_grey else 3):
        return None
    if page.samplesperpixel > 4:
        raise Refused(f"it has {page.samplesperpixel} channels; save up to three of them")
    last = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED

    def decode() -> Bands:
        planes = [plane for p in pages for plane in p.asarray(squeeze=False, maxworkers=1)[:, 0]]
        values, alpha = np.concatenate(planes, axis=2), None
        if last != EXTRASAMPLE.UNSPECIFIED:
            values, alpha = values[..., :-1], values[..., -1:]
        if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
            values = 2**bits - 1 - values
        # Two stains are shown as microscopists do, in magenta and green.
        values = values[..., [0, 1, 0] if values.shape[2] == 2 else slice(3)]
        if "GDAL_NODATA" in page.tags and bits > 8:
            valid = values[(values != page.nodata) & np.isfinite(values)]
            values[values == page.nodata] = valid.min() if valid.size else 0
        orientation = int(page.tags.valueof("Orientation", 1))
        return Bands(values, alpha, orientation, last == EXTRASAMPLE.ASSOCALPHA)

    return Header((page.imagewidth, page.imagelength * page.imagedepth), decode)


def _dicom(file: IO[bytes], start: bytes) -> Header:
    from pydicom import dcmread

    if _DEFLATED_DICOM in start:  # it would be unpacked whole, before its size is known
        raise Refused("it is a deflated DICOM file; save it without that compression")
    with warnings.catch_warnings(action="ignore"):
        scan = dcmread(file)
    if "Rows" not in scan:
        raise Refused("it is a DICOM file that holds no image")
    return Header((scan.Columns, scan.Rows), lambda: _as_displayed(scan))


def _as_displayed(scan: Any) -> Bands:
    """The first frame in the file's own window. Without one, its domain sets the range."""
    from pydicom import pixels

    values, kind = _first_frame(scan), scan.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, scan)
    if values.ndim == 3:
        return Bands(values[..., :3])
    if table := scan.get("VOILUTSequence"):
        shown = pixels.apply_voi(pixels.apply_modality_lut(values, scan).astype(int), scan)
        values = _in_bytes(shown, [0, 2 ** table[0].LUTDescriptor[2] - 1])
    elif scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        with np.errstate(over="ignore"):
            shown = pixels.apply_windowing(pixels.apply_modality_lut(values, scan), scan)
            values = _in_bytes(shown, sorted(pixels.apply_windowing(np.array([-1e30, 1e30]), scan)))
    if kind == "MONOCHROME1":
        is_plain = values.dtype.kind == "u" and values.itemsize > 1
        values = 2**scan.BitsStored - 1 - values if is_plain else ~values
    return Bands(np.atleast_3d(values))


def _in_bytes(values: NDArray[Any], black_and_white: list[float]) -> NDArray[np.uint8]:
    return np.interp(values, black_and_white, [0, 255]).round().astype(np.uint8)


def _first_frame(scan: Any) -> NDArray[Any]:
    from imagecodecs import jpeg_decode, jpegls_decode
    from pydicom import encaps, pixels, uid

    syntax = scan.file_meta.TransferSyntaxUID
    is_lossless_jpeg = syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1)
    if not is_lossless_jpeg and syntax not in uid.JPEGLSTransferSyntaxes:
        return pixels.pixel_array(scan, index=0)
    # pydicom decodes these only with further packages, though scanners often write them.
    count = int(scan.get("NumberOfFrames") or 1)
    frame = encaps.get_frame(scan.PixelData, 0, number_of_frames=count)
    shape = (scan.Rows, scan.Columns, scan.SamplesPerPixel)[: 2 + (scan.SamplesPerPixel > 1)]
    values = np.empty(shape, f"u{scan.BitsAllocated // 8}")
    (jpeg_decode if is_lossless_jpeg else jpegls_decode)(frame, out=values)
    if not scan.PixelRepresentation:
        return values
    spare = scan.BitsAllocated - scan.BitsStored
    return (values << spare).view(f"i{values.itemsize}") >> spare
