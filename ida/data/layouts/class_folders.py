"""A folder as a domain: its images, the folders and tables that label them, and what is left."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ida import storage
from ida.console import log
from ida.data.classes import class_key, is_number, means_unlabelled, pair_off
from ida.data.decoders.dicom import is_dicom
from ida.data.domain import AlternativeLabels, Domain
from ida.data.folders import Parts, files_under, is_image_name, samples_of
from ida.data.layouts import Layout, ReadOptions
from ida.data.layouts.locating import Listing, images_by_id, locate
from ida.data.layouts.splits import class_level
from ida.data.layouts.tables import TABLE_SUFFIXES, Table
from ida.data.wording import counted, name_as_text, quoted
from ida.errors import DataError

# Other tables among images hold boxes, logs or earlier predictions as often as labels.
_LABEL_TABLES = ("metadata", "_classes", "labels")
_NEVER_IMAGES = {
    *(".txt", ".lst", ".list", ".json", ".xml", ".yaml", ".yml", ".md", ".html", ".log"),
    *(".db", ".ini", ".xmp", ".aae", ".py", ".ipynb", ".xls", ".xlsx", ".parquet"),
    *("readme", "license", "licence", "dicomdir"),
}
_MASK = re.compile(r"(.+)[_. -](?:mask|seg|segmentation|gt)(?:_[0-9]+)?\.\w+", re.IGNORECASE)
_UNNAMED = re.compile(r"(?:new|untitled) folder.*", re.IGNORECASE)


def images_in(folder: Path, rest: defaultdict[str, list[Parts]] | None = None) -> Iterator[Parts]:
    """One at a time, as a folder may hold a million. `rest` gains the other files, by kind."""
    rest = defaultdict(list) if rest is None else rest
    by_id = lru_cache(2)(images_by_id)
    is_empty = True
    start = storage.address(folder)
    for parts in files_under(folder):
        path = _joined(start, parts)
        kind = _kind_of(path)
        if kind == "image" and _is_mask(path, by_id):
            kind = "mask"
        if kind == "image":
            is_empty = False
            yield parts
        else:
            rest[kind].append(parts)
    if masks := ["/".join(parts) for parts in rest["mask"]]:
        left_out = counted(len(masks), "mask"), quoted(masks, 3)
        log.warning("'%s' is read without %s beside its images: %s.", folder, *left_out)
    if unknown := ["/".join(parts) for parts in rest["unknown"]]:
        kinds = Counter(Path(name).suffix.lower() or "without an extension" for name in unknown)
        description = (
            f"{counted(len(unknown), 'file')} in no format that is read "
            f"({', '.join(f'{count:,} {kind}' for kind, count in kinds.most_common(5))}): "
            f"{quoted(unknown, 3)}. Convert images such as camera raw files to PNG or JPEG, and "
            "unpack archives."
        )
        if is_empty:
            raise DataError(f"'{folder}' is empty of images, but has {description}")
        log.warning("'%s' is read without %s", folder, description)


def _joined(folder: str, parts: Parts) -> str:
    return f"{folder.rstrip('/')}/{'/'.join(parts)}"


def _kind_of(path: str) -> str:
    if is_image_name(path):
        return "image"
    name = os.path.basename(path).lower()
    suffix = os.path.splitext(name)[1] or name
    if not name:
        return "empty"
    if suffix in TABLE_SUFFIXES:
        return "table"
    if suffix in _NEVER_IMAGES:
        return "text"
    # Scanners name their files by numbers, without an extension.
    with suppress(OSError):
        if storage.is_file(path) and is_dicom(storage.read_bytes(path, 132)):
            return "image"
    return "unknown"


def _is_mask(path: str, by_id: Listing) -> bool:
    """As `1_mask.png` beside `1.jpg`, or `masks/1.png` beside `images/1.jpg`."""
    folder, _, name = path.rpartition("/")
    match = _MASK.fullmatch(name)
    if folder.rpartition("/")[2].lower() == "masks":
        stem = match[1] if match else os.path.splitext(name)[0]
        return stem in by_id(os.path.join(os.path.dirname(folder), "images"))
    return match is not None and match[1] in by_id(folder)


def read_folder(folder: Path) -> Domain:
    """Its empty class folders are the declared classes."""
    rest: defaultdict[str, list[Parts]] = defaultdict(list)
    domain = _by_folders(folder, list(images_in(folder, rest)), rest)
    tables = [folder.joinpath(*parts) for parts in rest["table"] if domain.samples]
    used = [file for file in tables if file.stem.lower() in _LABEL_TABLES]
    labels, alternatives = _labels_in(used)
    if labels:
        return _by_tables(domain, labels, alternatives, quoted([str(file) for file in used], 3))
    unread = [str(file) for file in tables if file not in used]
    if unread and len({sample.label for sample in domain.samples} - {None}) < 2:
        log.info(
            f"'{folder}' is read without {quoted(unread, 3)}. If a table holds the labels, name it "
            "in place of the folder."
        )
    return domain


def _label(parts: Parts, level: int) -> str | None:
    is_labelled = len(parts) > level + 1 and not any(map(means_unlabelled, parts[: level + 1]))
    return name_as_text(parts[level]) if is_labelled else None


def _by_folders(folder: Path, images: list[Parts], rest: Mapping[str, list[Parts]]) -> Domain:
    """Label each image by the first level of folders that is not a wrapper."""
    empty = [parts for parts in rest["empty"] if not any(map(_UNNAMED.fullmatch, parts))]
    level, message = class_level(folder, images)
    if empty and len({_label(parts, level) for parts in images} - {None}) < 2:
        level, message = class_level(folder, images + empty)
    start = storage.address(folder)
    paths = {_joined(start, parts): parts for parts in images}
    alternatives = []
    if message:
        for below in range(level + 1, max(map(len, images + empty))):
            labels = {path: _label(parts, below) for path, parts in paths.items()}
            alternatives.append(
                AlternativeLabels({path: name for path, name in labels.items() if name}, message)
            )
    folders = {name for parts in images for name in parts[:-1][: level + 1]}
    if apart := sorted(filter(means_unlabelled, folders)):
        log.info(
            f"'{folder}': the images in {quoted(apart)} have no label. If that is a class, give it "
            "another name."
        )
    # A folder of other files, such as notes or annotations, is no class.
    filled = {_label(p, level) for p in (*images, *rest["text"], *rest["table"], *rest["unknown"])}
    wrappers = {parts[:level] for parts in images or empty}
    named = {_label(parts, level) for parts in empty if parts[:level] in wrappers} - filled
    samples = samples_of((path, _label(parts, level)) for path, parts in paths.items())
    declared = tuple(sorted(filter(None, named)))
    return Domain(folder.name, samples, declared=declared, alternatives=tuple(alternatives))


def _labels_in(files: Sequence[Path]) -> tuple[dict[str, str], list[AlternativeLabels]]:
    """By absolute path. A table that names no image is about something else, and stops nothing."""
    labels: dict[str, str] = {}
    alternatives = []
    for file in files:
        try:
            table = Table(file)
            paths = locate(table.paths, file, None)
        except DataError as error:
            log.warning("The labels of a table among the images are not used. %s", error)
            continue
        entries, table_alternatives = table.labelled(paths)
        alternatives += table_alternatives
        for path, label in entries:
            if label and labels.setdefault(os.path.abspath(path), label) != label:
                raise DataError(f"'{file}' gives '{path}' more than one label. Keep one.")
    return labels, [alternative for alternative in alternatives if alternative.labels]


def _by_tables(
    by_folders: Domain,
    labels: Mapping[str, str],
    alternatives: list[AlternativeLabels],
    tables: str,
) -> Domain:
    """The tables' labels, unless the folders can be the classes that they describe."""
    by_path = {os.path.abspath(sample.path): sample.label for sample in by_folders.samples}
    if absent := sorted(labels.keys() - by_path.keys()):
        images = counted(len(absent), "image")
        log.warning("The folder lacks %s of %s: %s.", images, tables, quoted(absent, 3))
    pairs = {(by_path[path], label) for path, label in labels.items() if path in by_path}
    folders = sorted({name for name, _ in pairs if name})
    if len(folders) > 1 and len(set(labels.values())) == len(labels) > len(folders):
        return by_folders  # a text of its own for each image is a caption
    if len(folders) > 1 and len(folders) == len(pairs):
        agree = (is_number(new) or class_key(old or "") == class_key(new) for old, new in pairs)
        message = (
            f"The classes could be the folders ({quoted(folders, 3)}), or the others that {tables} "
            "gives. To use the table's, name it in place of the folder; else rename the table."
        )
        alternative = AlternativeLabels(labels, None if pair_off(pairs) and all(agree) else message)
        return replace(by_folders, alternatives=(alternative, *by_folders.alternatives))
    instead = f", and not from the folders ({quoted(folders, 3)})" if len(folders) > 1 else ""
    log.info("The labels are read from %s%s.", tables, instead)
    classes = {class_key(label) for label in set(labels.values())}
    named = {name for name in set(by_path.values()) if class_key(name or "") in classes}
    chosen = (labels.get(path, name if name in named else None) for path, name in by_path.items())
    return replace(by_folders.with_labels(chosen), declared=(), alternatives=tuple(alternatives))


def paths_in(folder: Path, _: ReadOptions) -> Iterator[str]:
    return (_joined(storage.address(folder), parts) for parts in images_in(folder))


LAYOUT = Layout(
    "a folder of images",
    storage.is_folder,
    lambda folder, _: read_folder(folder),
    paths_in,
    is_general=True,
)
