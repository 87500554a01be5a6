"""What the columns of a list or a table mean, and which cells stand for no label."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ida.console import log
from ida.data.classes import class_key, is_number
from ida.data.folders import Entry
from ida.data.wording import counted, quoted
from ida.errors import DataError

# In order of preference, where a table has several.
PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename"),
    *("image", "imagefile", "imagename", "img", "photo"),
)
ID_COLUMNS = ("imageid", "imgid", "fileid", "photoid", "idcode", "id", "name")
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target", "y")

# As R, pandas, spreadsheets and databases write it. 'none' and 'unknown' are often classes.
_NO_LABEL = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
_FLAGS = {"1": True, "true": True, "0": False, "false": False, "": False}

Row = tuple[int, list[str]]
"""A line number and that line's cells."""


def column(header: Sequence[str], names: Sequence[str]) -> int | None:
    keys = [class_key(name) for name in header]
    return next((keys.index(name) for name in names if name in keys), None)


def cell(cells: Sequence[str], position: int | None) -> str:
    return cells[position] if position is not None and position < len(cells) else ""


def _flag(cells: Sequence[str], position: int) -> bool | None:
    """None for a cell that is neither 0 nor 1."""
    if (text := cell(cells, position).lower()) in _FLAGS:
        return _FLAGS[text]
    try:
        return {0.0: False, 1.0: True}.get(float(text))
    except ValueError:
        return None


def one_hot_labels(
    file: Path, header: list[str], body: list[Row], path_column: int, label_column: int | None
) -> list[str] | None:
    """Each row's class, where the table has a column of 0 and 1 for each; else None."""

    def is_flag(position: int) -> bool:
        return all(_flag(cells, position) is not None for _, cells in body)

    if label_column is not None and not is_flag(label_column):
        return None
    named = [i for i, name in enumerate(header) if name and i != path_column]
    flags = [i for i in named if is_flag(i)]
    if label_column is None:
        _refuse_stray_cell(file, header, body, named, flags)
    marked = [[i for i in flags if _flag(cells, i)] for _, cells in body]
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


def _refuse_stray_cell(
    file: Path, header: list[str], body: list[Row], named: list[int], flags: list[int]
) -> None:
    """One slip, or a row of totals, would take a whole class's column for no class."""

    def marks(position: int) -> set[int]:
        return {number for number, cells in body if _flag(cells, position)}

    marked, spoilt = {number for i in flags for number in marks(i)}, []
    most_strays = (len(body) + 15) // 20  # none in under five rows, where any column would fit
    for i in (i for i in named if i not in flags):
        strays = [(number, cell(cells, i)) for number, cells in body if _flag(cells, i) is None]
        # A column of counts also marks rows that have their class already.
        if len(strays) <= most_strays and (own := marks(i)) and not own & marked:
            spoilt.append((*strays[0], header[i]))
            marked |= own
    if spoilt and len(flags) + len(spoilt) > 1:
        number, text, name = spoilt[0]
        raise DataError(
            f"'{file}', line {number} has {quoted([text])} under {quoted([name])}, which looks "
            "like a class's column of 0 and 1. Correct the cell, or remove a row of totals. If "
            "that is no class, remove the column."
        )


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
