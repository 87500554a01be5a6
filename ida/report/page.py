"""Rendering a self-contained page: every picture inline, and every name escaped."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from PIL import Image, ImageOps

from ida.data.images import UnreadableImage, open_for_display
from ida.evidence.embedding import DOMAIN_COLOURS, class_colour
from ida.files import write_text

MOST_IN_A_LEGEND = 31
_THUMBNAIL = 96


class Thumbnail(NamedTuple):
    path: str
    name: str
    picture: str | None
    """None for a row of a feature file."""
    confidence: float | None = None


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def inline(picture: Image.Image | Path) -> str:
    content = io.BytesIO()
    with Image.open(picture) if isinstance(picture, Path) else picture.copy() as image:
        image.save(content, "JPEG", quality=85, subsampling=0)
    return data_uri(content.getvalue(), "jpeg")


def picture_of(file: str, side: int) -> str | None:
    """A square. None for a file that has moved since it was read: that must not cost the page."""
    try:
        image = open_for_display(file, side)
    except UnreadableImage:
        return None
    return inline(ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR))


def enlarged(file: str, side: int) -> str | None:
    """The whole frame. None for a row of a feature file, and for a file that has moved."""
    try:
        image = open_for_display(file, side // 2)
    except UnreadableImage:
        return None
    image.thumbnail((side, side))
    return inline(image)


def thumbnail(path: str, is_image: bool) -> Thumbnail:
    if not is_image:
        return Thumbnail(path, f"row {path.rpartition('#')[2]}", None)
    return Thumbnail(path, PurePath(path).name, picture_of(path, _THUMBNAIL))


def class_legend(classes: Sequence[str]) -> dict[str, str]:
    """Each class's colour in an embedding; none where there are too many to tell apart."""
    few = len(classes) <= MOST_IN_A_LEGEND
    return {name: class_colour(number) for number, name in enumerate(classes)} if few else {}


def write_page(path: Path, template: str, **values: Any) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("ida.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["inline"] = inline
    page = environment.get_template(template).render(domain_legend=DOMAIN_COLOURS, **values)
    write_text(path, page)
