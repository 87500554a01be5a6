"""Reading `path label` lists, also those with ids for paths or with further columns."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ida import storage
from ida.console import log
from ida.data.classes import is_number, pair_off
from ida.data.folders import IMAGE_SUFFIXES
from ida.data.layouts.columns import ID_COLUMNS, PATH_COLUMNS, column, label_column
from ida.data.layouts.splits import SPLITS
from ida.data.spreadsheet import cell
from ida.data.wording import counted, quoted
from ida.errors import DataError

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_IMAGE_LINE = re.compile(rf'"?(.+(?:{_SUFFIX}))"?(?:([\s,;]+)(.*))?', re.IGNORECASE)
_ID_LINE = re.compile(r'"?([^\s,;"]+)"?(?:([\s,;]+)(.*))?')
_GAP = re.compile(r"[\s,;]+")


class _Line(NamedTuple):
    number: int
    before: list[str]
    """The cells that tabs set before the path."""
    path: str
    gap: str
    rest: str

    @property
    def folder(self) -> str:
        return PurePosixPath(self.path).parent.name


def names_images(text: str) -> bool:
    """Whether the lines hold file names, and not ids."""
    lines = (line.strip() for line in text.split("\n"))
    return any(_IMAGE_LINE.fullmatch(line) for line in lines if not line.startswith("# "))


def list_labels(file: Path, lines: list[_Line], header: list[str]) -> list[str]:
    rows = _cells(file, lines)
    width = max(map(len, rows), default=0)
    position = _label_position(file, lines, rows, header) if width > 1 else 0
    return [cell(cells, position).strip('"') for cells in rows]


def lines_of(file: Path, text: str) -> tuple[list[_Line], list[str]]:
    """The lines that name images, and the words of the last title above them."""
    pattern = _IMAGE_LINE if names_images(text) else _ID_LINE
    lines: list[_Line] = []
    titles = []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        match = pattern.fullmatch(line)
        is_remark = line.startswith("#") and (pattern is _ID_LINE or not match)
        if not line or line.startswith("# ") or is_remark:
            continue
        if not lines and (not match or column([match[1]], PATH_COLUMNS + ID_COLUMNS) is not None):
            titles.append(line)
        elif not match:
            raise DataError(
                f"'{file}', line {number}: {quoted([line])} is not an image's path and its "
                "label. Write it as 'mug/001.jpg 3', or remove the line."
            )
        else:
            *before, path = match[1].replace("\\", "/").split("\t")
            lines.append(_Line(number, before, path, match[2] or "", match[3] or ""))
    if titles:
        title = f"{counted(len(titles), 'line')} without an image, read as a title"
        log.info("'%s' starts with %s: %s.", file, title, quoted(titles, 3))
    return _without_counts(file, lines), _GAP.split(titles[-1]) if titles else []


def _without_counts(file: Path, lines: list[_Line]) -> list[_Line]:
    """`0 a.jpg`, `1 b.jpg` count their lines, unless the first is a file's own name."""
    counts = [line.path.partition(" ")[0] for line in lines if " " in line.path]
    numbers = [str(number) for number in range(len(lines) + 1)]
    are_counted = lines and counts in (numbers[:-1], numbers[1:])
    if not are_counted or storage.is_file(file.parent / lines[0].path):
        return lines
    return [line._replace(path=line.path.partition(" ")[2].strip()) for line in lines]


def _cells(file: Path, lines: Sequence[_Line]) -> list[list[str]]:
    """Each line's cells but the path. A label may itself hold spaces and commas."""
    if any(line.before or "\t" in line.rest for line in lines):
        rows = _separated(lines, "\t")
        return [[*line.before, *cells] for line, cells in zip(lines, rows, strict=True)]
    labelled = [line for line in lines if line.rest]
    for separator in ",;":
        if labelled and all(separator in line.gap for line in labelled):
            rows = _separated(lines, separator)
            widths = {len(cells) for cells in rows if cells}
            if len(widths) == 1 and widths != {1}:
                return rows
    words = [_GAP.split(line.rest) for line in labelled]
    numbers = [
        line_words
        for line_words in words
        if len(line_words) > 1 and all(map(is_number, line_words))
    ]
    if len(numbers) == len(words) or any(line_words[0] != "-1" for line_words in numbers):
        return [_GAP.split(line.rest) for line in lines]
    extra = _trailing_columns(file, labelled)
    return [line.rest.rsplit(maxsplit=extra) for line in lines]


