"""The formats that Pillow opens, with their colours of more than 8 bits."""

import math
from typing import IO, Any

import numpy as np
from PIL import Image

from ida.data.decoders.header import Bands, Header, bytes_of, of_pillow, orientation_of

# Pillow knows more, among them PostScript, which it hands to an outside program.
_FORMATS = ("PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_PNG_DEPTH_AT = 24
_JPEG2000_DEPTH_AT = 42


def header_of(file: IO[bytes], start: bytes) -> Header:
    image = Image.open(file, formats=_FORMATS)
    return Header(image.size, lambda: _deep_colours(image, file, start) or of_pillow(image))


def _deep_colours(image: Any, file: IO[bytes], start: bytes) -> Bands | None:
    """Pillow keeps only their high byte, which is nearly black where a camera fills 12 bits."""
    if image.format == "PNG" and start[_PNG_DEPTH_AT] > 8:
        from imagecodecs import png_decode

        values = png_decode(bytes_of(file))
    elif image.format == "JPEG2000" and image.mode in ("RGB", "RGBA"):
        data = bytes_of(file)
        bits = data[data.index(b"\xff\x4f\xff\x51") + _JPEG2000_DEPTH_AT] + 1
        if not 8 < bits <= 16:
            return None
        from imagecodecs import jpeg2k_decode

        values = jpeg2k_decode(data) << (16 - bits)
    elif image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name == "ppm":
        _, _, offset, (_, white) = image.tile[0]
        if white < 256:
            return None
        stored = np.frombuffer(bytes_of(file), ">u2", 3 * math.prod(image.size), offset)
        values = (stored * (65535 / white)).round().astype(np.uint16).reshape(image.height, -1, 3)
    else:
        return None
    values = np.atleast_3d(values)
    colours, alpha = np.split(values, [3 if values.shape[2] > 2 else 1], axis=2)
    return Bands(colours, alpha if alpha.size else None, orientation_of(image))
