"""Reading lists and tables, as Windows and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path

from ida.console import log
from ida.data.classes import class_name
from ida.data.columns import (
    ID_COLUMNS,
    LABEL_COLUMNS,
    PATH_COLUMNS,
    Row,
    cell,
    column,
    one_hot_labels,
    without_missing_labels,
)
from ida.data.folders import Entry, is_image_name
from ida.data.json_lines import json_rows
from ida.data.lists import named_by_folder, names_images, read_list
from ida.data.locating import locate
from ida.data.spreadsheet import plain_text
from ida.data.wording import counted, quoted
from ida.errors import DataError

LIST_SUFFIXES = (".txt", ".lst", ".list")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")

_MOST_BYTES = 256 * 2**20
_LONGEST_LINE = 131_072
"""Also the longest cell that the csv module takes."""
_LONGEST_PATH = 4096
_LONGEST_LABEL = 1000


def listed_entries(file: Path, root: Path | None) -> list[Entry]:
    """The images that a list or a table names, at their place on this machine."""
    return located(written_entries(file), file, root)


def written_entries(file: Path) -> list[Entry]:
    text, suffix = _text_of(file), file.suffix.lower()
    if suffix == ".jsonl":
        header, body = json_rows(file, text)
        entries = without_missing_labels(file, _with_header(file, header, body) if body else [])
    elif suffix in TABLE_SUFFIXES or _starts_with_columns(text):
        entries = without_missing_labels(file, _read_table(file, text))
    else:
        entries = named_by_folder(without_missing_labels(file, read_list(file, text)))
    for path, label in entries:
        if len(path) > _LONGEST_PATH or len(label or "") > _LONGEST_LABEL:
            raise DataError(
                f"'{file}' gives {quoted([path])} a path of over {_LONGEST_PATH:,} characters or "
                f"a label of over {_LONGEST_LABEL:,}. Check that line's quotes and its end."
            )
    return entries


def located(entries: list[Entry], file: Path, root: Path | None) -> list[Entry]:
    paths = locate([path for path, _ in entries], file, root)
    return [(path, label) for path, (_, label) in zip(paths, entries, strict=True)]


def _text_of(file: Path) -> str:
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
    return text


def _starts_with_columns(text: str) -> bool:
    cells = [c.strip('" ') for c in re.split(r"[,;\t]", text.lstrip().partition("\n")[0])]
    names = PATH_COLUMNS if names_images(text) else PATH_COLUMNS + ID_COLUMNS
    return len(cells) > 1 and column(cells, names) is not None


def _read_table(file: Path, text: str) -> list[Entry]:
    find_header = _header_above_images if names_images(text) else _header_above_ids
    readings = (_rows(file, text, delimiter) for delimiter in ",;\t")
    rows = max(readings, key=lambda rows: _fit(rows, find_header(rows)))
    start = find_header(rows)
    if start is None:
        return _without_header(file, rows)
    header = rows[start][1]
    return _with_header(file, header, [row for row in rows[start + 1 :] if row[1] != header])


def _rows(file: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [plain_text(c.strip()) for c in row]) for row in reader]
    except csv.Error as error:
        raise DataError(
            f"'{file}', line {reader.line_num} is not valid CSV ({error}). Check its quotes."
        ) from error
    return [row for row in rows if any(row[1])]


def _fit(rows: list[Row], start: int | None) -> tuple[bool, int, int]:
    """How well a delimiter splits the table: a known header, then cells that are images."""
    with_images = [cells for _, cells in rows if any(map(is_image_name, cells))]
    if start is not None:
        return True, len(rows[start][1]), len(with_images)
    return False, len(with_images), min(map(len, with_images), default=0)


def _header_above_images(rows: list[Row]) -> int | None:
    """The last row above the images that names a column; a title may stand above it."""
    position = None
    for index, (_, cells) in enumerate(rows[:50]):
        if any(map(is_image_name, cells)):
            break
        if column(cells, PATH_COLUMNS + LABEL_COLUMNS) is not None:
            position = index
    return position


def _header_above_ids(rows: list[Row]) -> int | None:
    """Nothing marks where ids begin, so it is the first row that looks most like a header."""
    kinds = (PATH_COLUMNS + ID_COLUMNS, LABEL_COLUMNS)
    scores = [
        (sum(column(cells, names) is not None for names in kinds), sum(map(bool, cells)))
        for _, cells in rows[:50]
    ]
    best = max(scores, default=(0, 0))
    return scores.index(best) if best[0] else None


def _with_header(file: Path, header: list[str], body: list[Row]) -> list[Entry]:
    path_column, label_column = _path_column(file, header, body), column(header, LABEL_COLUMNS)
    for number, cells in body:
        if any(cells[len(header) :]):
            raise DataError(
                f"'{file}', line {number} has more cells than the header. "
                'Put "quotes" around names that hold the separator.'
            )
    if label_column is not None and header.count(header[label_column]) > 1:
        raise DataError(f"'{file}' has two columns named '{header[label_column]}'. Rename one.")
    if labels := one_hot_labels(file, header, body, path_column, label_column):
        return _entries(file, body, path_column, labels)
    others = [i for i, name in enumerate(header) if name and i != path_column]
    if label_column is None and others:
        names = quoted([header[i] for i in others])
        if len(others) == 1 and column([header[path_column]], ID_COLUMNS) is not None:
            # As in a table of two columns without a header: competitions write 'id,breed'.
            label_column = others[0]
            log.info("'%s': the column %s is read as the labels.", file, names)
        else:
            log.info(
                "'%s' is read without labels. If one of %s holds them, name that column 'label'.",
                *(file, names),
            )
    return _entries(file, body, path_column, [cell(cells, label_column) for _, cells in body])


def _path_column(file: Path, header: list[str], body: list[Row]) -> int:
    position = column(header, PATH_COLUMNS + ID_COLUMNS)
    first = body[0][1][: len(header)] if body else []
    with_images = [i for i, text in enumerate(first) if is_image_name(text)]
    if with_images and position not in with_images:
        position = with_images[0]
    if position is None:
        raise DataError(
            f"'{file}' has no column of image paths, only {quoted(header)}. Name one 'path'."
        )
    return position


def _without_header(file: Path, rows: list[Row]) -> list[Entry]:
    first = next((i for i, (_, cells) in enumerate(rows) if any(map(is_image_name, cells))), None)
    body = rows[first:]
    used = sorted({i for _, cells in body for i, text in enumerate(cells) if text})
    if first is None or len(used) > 2:
        raise DataError(
            f"'{file}' has no header that names a 'path' column. Start the table with the row "
            "'path,label', or 'path' where there are no labels."
        )
    if first:
        log.info(
            "'%s' starts with %s without an image, read as a title.", file, counted(first, "row")
        )
    path_column = next(i for i, text in enumerate(body[0][1]) if is_image_name(text))
    label_column = next((i for i in used if i != path_column), None)
    return _entries(file, body, path_column, [cell(cells, label_column) for _, cells in body])


def _entries(file: Path, body: list[Row], path_column: int, labels: list[str]) -> list[Entry]:
    entries: list[Entry] = []
    for (number, cells), label in zip(body, labels, strict=True):
        if not (path := cell(cells, path_column)):
            raise DataError(
                f"'{file}', line {number} has no path. Fill the path in, or remove the row."
            )
        entries.append((path.replace("\\", "/"), class_name(label)))
    return entries
