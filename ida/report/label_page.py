"""The page on which a user labels images: one file, with no server."""

import io
import math
import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ida.console import log
from ida.data.images import UnreadableImage, open_for_display
from ida.data.spreadsheet import as_text
from ida.data.wording import counted, indented, printable
from ida.files import digest_of
from ida.report.page import data_uri, picture_of, write_page

LABELLER = Path(__file__).with_name("labeller")
"""The component's modules and styles, which the app serves as they are."""
ROOM = 90 * 2**20
"""Bytes for a page's images: thirty photos of 12 megapixels keep all their pixels."""

_MODULES = ("dom.js", "viewer.js", "picker.js", "labeller.js", "page.js")
_STYLES = ("theme.css", "labeller.css")
_BYTES_A_PIXEL = 0.25
_ID_LENGTH = 12
_EXAMPLE_SIDE = 100
_EXAMPLES = 3
_MOST_CLASSES_SHOWN = 400
_FEW_CLASSES = 9


class Item(NamedTuple):
    path: str
    digest: str
    """Of the content. The browser keeps the answer under it."""
    is_image: bool
    guesses: list[tuple[str, float]]


class Origin(NamedTuple):
    """What a page knows of its project."""

    id: str
    """Another project has another, also in the same folder."""
    places: Mapping[str, int]
    """Each class's, from which its key follows."""
    received: Collection[str]
    """The images that have ever had an answer."""


def write_label_page(
    page: Path,
    table: str,
    items: Sequence[Item],
    classes: Mapping[str, Sequence[str]],
    check: bool,
    project: Origin,
) -> None:
    """`classes` gives source examples of each, and `table` is the name to save the answers as."""
    guessed = {name for item in items for name, _ in item.guesses if not check}
    faults: list[str] = []

    def shown_class(name: str) -> dict[str, object]:
        prominent = name in guessed or len(classes) <= _FEW_CLASSES
        count = _EXAMPLES if prominent else int(len(classes) <= _MOST_CLASSES_SHOWN)
        pictures = (picture_of(file, _EXAMPLE_SIDE) for file in classes[name][:count])
        return {
            "name": name,
            "examples": list(filter(None, pictures)),
            "place": project.places[name],
        }

    def shown_item(item: Item) -> dict[str, object]:
        shown = {
            "id": item.digest,
            "cell": as_text(printable(item.path)),
            # A path often holds the class's folder, and would sway a check.
            "name": "" if check and item.is_image else item.path,
            "guesses": [] if check else item.guesses,
        }
        try:
            return shown | (_picture(item.path, ROOM // len(items)) if item.is_image else {})
        except UnreadableImage as error:
            faults.append(str(error))
            return shown | {"fault": f"{error} Skip it."}

    with ThreadPoolExecutor(4) as threads:
        data = {
            "scope": _scope(page, project.id),
            "project": project.id,
            "places": 1 + max(project.places.values(), default=-1),
            "received": sorted(image[:_ID_LENGTH] for image in project.received),
            "idLength": _ID_LENGTH,
            "page": digest_of([item.digest for item in items])[:16],
            "table": table,
            "check": check,
            "classes": list(threads.map(shown_class, classes)),
            "items": list(threads.map(shown_item, items)),
        }
    if faults:
        lacking = counted(len(faults), "image")
        listed = indented(sorted(faults), 5)
        log.warning("'%s' lacks %s. Put the files back, and ask again.%s", page, lacking, listed)
    # Joined into one module, they have nothing to import.
    script = re.sub(r"^import .*\n", "", _joined(_MODULES), flags=re.MULTILINE)
    write_page(page, "label.html", data=data, script=script, style=_joined(_STYLES))


def _joined(files: Sequence[str]) -> str:
    return "\n".join((LABELLER / name).read_text(encoding="utf-8") for name in files)


def _scope(page: Path, project: str) -> str:
    """Names the browser's store. A page takes over that of its project's page which it replaces,
    and so the answers that were not handed in yet. A page of release 0.2 names no project."""
    if page.is_file():
        with page.open("rb") as file:
            earlier = re.search(rb'data-scope="(\w+)"(?: data-project="(\w+)")?', file.read(200))
        if earlier and earlier[2] in (None, project.encode()):
            return earlier[1].decode()
    return project


def _picture(file: str, room: int) -> dict[str, str]:
    """With all its pixels if they fit the room, and else with a note that says how many."""
    image = open_for_display(file, math.isqrt(int(room / _BYTES_A_PIXEL)))
    whole = image.size
    # JPEG holds no side of 2 ** 16 pixels.
    share = min(1, math.sqrt(room / _BYTES_A_PIXEL / math.prod(whole)), 60_000 / max(whole))
    while True:
        image.thumbnail((max(1, share * whole[0]), max(1, share * whole[1])))
        image.save(content := io.BytesIO(), "JPEG", quality=88, subsampling=0)
        if content.tell() <= room:
            break
        share *= 0.95 * math.sqrt(room / content.tell())
    note = f"Reduced to {image.width} by {image.height} pixels to keep this file small"
    return {"picture": data_uri(content.getvalue(), "jpeg"), "note": note * (image.size != whole)}
