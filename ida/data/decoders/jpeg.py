"""JPEG, at any size that a phone gives, and also without its end marker."""

import hashlib
import io
import random
from typing import IO

from PIL import Image
from PIL.JpegImagePlugin import jpeg_factory

from ida.data.decoders.header import Header, bytes_of

_START = b"\xff\xd8\xff"
_SCAN = b"\xff\xda"
_END = b"\xff\xd9"
_RESTARTS = [bytes([0xFF, 0xD0 + number]) for number in range(8)]
_NOISE = bytes(random.Random(0).choices(range(1, 0xFF), k=64))


def header_of(file: IO[bytes], start: bytes) -> Header | None:
    if not start.startswith(_START):
        return None
    # `Image.open` would refuse the largest photos, by a limit that holds for the whole process.
    image = jpeg_factory(file)
    is_progressive = "progressive" in image.info
    return Header(image.size, lambda: _ended(image, file), shrinks=not is_progressive)


def _ended(image: Image.Image, file: IO[bytes]) -> Image.Image:
    """A decoder makes up the pixels that a file lacks, from whatever follows its data. So a file is
    whole if it gives the same pixels with two different endings."""
    file.seek(-len(_END), io.SEEK_END)
    if file.read() == _END:
        return image
    data = bytes_of(file)
    if data.rfind(_END) > data.rfind(_SCAN):  # some cameras append data of their own
        return image
    data = data.removesuffix(_END[:1])
    noise = _NOISE + b"".join(marker + _NOISE for marker in _RESTARTS)
    if _pixel_digest(data + _END) != _pixel_digest(data + noise + _END):
        raise OSError("image file is truncated")
    return jpeg_factory(io.BytesIO(data + _END))


def _pixel_digest(data: bytes) -> bytes:
    image = jpeg_factory(io.BytesIO(data))
    if "progressive" not in image.info:
        image.draft(None, (1024, 1024))
    return hashlib.sha256(image.tobytes()).digest()
