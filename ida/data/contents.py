"""A folder as a domain: its images, the tables that label them, and what is passed over."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ida.console import log
from ida.data.classes import class_key, is_number, pair_off
from ida.data.folders import Entry, entries_of, files_under, is_image_name
from ida.data.tables import TABLE_SUFFIXES, listed_entries
from ida.data.wording import counted, quoted
from ida.errors import DataError

# Other tables among images hold boxes, logs or earlier predictions as often as labels.
_LABEL_TABLES = ("metadata", "_classes", "labels")
_NEVER_IMAGES = {
    *TABLE_SUFFIXES,
    *(".txt", ".lst", ".list", ".json", ".xml", ".yaml", ".yml", ".md", ".html", ".log"),
    *(".db", ".ini", ".xmp", ".aae", ".py", ".ipynb", ".xls", ".xlsx", ".parquet"),
    *("readme", "license", "licence"),
}


def read_folder(folder: Path) -> list[Entry]:
    files = list(files_under(folder))
    entries = entries_of(folder, [parts for parts in files if is_image_name(parts[-1])])
    others = [folder.joinpath(*parts) for parts in files if not is_image_name(parts[-1])]
    _note_passed_over(folder, others, is_all=not entries)
    tables = [file for file in others if file.suffix.lower() in TABLE_SUFFIXES]
    used = [file for file in tables if file.stem.lower() in _LABEL_TABLES]
    if entries and (labels := _labels_in(used)):
        return _relabelled(entries, labels, quoted([str(file) for file in used], 3))
    unread = [str(file) for file in tables if file not in used]
    if entries and unread and len({label for _, label in entries} - {None}) < 2:
        log.info(
            "'%s' is read without %s. If a table holds the labels, name it in place of the folder.",
            *(folder, quoted(unread, 3)),
        )
    return entries


def stream_folder(folder: Path) -> Iterator[str]:
    """The images of `read_folder`, without their labels."""
    others, is_empty = [], True
    for parts in files_under(folder):
        if is_image_name(parts[-1]):
            is_empty = False
            yield os.path.join(folder, *parts)
        elif _may_be_image(file := folder.joinpath(*parts)):
            others.append(file)
    _note_passed_over(folder, others, is_empty)
    if is_empty:
        raise DataError(f"'{folder}' is empty: it holds no images. Check the path, or add some.")


def _may_be_image(file: Path) -> bool:
    """Any unknown kind of file may be one: DICOM files often have no extension."""
    return (file.suffix or file.name).lower() not in _NEVER_IMAGES


def _note_passed_over(folder: Path, files: Sequence[Path], is_all: bool) -> None:
    unknown = list(filter(_may_be_image, files))
    if not unknown:
        return
    kinds = Counter(file.suffix.lower() or "without an extension" for file in unknown)
    found = (
        f"{counted(len(unknown), 'file')} in no format that is read "
        f"({', '.join(f'{count:,} {kind}' for kind, count in kinds.most_common(5))}): "
        f"{quoted([str(file.relative_to(folder)) for file in unknown], 3)}. Convert images such "
        "as DICOM and camera raw files to PNG or JPEG, and unpack archives."
    )
    if is_all:
        raise DataError(f"'{folder}' is empty of images, but has {found}")
    log.warning("'%s' is read without %s", folder, found)


def _labels_in(tables: Sequence[Path]) -> dict[str, str]:
    """By absolute path. The folder was named and not the table, so a bad table stops nothing."""
    labels: dict[str, str] = {}
    for table in tables:
        own: dict[str, str] = {}
        try:
            for path, label in listed_entries(table, None):
                if label and own.setdefault(os.path.abspath(path), label) != label:
                    raise DataError(f"'{table}' gives '{path}' more than one label. Keep one.")
        except DataError as error:
            log.warning("The labels of a table among the images are not used. %s", error)
        else:
            labels |= own
    return labels


def _relabelled(entries: list[Entry], labels: Mapping[str, str], tables: str) -> list[Entry]:
    """The table's labels, unless the folders can be the classes that it describes."""
    keys = [os.path.abspath(path) for path, _ in entries]
    if absent := sorted(labels.keys() - set(keys)):
        log.warning(
            "The folder lacks %s of %s: %s.",
            *(counted(len(absent), "image"), tables, quoted(absent, 3)),
        )
    pairs = {(own, labels[k]) for k, (_, own) in zip(keys, entries, strict=True) if k in labels}
    folders = sorted({own for own, _ in pairs if own})
    like_captions = len(set(labels.values())) == len(labels)
    if len(folders) > 1 and (len(folders) == len(pairs) or like_captions):
        agree = (is_number(new) or class_key(own or "") == class_key(new) for own, new in pairs)
        if not (pair_off(pairs) and all(agree)):
            log.warning(
                "The folders (%s) are read as the classes, but %s gives others. To use those, name "
                "the table in place of the folder.",
                *(quoted(folders, 3), tables),
            )
        return entries
    if len(folders) > 1:
        log.warning(
            "The labels are read from %s, and not from the folders (%s). To use those, rename "
            "the table.",
            *(tables, quoted(folders, 3)),
        )
    else:
        log.info("The labels are read from %s.", tables)
    classes = {class_key(label) for label in set(labels.values())}
    named = {label for label in {own for _, own in entries} if class_key(label or "") in classes}
    return [
        (path, labels.get(key, own if own in named else None))
        for key, (path, own) in zip(keys, entries, strict=True)
    ]
