"""DICOM: pydicom decodes a frame, and it is shown in the file's own units and window."""

import threading
import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ida.data.decoders.header import Bands, Header, Refused
from ida.data.decoders.stacks import sharpest

_DEFLATED = b"1.2.840.10008.1.2.1.99"
_DISPLAY_GROUPS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
_FEWEST_UNITS = 1024
"""Where the stored range spans so many units, values are rounded to whole ones."""
_PLUGIN = "imagecodecs"
_adding_plugin = threading.Lock()


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def header_of(file: IO[bytes], start: bytes) -> Header | None:
    if not is_dicom(start):
        return None
    from pydicom import dcmread

    if _DEFLATED in start:  # it would be unpacked whole, before its size is known
        raise Refused("it is a deflated DICOM file; save it without that compression")
    with warnings.catch_warnings(action="ignore"):
        scan = dcmread(file)
        if "Rows" not in scan:
            raise Refused("it is a DICOM file that holds no image")
        size = (scan.Columns, scan.Rows)
        frames = int(scan.get("NumberOfFrames") or 1)

    def decode() -> Bands:
        with warnings.catch_warnings(action="ignore"):
            number = sharpest(frames, size, lambda number: np.atleast_3d(_frame(scan, number)))
            return _as_displayed(scan, number)

    return Header(size, decode, frames)


def _frame(scan: Any, number: int) -> NDArray[Any]:
    """Its stored values, with colours as RGB."""
    from pydicom import pixels

    syntax = scan.file_meta.TransferSyntaxUID
    if syntax.is_transfer_syntax and syntax.is_compressed:
        decoder = pixels.get_decoder(syntax)
        if is_available(syntax):
            with _adding_plugin:
                if _PLUGIN not in decoder.available_plugins:
                    decoder.add_plugin(_PLUGIN, (__name__, decode_frame.__name__))
            # Named, so that the pixels do not depend on which other plugins are installed.
            return pixels.pixel_array(scan, index=number, decoding_plugin=_PLUGIN)
    return pixels.pixel_array(scan, index=number)


def is_available(syntax: str) -> bool:
    """With `decode_frame`, a plugin for what pydicom decodes only with further packages."""
    import imagecodecs  # noqa: F401
    from pydicom import uid

    coded = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
    return syntax in coded and syntax != uid.JPEGBaseline8Bit


def decode_frame(frame: bytes, runner: Any) -> bytes:
    import imagecodecs
    from pydicom import uid

    # The stream states its own size, which the limits have not seen. One that differs fails here.
    shape: tuple[int, ...] = (runner.rows, runner.columns, runner.samples_per_pixel)
    shape = shape if runner.samples_per_pixel > 1 else shape[:2]
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        bits = runner.get_option("j2k_precision", runner.bits_stored)
        kind = "i" if runner.get_option("j2k_is_signed", False) else "u"
        values = imagecodecs.jpeg2k_decode(frame, out=_empty(shape, kind, bits), planar=False)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        bits = runner.get_option("jls_precision", runner.bits_stored)
        values = imagecodecs.jpegls_decode(frame, out=_empty(shape, "u", bits))
    else:
        # With the same colour space in and out, pydicom converts as the file's header says.
        space = "RGB" if runner.samples_per_pixel > 1 else None
        out = _empty(shape, "u", runner.bits_stored)
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space, out=out)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", 0)
    return bytes(values.tobytes())


def _empty(shape: tuple[int, ...], kind: str, bits: int) -> NDArray[Any]:
    return np.empty(shape, f"{kind}{1 if bits <= 8 else 2 if bits <= 16 else 4}")


def _as_displayed(scan: Any, number: int) -> Bands:
    """In the file's first window. Without one, its domain sets the range."""
    from pydicom import pixels

    values = _frame(scan, number)
    kind = scan.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, scan)
    if values.ndim == 3:
        return Bands(values[..., :3])
    _take_display_of_frame(scan, number)
    units = pixels.apply_modality_lut(values, scan)
    if table := scan.get("VOILUTSequence"):
        shown = pixels.apply_voi(units.astype(int), scan)
        values = _in_bytes(shown, [0, 2 ** table[0].LUTDescriptor[2] - 1])
    elif scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        with np.errstate(over="ignore"):
            ends = sorted(pixels.apply_windowing(np.array([-1e30, 1e30]), scan))
            values = _in_bytes(pixels.apply_windowing(units, scan), ends)
    elif not np.array_equal(units, values):
        # Whole units share their domain's range with the files that store them directly.
        span = abs(float(scan.get("RescaleSlope", 1))) * 2 ** scan.get("BitsStored", 0)
        values = units.round().astype(np.int32) if span >= _FEWEST_UNITS else units
    return Bands(np.atleast_3d(_inverted(values, scan) if kind == "MONOCHROME1" else values))


def _take_display_of_frame(scan: Any, number: int) -> None:
    """An enhanced CT or MR file keeps its units and its window in groups: shared, or by frame."""
    shared = scan.get("SharedFunctionalGroupsSequence") or []
    by_frame = scan.get("PerFrameFunctionalGroupsSequence") or []
    for group in (*shared[:1], *by_frame[number : number + 1]):
        for name in _DISPLAY_GROUPS:
            for entries in (group.get(name) or [])[:1]:
                scan.update(entries)


def _inverted(values: NDArray[Any], scan: Any) -> NDArray[Any]:
    if values.dtype.kind == "u":
        return (255 if values.itemsize == 1 else 2**scan.BitsStored - 1) - values
    return -values if values.dtype.kind == "f" else ~values


def _in_bytes(values: NDArray[Any], black_and_white: list[float]) -> NDArray[np.uint8]:
    return np.interp(values, black_and_white, [0, 255]).round().astype(np.uint8)
