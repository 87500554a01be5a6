"""A sample's picture, in the three sizes that the app shows."""

import io
from pathlib import Path
from typing import Literal

from PIL import Image

from ida.data.domain import Sample
from ida.data.images import MAX_SIDE, UnreadableImage, open_for_display
from ida.files import cached_digest

Size = Literal["thumbnail", "screen", "original"]

_SIDES = {"thumbnail": 320, "screen": 1600, "original": MAX_SIDE}
_LOSSLESS_PIXELS = 300_000
_JPEG_START = b"\xff\xd8\xff"


def picture(sample: Sample, size: Size, with_metadata: bool = True) -> tuple[bytes, str]:
    """The content and its media type. `original` has every pixel, with no further loss."""
    _require_unchanged(sample)
    stored = Path(sample.path).read_bytes() if size == "original" and with_metadata else b""
    if stored.startswith(_JPEG_START):
        return stored, "image/jpeg"
    side, content = _SIDES[size], io.BytesIO()
    # Asked for half the side, a JPEG is decoded at no less than the whole.
    image = open_for_display(sample.path, side // 2)
    image.thumbnail((side, side), Image.Resampling.BICUBIC)
    if size == "original" or (size == "screen" and image.width * image.height < _LOSSLESS_PIXELS):
        image.save(content, "PNG", compress_level=1)
        return content.getvalue(), "image/png"
    image.save(content, "JPEG", quality=88, subsampling=0)
    return content.getvalue(), "image/jpeg"


def _require_unchanged(sample: Sample) -> None:
    """The answer goes to the content that the project read, so no other may be shown for it."""
    try:
        reason = "it has changed" if cached_digest(sample.path) != sample.file_digest else None
    except OSError:
        reason = "it is missing"
    if reason:
        raise UnreadableImage(f"'{sample.path}'", f"{reason} since the project was opened")
