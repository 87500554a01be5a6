"""The page on which a user labels images: one file, with no server."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ida.data.spreadsheet import as_text
from ida.files import digest_of
from ida.report.page import picture_of, write_page

_SIDE, _EXAMPLE_SIDE = 560, 88
_MOST_CLASSES_SHOWN = 400


class Item(NamedTuple):
    path: str
    file: Path | None
    """None for a row of a feature file."""
    suggestions: list[tuple[int, float]]
    """Classes by their number, with their probabilities."""


def write_label_page(
    page: Path,
    table: str,
    items: Sequence[Item],
    classes: Mapping[str, Sequence[Path]],
    check: bool,
) -> None:
    """`classes` gives source examples of each, and `table` is the name to save the answers as."""
    suggested = {number for item in items for number, _ in item.suggestions}

    def examples(number: int, files: Sequence[Path]) -> list[str]:
        count = len(files) if number in suggested else int(len(classes) <= _MOST_CLASSES_SHOWN)
        return list(
            filter(None, (picture_of(f, _EXAMPLE_SIDE, square=True) for f in files[:count]))
        )

    def cell(text: str) -> object:
        return as_text(text.encode(errors="backslashreplace").decode())

    data = {
        "id": digest_of([table, [item.path for item in items], list(classes)])[:16],
        "table": table,
        "check": check,
        "classes": [
            {"name": name, "examples": examples(number, files)}
            for number, (name, files) in enumerate(classes.items())
        ],
        "items": [
            {
                "cell": cell(item.path),
                # A path often holds the class's folder, and would sway a check.
                "name": "" if check and item.file else item.path,
                "picture": item.file and picture_of(item.file, _SIDE),
                "suggestions": item.suggestions,
            }
            for item in items
        ],
    }
    write_page(page, "label.html", data=data, check=check)
