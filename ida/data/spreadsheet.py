"""Reading CSV files as spreadsheets save them, and writing ones in which nothing runs."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ida import storage
from ida.data.classes import is_number
from ida.data.folders import IMAGE_SUFFIXES, is_image_name
from ida.data.wording import quoted
from ida.errors import DataError
from ida.files import atomic

# Leading apostrophes count too, so that `plain_text` undoes exactly what `as_text` did.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_FENCE = re.compile(r'^[ \t"]*(?:`{3,}|~{3,}) ?\w*[ \t",;]*$', re.MULTILINE)
_MOST_BYTES = 256 * 2**20
_LONGEST_LINE = 131_072
"""Also the longest cell that the csv module takes."""

Row = tuple[int, list[str]]
"""A line number and that line's cells."""


class Sheet(NamedTuple):
    file: Path
    header: list[str]
    """Empty for a table without one."""
    body: list[Row]

    def cells(self, position: int | None) -> list[str]:
        return [cell(cells, position) for _, cells in self.body]


def cell(cells: Sequence[str], position: int | None) -> str:
    return cells[position] if position is not None and position < len(cells) else ""


def text_of(file: Path) -> str:
    try:
        copy = storage.local_copy(file)
        if copy.stat().st_size > _MOST_BYTES:
            raise DataError(
                f"'{file}' is past the limit of {_MOST_BYTES >> 20} MiB. Keep only its paths and "
                "labels, or split it: several are pooled."
            )
        text = copy.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(
            f"'{file}' is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: 'CSV UTF-8')."
        ) from error
    except OSError as error:
        raise DataError(f"Cannot open '{file}': {error.strerror}. Check the file.") from error
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > _LONGEST_LINE:
            raise DataError(
                f"'{file}', line {number} has {len(line):,} characters, past the limit of "
                f"{_LONGEST_LINE:,}. Give each image a line of its own, with its path and label."
            )
    return _without_fence(file, text)


def _without_fence(file: Path, text: str) -> str:
    """A table that was pasted from a chat keeps its Markdown fence, and may keep the talk below."""
    parts = _FENCE.split(text)
    below = parts[-1].strip() if len(parts) > 2 else ""
    if below and not any(suffix in below.lower() for suffix in IMAGE_SUFFIXES):
        raise DataError(
            f"'{file}' goes on after the ``` that ends its table, with {quoted([below])}. Remove "
            "that text or, if it belongs to the table, the lines of ```."
        )
    return "".join(parts)


def read_sheet(file: Path, text: str, find_header: Callable[[list[Row]], int | None]) -> Sheet:
    """Split by the delimiter that fits best. What stands above the header is a title."""

    def split(delimiter: str) -> Sheet:
        rows = _rows(file, text, delimiter)
        start = find_header(rows)
        if start is None:
            return Sheet(file, [], rows)
        header = rows[start][1]
        return Sheet(file, header, [row for row in rows[start + 1 :] if row[1] != header])

    sheet = max(map(split, "\t;,"), key=_fit)
    last = sheet.body[-1][1][-1] if sheet.body else ""
    if "\n" in last and not text.rstrip().endswith('"'):
        raise DataError(
            f"'{file}' has a quote before {quoted(last.splitlines()[:1])} that is never closed, "
            "and takes in the lines below it. Close it, or remove it."
        )
    return sheet


def _fit(sheet: Sheet) -> tuple[int, int, int]:
    """A wide header counts most, then cells that are images, then what is split earliest."""
    widths = [len(cells) for _, cells in sheet.body if any(map(is_image_name, cells))]
    if sheet.header:
        return len(sheet.header), len(widths), len(sheet.body)
    return 0, len(widths), min(widths) if widths else -sum(map(len, sheet.cells(0)))


def _rows(file: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [plain_text(c.strip()) for c in row]) for row in reader]
    except csv.Error as error:
        raise DataError(
            f"'{file}', line {reader.line_num} is not valid CSV ({error}). Check its quotes."
        ) from error
    return [row for row in rows if any(row[1])]


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write UTF-8, with an apostrophe before text that starts like a formula."""
    with (
        atomic(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows(map(as_text, row) for row in rows)


def plain_text(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` put before it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_text(value: object) -> object:
    text = str(value) if isinstance(value, Path) else value
    if isinstance(text, str) and _FORMULA.match(text) and not is_number(text):
        return f"'{text}"
    return value
