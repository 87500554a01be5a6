"""What the columns of a list or a table mean, and which cells stand for no label."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ida.console import log
from ida.data.classes import class_key, is_number, means_unlabelled, pair_off
from ida.data.folders import Entry
from ida.data.spreadsheet import Row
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
_FLAGS = {"1": True, "true": True, "0": False, "false": False, "": False}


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


def label_column(header: Sequence[str]) -> int | None:
    """Beside `x`, `y` is a coordinate."""
    has_points = column(header, ["x"]) is not None
    return column(header, [name for name in LABEL_COLUMNS if name != "y" or not has_points])


def label_cells(file: Path, header: list[str], body: list[Row], path_column: int) -> list[str]:
    others = [name if i != path_column else "" for i, name in enumerate(header)]
    position, named = label_column(others), [i for i, name in enumerate(others) if name]
    if position is not None and header.count(header[position]) > 1:
        raise DataError(f"'{file}' has two columns named '{header[position]}'. Rename one.")
    if labels := _one_hot_labels(file, header, body, named, position):
        return labels
    if position is not None and class_key(header[position]) != "label":
        rival = label_column([name if i != position else "" for i, name in enumerate(others)])
        pairs = ((cell(cells, position), cell(cells, rival)) for _, cells in body)
        if rival is not None and not pair_off(pairs):
            raise DataError(
                f"The classes of '{file}' could be in the column '{header[position]}' or in "
                f"'{header[rival]}'. Name the right one 'label'."
            )
    if position is None and named:
        names = quoted([header[i] for i in named])
        if len(named) == 1 and column([header[path_column]], ID_COLUMNS) is not None:
            # As in a table of two columns without a header: competitions write 'id,breed'.
            position = named[0]
            log.info("'%s': the column %s is read as the labels.", file, names)
        else:
            log.info(
                "'%s' is read without labels. If one of %s holds them, name that column 'label'.",
                *(file, names),
            )
    return [cell(cells, position) for _, cells in body]


def _one_hot_labels(
    file: Path, header: list[str], body: list[Row], named: list[int], label_column: int | None
) -> list[str] | None:
    """Each row's class, where the table has a column of 0 and 1 for each; else None."""

    def is_flag(position: int) -> bool:
        return all(_flag(cells, position) is not None for _, cells in body)

    if label_column is not None and not is_flag(label_column):
        return None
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
            raise DataError(
                f"'{file}' has columns of 0 and 1, but line {number} marks "
                f"{quoted([header[i] for i in own])}, and an image has one class. If these are "
                "classes, mark one in each row, or none. If they are not, remove the columns."
            )
    log.info("'%s': the columns %s are the classes.", file, quoted([header[i] for i in used]))
    names = {i: header[i] for i in used if not means_unlabelled(header[i])}
    return [names.get(own[0], "") if own else "" for own in marked]


def _refuse_stray_cell(
    file: Path, header: list[str], body: list[Row], named: list[int], flags: list[int]
) -> None:
    """One slip, or a row of totals, would take a whole class's column for no class."""

    def marks(position: int) -> set[int]:
        return {number for number, cells in body if _flag(cells, position)}

    marked, spoilt = {number for i in flags for number in marks(i)}, []
    most_strays = (len(body) + 17) // 20  # none in under three rows, where any column would fit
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


def words_for_no_label(file: Path, entries: list[Entry]) -> dict[str, str | None]:
    """Labels such as -1 and NA, unless the others or a folder show them to be a class.

    One that may well be a class comes with a message that says so.
    """
    counts = Counter(label for _, label in entries if label)
    marks = {word for word in counts if word in _NO_LABEL or means_unlabelled(word)}
    rest = counts.keys() - marks - {"-1"}
    is_signed = rest == {"1"} or any(name[0] in "+-" and is_number(name) for name in rest)
    marks |= set() if is_signed else counts.keys() & {"-1"}
    in_folders = {own for path, own in entries if own in marks and own in PurePosixPath(path).parts}
    marks = {word for word in marks if word not in in_folders or means_unlabelled(word)}
    if marks:
        log.info(
            "'%s': %s is read as no label, in %s, unless the source or the model has that class.",
            *(file, quoted(sorted(marks)), counted(sum(counts[word] for word in marks), "row")),
        )
    grades = (
        f"'{file}' has the labels -1, 0 and 1, where -1 could be a class or stand for no label. "
        "If it is no label, empty those cells. If it is a class, write each 1 as +1."
    )
    return {word: grades if word == "-1" and rest == {"0", "1"} else None for word in sorted(marks)}
