"""The table of `--names`: a class, and the words that describe it."""

import csv
import difflib
from collections.abc import Sequence
from pathlib import Path

from ida.data.classes import class_key
from ida.data.spreadsheet import plain_text
from ida.errors import DataError, unknown_name

_SIZE_LIMIT = 2**22
_COLUMNS = "class", "description"


def read_descriptions(file: Path, classes: Sequence[str]) -> dict[str, str]:
    """By class, in the source's spelling. A header or title above the classes is passed over."""
    if not file.is_file() or file.stat().st_size > _SIZE_LIMIT:
        raise DataError(f"'{file}' is not a file of at most 4 MiB. Name a table of descriptions.")
    spelling = {class_key(name): name for name in classes}
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        tables = [_rows(lines, delimiter) for delimiter in ",;\t"]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DataError(f"'{file}' is not a UTF-8 table. Save it as 'CSV UTF-8'.") from error
    rows = max(tables, key=lambda table: sum(class_key(name) in spelling for name, _ in table))
    descriptions: dict[str, str] = {}
    for name, description in rows:
        if (known := spelling.get(class_key(name))) is None:
            # Above the classes, only a near miss is a mistake.
            if descriptions or difflib.get_close_matches(name[:100], classes, 1, 0.85):
                raise DataError(f"'{file}': {unknown_name('class', name[:100], classes)}")
        elif descriptions.setdefault(known, description) != description:
            raise DataError(f"'{file}' describes '{known}' twice. Keep one row for each class.")
    if not any(descriptions.values()):
        raise DataError(
            f"'{file}' describes none of the classes. Write a row such as "
            f"'{classes[0]},what it looks like' for each class whose name says too little."
        )
    return {name: description for name, description in descriptions.items() if description}


def _rows(lines: list[str], delimiter: str) -> list[tuple[str, str]]:
    """By the header's columns. With none, the first cell and the others as one text: a
    description may hold unquoted commas."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [[plain_text(" ".join(cell.split())) for cell in row] for row in reader]
    for number, row in enumerate(rows):
        keys = [cell.lower() for cell in row]
        if {"class", "description"} <= set(keys) and [*filter(None, keys)] != list(_COLUMNS):
            first, second = map(keys.index, _COLUMNS)
            body = (row + [""] * len(keys) for row in rows[number + 1 :] if any(row))
            return [(row[first], row[second]) for row in body]
    filled = ([cell for cell in row if cell] for row in rows)
    return [(row[0], ", ".join(row[1:])) for row in filled if row]