def _separated(lines: Sequence[_Line], separator: str) -> list[list[str]]:
    rows = [
        [value.strip() for value in next(csv.reader([line.rest], delimiter=separator), [])]
        for line in lines
    ]
    width = max(map(len, rows))
    # Several separators after a path are empty cells where the line lacks some, else alignment.
    return [
        [""] * min(line.gap.count(separator) - 1, width - len(cells)) + cells
        for line, cells in zip(lines, rows, strict=True)
    ]


def _trailing_columns(file: Path, lines: Sequence[_Line]) -> int:
    """How many last words of every line are no part of the label, as in `desk lamp 0 0 64 64`."""
    if not lines or any(line.rest == line.folder or line.rest.endswith('"') for line in lines):
        return 0
    words = [line.rest.split() for line in lines]
    extra = 0
    while all(len(line_words) > extra + 1 for line_words in words):
        values = {line_words[-extra - 1].lower() for line_words in words}
        if not all(map(is_number, values)) and not (len(values) > 1 and values <= SPLITS):
            break
        extra += 1
    if extra != 1 or not is_number(words[0][-1]):
        return extra
    # One number is often part of a name ('Boeing 737'). It matters where it tells classes apart.
    heads = {tuple(line_words[:-1]) for line_words in words}
    wholes = {tuple(line_words) for line_words in words}
    if 1 < len(heads) < len(wholes):
        raise DataError(
            f"'{file}': the number that ends each label, as in {quoted([lines[0].rest])}, could "
            'be part of the name or a column of its own. Put "quotes" around each name, or a tab '
            "before the number."
        )
    return 0


def _label_position(
    file: Path, lines: Sequence[_Line], rows: Sequence[list[str]], header: list[str]
) -> int:
    width = max(map(len, rows))
    path_column = column(header, PATH_COLUMNS + ID_COLUMNS)
    names = [name for i, name in enumerate(header) if i != path_column]
    position = label_column(names) if len(names) == width else None
    if position is None:
        position = _evident_label(lines, rows)
    line, cells = next(pair for pair in zip(lines, rows, strict=True) if len(pair[1]) == width)
    if position is None:
        raise DataError(
            f"'{file}', line {line.number} has {quoted(cells)} beside the path, and any of them "
            "could be the class. Give each image at most one label, or name the columns in a "
            "first line such as 'path label x y'."
        )
    label = quoted([cells[position]])
    log.info(f"'{file}' has further columns. In line {line.number}, {label} is read as the label.")
    return position


def _evident_label(lines: Sequence[_Line], rows: Sequence[list[str]]) -> int | None:
    """The first column, if it holds names; else the one that the others or the folders point to."""
    if len({len(cells) for cells in rows if any(cells)}) > 1:
        # Lines of different lengths may give several labels, unless the rest are numbers.
        firsts = {cells[0] for cells in rows if any(cells)} - {"-1"}
        rest = (value for cells in rows for value in cells[1:] if value)
        return 0 if not any(map(is_number, firsts)) and all(map(is_number, rest)) else None
    kept = [(line, cells) for line, cells in zip(lines, rows, strict=True) if any(cells)]
    columns = dict(enumerate(zip(*(cells for _, cells in kept), strict=True)))
    for position, values in list(columns.items()):
        counts_rows = position < len(lines[0].before) and len(set(values)) == len(values)
        if counts_rows or {value.lower() for value in values} <= SPLITS:
            del columns[position]
    if len(columns) < 2:
        return next(iter(columns), None)
    named = [
        i for i, values in columns.items() if not all(map(is_number, set(values) - {"", "NA"}))
    ]
    first = min(columns)
    if first in named:
        return first
    folders = [line.folder for line, _ in kept]
    for position, values in columns.items():
        if len(set(folders)) > 1 and pair_off(zip(values, folders, strict=True)):
            return position
    if len(named) == 1:
        follows_box = named[0] - first == 4
        if follows_box or pair_off(zip(columns[first], columns[named[0]], strict=True)):
            return named[0]
    return None
