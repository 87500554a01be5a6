"""Reading CSV files as spreadsheets save them, and writing ones in which nothing runs."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from ida.data.classes import is_number
from ida.errors import DataError
from ida.files import atomic

# Leading apostrophes count too, so that `plain_text` undoes exactly what `as_text` did.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_MOST_BYTES = 256 * 2**20
_LONGEST_LINE = 131_072
"""Also the longest cell that the csv module takes."""

Row = tuple[int, list[str]]
"""A line number and that line's cells."""


def text_of(file: Path) -> str:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise DataError(
                f"'{file}' is past the limit of {_MOST_BYTES >> 20} MiB. Keep only its paths and "
                "labels, or split it: several are pooled."
            )
        text = file.read_text(encoding="utf-8-sig")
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
    # A table that was pasted from a chat or a page of Markdown keeps its fence.
    return re.sub(r"(?m)^```\w*$", "", text)


def rows_of(file: Path, text: str, delimiter: str) -> list[Row]:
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
