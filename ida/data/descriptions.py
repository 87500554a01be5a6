"""Tables of class names, each with the words that describe it if wanted."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ida.console import log
from ida.data.classes import class_key, class_name
from ida.data.layouts.columns import ID_COLUMNS, PATH_COLUMNS, column
from ida.data.layouts.lists import names_images
from ida.data.layouts.locating import locate
from ida.data.layouts.tables import Table
from ida.data.spreadsheet import Row, cell, read_sheet, text_of
from ida.data.wording import quoted
from ida.errors import DataError, unknown_name

_CLASS = ("class", "classname", "classes", "classnames")
# These can be classes too, so they count only in the first row or beside a description.
_LIKE_CLASS = ("label", "labels", "category", "categories", "name", "names", "species", "type")
_DESCRIPTION = ("description", "descriptions", "prompt")
_LIKE_AN_ID = re.compile(r"\S*[0-9/\\]")
_REMARK = re.compile(r'^[ \t"]*# .*', re.MULTILINE)


def read_descriptions(
    file: Path, classes: Sequence[str], former_names: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The table of `--names`, in the source's spelling. A title above it is passed over."""
    renamed = former_names or {}
    spelling = {class_key(name): name for name in (*renamed, *classes)}
    rows: list[tuple[str, str]] = []
    for name, description in _names_in(file, text_of(file))[1]:
        if known := spelling.get(class_key(name)):
            rows.append((known, description))
        # Above the classes, only a near miss is a mistake.
        elif rows or difflib.get_close_matches(name[:100], classes, 1, 0.85):
            raise DataError(f"'{file}': {unknown_name('class', name[:100], classes)}")
    if not any(description for _, description in rows):
        raise DataError(
            f"'{file}' describes none of the classes. Write a row such as "
            f"'{classes[0]},what it looks like' for each class whose name says too little."
        )
    described = ((name, text) for name, text in _once_each(file, rows).items() if text)
    return joined_descriptions((renamed.get(name, name), text) for name, text in described)


def joined_descriptions(described: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Classes that were merged share a name, and each of their descriptions holds."""
    texts: dict[str, list[str]] = {}
    for name, text in described:
        texts.setdefault(name, []).append(text)
    return {name: ", or ".join(parts) for name, parts in texts.items()}


def table_of_names(file: Path, root: Path | None) -> dict[str, str | None] | None:
    """Each class with its description; None for a table that may be one of images.

    What is in doubt is left to the reader of images, which refuses it if it finds none.
    """
    text = text_of(file)
    if file.suffix.lower() == ".jsonl" or names_images(text):
        return None
    header, rows = _names_in(file, text)
    if not rows or (len(header) > 1 and column(header, _DESCRIPTION) is None):
        return None
    if not header and _look_like_ids(rows):
        return None
    is_plain = len(header) == 1 or set(map(class_key, header)) == {"class", "description"}
    if not is_plain and _labels_images(file, root):
        return None
    if not header:
        log.warning(
            f"'{file}' has no header, so its first row, {quoted([rows[0][0]])}, is a class too. If "
            "that is a heading, write 'class' in its place."
        )
    return _once_each(file, rows)


def _look_like_ids(rows: list[tuple[str, str]]) -> bool:
    """Labels repeat, and descriptions do not."""
    described = [description for _, description in rows if description]
    return (
        len(set(described)) < len(described)
        or any(_LIKE_AN_ID.match(name) for name, _ in rows)
        or class_key(rows[0][0].split()[0]) in PATH_COLUMNS + ID_COLUMNS
    )


def _labels_images(file: Path, root: Path | None) -> bool:
    try:
        table = Table(file)
        entries, _ = table.labelled(table.paths)
        return all(label for _, label in entries) and bool(locate(table.paths, file, root))
    except DataError:
        return False


def _once_each(file: Path, rows: Iterable[tuple[str, str]]) -> dict[str, str | None]:
    descriptions: dict[str, str | None] = {}
    for name, description in rows:
        if not name:
            raise DataError(f"'{file}' has no class beside {quoted([description])}. Fill it in.")
        if descriptions.setdefault(name, description or None) != (description or None):
            raise DataError(f"'{file}' describes '{name}' twice. Keep one row for each class.")
    return descriptions


def _names_in(file: Path, text: str) -> tuple[list[str], list[tuple[str, str]]]:
    """The columns that have a name, and each row's class and description."""
    _, header, body = read_sheet(file, _REMARK.sub("", text), _header_above_names)
    if not header:
        filled = ([*filter(None, cells)] for _, cells in body)
        return [], [_pair(cells[0], cells[1:]) for cells in filled]
    names = _name_column(header, is_first=True)
    words = column(header, _DESCRIPTION)
    # A description in the last column may hold commas without quotes.
    start = len(header) if words is None else words
    end = start + 1 if any(header[start + 1 :]) else None
    pairs = [_pair(cell(cells, names), cells[start:end]) for _, cells in body]
    return [*filter(None, header)], pairs


def _header_above_names(rows: list[Row]) -> int | None:
    for index, (_, cells) in enumerate(rows[:10]):
        if _name_column(cells, is_first=not index) is not None:
            return index
    return None


def _name_column(header: list[str], is_first: bool) -> int | None:
    words = column(header, _DESCRIPTION)
    names = column(header, _CLASS + _LIKE_CLASS if is_first or words is not None else _CLASS)
    return words - 1 if names is None and words else names


def _pair(name: str, description: Iterable[str]) -> tuple[str, str]:
    text = ", ".join(filter(None, description))
    return class_name(" ".join(name.split())) or "", " ".join(text.split())
