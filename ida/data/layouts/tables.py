"""Reading lists and tables, as Windows and spreadsheets save them."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from ida.console import log
from ida.data.classes import class_name, is_number, pair_off
from ida.data.domain import AlternativeLabels, Domain, Sample
from ida.data.folders import Entry, is_image_name
from ida.data.layouts.columns import (
    ID_COLUMNS,
    LABEL_COLUMNS,
    PATH_COLUMNS,
    column,
    label_cells,
    label_column,
    words_for_no_label,
)
from ida.data.layouts.folder_columns import with_folders
from ida.data.layouts.lists import lines_of, list_labels, names_images
from ida.data.spreadsheet import Row, Sheet, cell, read_sheet, text_of
from ida.data.wording import counted, printable, quoted
from ida.errors import DataError

LIST_SUFFIXES = (".txt", ".lst", ".list")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")

_LONGEST_PATH = 4096
_LONGEST_LABEL = 1000
_MOST_KEYS = 1000
_SEVERAL = re.compile(r"""\[.*(?:['"0-9], ?['"0-9]).*\]|\{".*\}""")


class Table:
    """A list or a table. Its labels are read only on request: a prediction needs none."""

    def __init__(self, file: Path, root: Path | None = None) -> None:
        text = text_of(file)
        suffix = file.suffix.lower()
        self.file = file
        self._sheet = Sheet(file, [], [])
        self._is_list = suffix not in TABLE_SUFFIXES and not _starts_with_columns(text)
        if self._is_list:
            lines, title = lines_of(file, text)
            self.paths = [line.path for line in lines]
            self._cells = partial(list_labels, file, lines, title)
        else:
            self._sheet = _json_sheet(file, text) if suffix == ".jsonl" else _csv_sheet(file, text)
            position = _path_column(self._sheet) if self._sheet.body else 0
            names = [path.replace("\\", "/") for path in self._sheet.cells(position)]
            self.paths = with_folders(self._sheet, names, root)
            self._cells = partial(label_cells, self._sheet, position)
        _require_short(file, self.paths, "a path", _LONGEST_PATH)

    def cells_under(self, name: str) -> list[str]:
        """A further column's cells. They are empty where the table lacks it."""
        position = column(self._sheet.header, [name])
        return [""] * len(self.paths) if position is None else self._sheet.cells(position)

    def further_columns(self) -> dict[str, list[str]]:
        """The cells of each named column that holds neither the paths nor the labels."""
        header = self._sheet.header
        if not self._sheet.body:
            return {}
        taken = {_path_column(self._sheet), label_column(header)}
        further = (position for position, name in enumerate(header) if name)
        return {header[p]: self._sheet.cells(p) for p in further if p not in taken}

    def labelled(self, paths: Sequence[str]) -> tuple[list[Entry], list[AlternativeLabels]]:
        """Each row's label beside its entry of `paths`, and the other ways to read the labels."""
        words = self._words()
        marks = words_for_no_label(self.file, list(zip(self.paths, words, strict=True)))
        rows = list(zip(paths, words, strict=True))
        alternatives = [
            AlternativeLabels({p: w for p, w in rows if w == mark}, why)
            for mark, why in marks.items()
        ]
        labels = [None if word in marks else word for word in words]
        if self._is_list and (folders := _folders_of_numbers(labels, self.paths)):
            alternatives.append(AlternativeLabels({p: w for p, w in rows if w in folders}))
            labels = [label and folders[label] for label in labels]
        header = self._sheet.header
        if not any(words) and len(header) > 1:
            message = (
                f"'{self.file}' gives no class labels. Its columns are {quoted(header, 20)}: "
                "name the one that holds the classes 'label', and fill it in."
            )
            alternatives.append(AlternativeLabels({}, message))
        return list(zip(paths, labels, strict=True)), alternatives

    def _words(self) -> list[str | None]:
        words = [class_name(text) for text in self._cells()]
        distinct = sorted(filter(None, set(words)))
        _require_short(self.file, distinct, "a label", _LONGEST_LABEL)
        if several := [word for word in distinct if _SEVERAL.fullmatch(word)]:
            raise DataError(
                f"'{self.file}' has several values in the label {quoted(several[:1])}, but an "
                "image has one class. Give one name or number."
            )
        return words


def _folders_of_numbers(labels: list[str | None], paths: list[str]) -> dict[str, str]:
    """Class numbers differ between lists, so folders that pair off with them are better names."""
    rows = zip(labels, paths, strict=True)
    pairs = {(label, PurePosixPath(path).parent.name) for label, path in rows if label}
    are_numbers = all(is_number(label) and folder for label, folder in pairs)
    return dict(pairs) if are_numbers and pair_off(pairs) else {}


def written_labels(table: Path, classes: Iterable[str] = ()) -> list[Entry]:
    """Each row's path as it is written, and its label. No image is looked for.

    A word such as -1 or NA is no label, unless it is one of `classes`.
    """
    rows = Table(table)
    # Numbers stand in for the paths, as one path may have several rows.
    entries, alternatives = rows.labelled([str(number) for number in range(len(rows.paths))])
    samples = tuple(Sample(path, "", label) for path, label in entries)
    settled = Domain(table.stem, samples, alternatives=tuple(alternatives)).knowing(classes)
    return [(path, s.label) for path, s in zip(rows.paths, settled.samples, strict=True)]


def _require_short(file: Path, texts: Iterable[str], kind: str, most: int) -> None:
    longest = max(texts, key=len, default="")
    if len(longest) > most:
        raise DataError(
            f"'{file}' has {kind} of over {most:,} characters, {quoted([longest])}. Check that "
            "line's quotes and its end."
        )


def _starts_with_columns(text: str) -> bool:
    cells = [c.strip('" ') for c in re.split(r"[,;\t]", text.lstrip().partition("\n")[0])]
    names = PATH_COLUMNS if names_images(text) else PATH_COLUMNS + ID_COLUMNS
    return len(cells) > 1 and column(cells, names) is not None


def _json_sheet(file: Path, text: str) -> Sheet:
    """The keys as a header, and a row for each line."""
    form = 'Write each line as {"file_name": "1.jpg", "label": "mug"}.'
    records = {}
    for number, line in enumerate(text.split("\n"), start=1):
        with suppress(ValueError, RecursionError):
            records[number] = json.loads(line)
        if line.strip() and not isinstance(records.get(number), dict):
            raise DataError(f"'{file}', line {number} is not a JSON object. {form}")
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    if len(header) > _MOST_KEYS:
        raise DataError(f"'{file}' has more than {_MOST_KEYS:,} different keys. {form}")
    body = [(n, [_cell_of(record.get(key)) for key in header]) for n, record in records.items()]
    return Sheet(file, header, body)


def _cell_of(value: object) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = next(iter(value), None)
    text = json.dumps(value) if isinstance(value, list | dict) else str(value)
    return "" if value is None else printable(text).strip()


def _csv_sheet(file: Path, text: str) -> Sheet:
    find_header = _header_above_images if names_images(text) else _header_above_ids
    sheet = read_sheet(file, text, find_header)
    return sheet if sheet.header else _without_header(file, sheet.body)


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


def _without_header(file: Path, rows: list[Row]) -> Sheet:
    """Paths, and at most one more column, which holds the labels."""
    first = next((i for i, (_, cells) in enumerate(rows) if any(map(is_image_name, cells))), None)
    body = rows[first:]
    used = {i for _, cells in body for i, text in enumerate(cells) if text}
    if first is None or len(used) > 2:
        raise DataError(
            f"'{file}' has no header that names a 'path' column. Start the table with the row "
            "'path,label', or 'path' where there are no labels, or 'class' for class names alone."
        )
    if first:
        title = counted(first, "row")
        log.info("'%s' starts with %s without an image, read as a title.", file, title)
    paths = next(i for i, text in enumerate(body[0][1]) if is_image_name(text))
    names = dict.fromkeys(used, "label") | {paths: "path"}
    return Sheet(file, [names.get(i, "") for i in range(max(used) + 1)], body)


def _path_column(sheet: Sheet) -> int:
    file, header, body = sheet
    position = column(header, PATH_COLUMNS + ID_COLUMNS)
    with_images = [i for i, text in enumerate(body[0][1][: len(header)]) if is_image_name(text)]
    if with_images and position not in with_images:
        position = with_images[0]
    if position is None:
        raise DataError(
            f"'{file}' has no column of image paths, only {quoted(header)}. Name one 'path'. A "
            "source of class names alone has the columns 'class' and, if wanted, 'description'."
        )
    for number, cells in body:
        if any(cells[len(header) :]):
            raise DataError(
                f"'{file}', line {number} has more cells than the header. "
                'Put "quotes" around names that hold the separator.'
            )
        if not cell(cells, position):
            raise DataError(
                f"'{file}', line {number} has no path. Fill the path in, or remove the row."
            )
    return position
