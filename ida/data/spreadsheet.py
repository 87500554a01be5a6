"""CSV files that a spreadsheet opens without running anything."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from ida.data.classes import is_number
from ida.files import atomic

# Leading apostrophes count too, so that `plain_text` undoes exactly what `as_text` did.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")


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
