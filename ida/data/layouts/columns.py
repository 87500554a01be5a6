"""What the columns of a list or a table mean, and which cells stand for no label."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ida.console import log
from ida.data.classes import class_key, is_number, means_unlabelled, pair_off
from ida.data.folders import Entry
from ida.data.spreadsheet import Sheet
from ida.data.wording import counted, quoted
from ida.errors import DataError

# In order of preference, where a table has several.
PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename"),
    *("image", "imagefile", "imagename", "img", "photo"),
)
ID_COLUMNS = ("imageid", "imgid", "fileid", "photoid", "idcode", "id", "name")
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "choice", "target", "y")

# As R, pandas, spreadsheets and databases write it. 'none' and 'unknown' are often classes.
_NO_LABEL = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
_NO_LABEL |= {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_FLAGS = {"true": True, "false": False, "": False}


def column(header: Sequence[str], names: Sequence[str]) -> int | None:
    keys = [class_key(name) for name in header]
    return next((keys.index(name) for name in names if name in keys), None)


def label_column(header: Sequence[str]) -> int | None:
    """Beside `x`, `y` is a coordinate."""
    has_points = column(header, ["x"]) is not None
    return column(header, [name for name in LABEL_COLUMNS if name != "y" or not has_points])


def label_cells(sheet: Sheet, path_column: int) -> list[str]:
    file, header, _ = sheet
    others = [name if i != path_column else "" for i, name in enumerate(header)]
    position = label_column(others)
    named = [i for i, name in enumerate(others) if name]
    if position is not None and header.count(header[position]) > 1:
        raise DataError(f"'{file}' has two columns named '{header[position]}'. Rename one.")
    if labels := _one_hot_labels(sheet, named, position):
        return labels
    if position is not None and class_key(header[position]) != "label":
        others[position] = ""
        rival = label_column(others)
        pairs = zip(sheet.cells(position), sheet.cells(rival), strict=True)
        if rival is not None and not pair_off(pairs):
            raise DataError(
                f"The classes of '{file}' could be in the column '{header[position]}' or in "
                f"'{header[rival]}'. Name the right one 'label'."
            )
    if position is None and named:
        names = quoted([header[i] for i in named])
        if len(named) == 1 and class_key(header[path_column]) in ID_COLUMNS:
            # As in a table of two columns without a header: competitions write 'id,breed'.
            position = named[0]
            log.info("'%s': the column %s is read as the labels.", file, names)
        else:
            log.info(
                f"'{file}' is read without labels. If one of {names} holds them, name that column "
                "'label'."
            )
    return sheet.cells(position)


class _Flags(NamedTuple):
    """A column, read as one of 0 and 1."""

    name: str
    marks: set[int]
    """The lines that have a 1."""
    strays: list[tuple[int, str]]
    """The lines that have neither, with what they have."""


def _as_flags(sheet: Sheet, position: int) -> _Flags:
    flags = _Flags(sheet.header[position], set(), [])
    for (line, _), text in zip(sheet.body, sheet.cells(position), strict=True):
        flag = _flag(text.lower())
        if flag is None:
            flags.strays.append((line, text))
        elif flag:
            flags.marks.add(line)
    return flags


def _flag(text: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(text))
    except ValueError:
        return _FLAGS.get(text)


def _one_hot_labels(sheet: Sheet, named: list[int], label_at: int | None) -> list[str] | None:
    """Each row's class, where the table has a column of 0 and 1 for each; else None."""
    if label_at is not None and _as_flags(sheet, label_at).strays:
        return None
    columns = [_as_flags(sheet, position) for position in named]
    classes = [column for column in columns if not column.strays]
    marked = {line: [c.name for c in classes if line in c.marks] for line, _ in sheet.body}
    if label_at is None:
        _refuse_stray_cell(sheet, columns)
        is_one_hot = len(classes) > 1 and any(marked.values())
    else:
        # A class can be named as a label column is: 'Y' among the letters.
        has_one_each = all(len(names) == 1 for names in marked.values())
        is_one_hot = len(classes) > 2 and has_one_each and all(sheet.cells(label_at))
    if not is_one_hot:
        return None
    for line, names in marked.items():
        if len(names) > 1:
            raise DataError(
                f"'{sheet.file}' has columns of 0 and 1, but line {line} marks {quoted(names)}, "
                "and an image has one class. If these are classes, mark one in each row, or none. "
                "If they are not, remove the columns."
            )
    used = [column.name for column in classes if column.marks]
    log.info("'%s': the columns %s are the classes.", sheet.file, quoted(used))
    return [
        column[0] if column and not means_unlabelled(column[0]) else ""
        for column in marked.values()
    ]


def _refuse_stray_cell(sheet: Sheet, columns: list[_Flags]) -> None:
    """One slip, or a row of totals, would take a whole class's column for no class."""
    classes = [column for column in columns if not column.strays]
    most_strays = (len(sheet.body) + 17) // 20  # none in under three rows, where any would fit
    for column in columns:
        # A column of counts also marks rows that have their class already.
        is_apart = column.marks and all(column.marks.isdisjoint(other.marks) for other in classes)
        if is_apart and 0 < len(column.strays) <= most_strays:
            classes.append(column)
    spoilt = [column for column in classes if column.strays]
    if spoilt and len(classes) > 1:
        line, text = spoilt[0].strays[0]
        raise DataError(
            f"'{sheet.file}', line {line} has {quoted([text])} under {quoted([spoilt[0].name])}, "
            "which looks like a class's column of 0 and 1. Correct the cell, or remove a row of "
            "totals. If that is no class, remove the column."
        )


def words_for_no_label(file: Path, entries: list[Entry]) -> dict[str, str | None]:
    """Labels such as -1 and NA, unless the others or a folder show them to be a class.

    One that may well be a class comes with a message that says so.
    """
    counts = Counter(label for _, label in entries if label)
    marks = {word for word in counts if word in _NO_LABEL or means_unlabelled(word)}
    rest = counts.keys() - marks - {"-1"}
    is_signed = rest == {"1"} or any(name[0] in "+-" and is_number(name) for name in rest)
    if "-1" in counts and not is_signed:
        marks.add("-1")
    in_folders = {
        given for path, given in entries if given in marks and given in PurePosixPath(path).parts
    }
    marks = {word for word in marks if word not in in_folders or means_unlabelled(word)}
    if marks:
        rows = counted(sum(counts[word] for word in marks), "row")
        log.info(
            f"'{file}': {quoted(sorted(marks))} is read as no label, in {rows}, unless the source "
            "or the model has that class."
        )
    grades = (
        f"'{file}' has the labels -1, 0 and 1, where -1 could be a class or stand for no label. "
        "If it is no label, empty those cells. If it is a class, write each 1 as +1."
    )
    return {word: grades if word == "-1" and rest == {"0", "1"} else None for word in sorted(marks)}
