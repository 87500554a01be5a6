"""What the columns of a list or a table mean, and which cells stand for no label."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ida.console import log
from ida.data.classes import class_key, is_number
from ida.data.folders import Entry
from ida.data.wording import counted, quoted

# In order of preference, where a table has several.
PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename"),
    *("image", "imagefile", "imagename", "img", "photo"),
)
ID_COLUMNS = ("imageid", "imgid", "fileid", "photoid", "idcode", "id", "name")
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target", "y")

# As R, pandas, spreadsheets and databases write it. 'none' and 'unknown' are often classes.
_NO_LABEL = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
_ON = {"1", "1.0", "true"}
_OFF = {"0", "0.0", "false", ""}

Row = tuple[int, list[str]]
"""A line number and that line's cells."""


def column(header: Sequence[str], names: Sequence[str]) -> int | None:
    keys = [class_key(name) for name in header]
    return next((keys.index(name) for name in names if name in keys), None)


def cell(cells: Sequence[str], position: int | None) -> str:
    return cells[position] if position is not None and position < len(cells) else ""


def one_hot_labels(
    file: Path, header: list[str], body: list[Row], path_column: int, label_column: int | None
) -> list[str] | None:
    """Each row's class, where the table has a column of 0 and 1 for each; else None."""

    def is_flag(position: int) -> bool:
        values = (cell(cells, position).lower() for _, cells in body)
        return all(value in _ON or value in _OFF for value in values)

    if label_column is not None and not is_flag(label_column):
        return None
    flags = [i for i, name in enumerate(header) if name and i != path_column and is_flag(i)]
    marked = [[i for i in flags if cell(cells, i).lower() in _ON] for _, cells in body]
    used = sorted({i for own in marked for i in own})
    if label_column is not None:
        # A class can be named as a label column is: 'Y' among the letters.
        is_filled = all(cell(cells, label_column) for _, cells in body)
        if len(flags) < 3 or not is_filled or any(len(own) != 1 for own in marked):
            return None
    elif len(flags) < 2 or not used:
        return None
    for (number, _), own in zip(body, marked, strict=True):
        if len(own) > 1:
            log.warning(
                "'%s' has columns of 0 and 1, but line %d marks %s, and an image has one class. "
                "Mark one in each row, and remove the columns that are no classes.",
                *(file, number, quoted([header[i] for i in own])),
            )
            return None
    log.info("'%s': the columns %s are the classes.", file, quoted([header[i] for i in used]))
    names = {i: header[i] for i in used if header[i].lower() not in ("unlabeled", "unlabelled")}
    return [names.get(own[0], "") if own else "" for own in marked]


def without_missing_labels(file: Path, entries: list[Entry]) -> list[Entry]:
    """Turn -1 and NA into no label, unless the other labels or a folder show a class."""
    labels = {label for _, label in entries if label}
    marks, rest = labels & _NO_LABEL, labels - _NO_LABEL - {"-1"}
    if rest != {"1"} and not any(name.startswith("-") and is_number(name) for name in rest):
        marks.add("-1")
    marks -= {own for path, own in entries if own in marks and own in PurePosixPath(path).parts}
    if found := Counter(label for _, label in entries if label and label in marks):
        log.info(
            "'%s': %s is read as no label, in %s. If it is a class, give it another name.",
            *(file, quoted(sorted(found)), counted(found.total(), "row")),
        )
    return [(path, None if label in marks else label) for path, label in entries]
