"""Domains of feature vectors: from arrays, and from NumPy and MATLAB files."""

import hashlib
import math
import re
import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ida import storage
from ida.data.classes import class_name
from ida.data.domain import Domain, Sample, as_vectors, pool
from ida.data.layouts.archives import require_modest_growth, unpacked_size
from ida.data.npy import TableOnDisk, table_in_archive, table_in_file
from ida.data.rows import LazyRows, Positions, Rows, as_rows, mapped_columns, taken
from ida.data.wording import counted, quoted
from ida.errors import DataError

FEATURE_SUFFIXES = (".npz", ".npy", ".mat")

_FEATURE_ROW = re.compile(r"(?i)(.+\.(?:npz|npy|mat))#([0-9]{1,12})")
_FEATURE_KEYS = ("features", "feas", "fts", "fea", "x", "embeddings", "data")
_LABEL_KEYS = ("labels", "label", "y", "gnd", "targets", "target")
_MOST_SPARSE_VALUES = 2**29
_MATLAB_COMPRESSED = 15


def from_arrays(name: str, vectors: ArrayLike, labels: ArrayLike | None = None) -> Domain:
    """A domain with a sample `NAME#ROW` for each row. A label of None or NaN is no label."""
    return _domain(name, as_rows(_table(name, vectors)), labels)


def _domain(
    name: str, table: Rows, labels: ArrayLike | None, rows: Sequence[int] | None = None
) -> Domain:
    """Of all rows, or of the given ones."""
    names = [None] * len(table) if labels is None else _class_names(name, labels, len(table))
    if rows is None:
        rows = range(len(table))
    elif max(rows) >= len(table):
        raise _NoSuchRow(max(rows), len(table))
    else:
        table = taken(table, rows)
    digests, are_finite = mapped_columns(table, _digests)
    if len(broken := np.flatnonzero(~are_finite.numpy())):
        raise DataError(
            f"'{name}' has NaN, infinite or too large values in {counted(len(broken), 'row')}, "
            f"first in row {rows[broken[0]]} (counted from 0). Remove those rows or fill the "
            "values in."
        )
    samples = (
        Sample(f"{name}#{row}", digest.tobytes().hex(), names[row])
        for row, digest in zip(rows, digests.numpy(), strict=True)
    )
    return Domain(name, tuple(samples), as_vectors(table))


class _NoSuchRow(Exception):
    """Its arguments are the row, and the count of rows."""


def _digests(table: Any) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Each row's SHA-256, and whether all its values are finite."""
    values = table.numpy()
    digests = bytearray().join(hashlib.sha256(row).digest() for row in values)
    return np.frombuffer(digests, np.uint8).reshape(-1, 32), np.isfinite(values).all(1)


def read_features(file: Path, rows: Sequence[int] | None = None) -> Domain:
    name = storage.address(file)
    arrays = _load(storage.local_copy(file))
    label_key = _first_key(arrays, _LABEL_KEYS)
    tables = [k for k, v in arrays.items() if k != label_key and v.ndim == 2 and v.shape[1] > 1]
    key = _first_key(arrays, _FEATURE_KEYS) or (tables[0] if len(tables) == 1 else None)
    if key is None:
        raise DataError(
            f"Cannot tell which array of '{file}' holds the features: it has "
            f"{quoted(list(arrays)) or 'none'}. Name them 'features' and, if any, 'labels'."
        )
    return _domain(
        name, _rows_of(name, arrays[key]), arrays[label_key] if label_key else None, rows
    )


def _rows_of(name: str, array: Any) -> Rows:
    if not isinstance(array, TableOnDisk):
        return as_rows(_table(name, array))

    def read(positions: Positions) -> NDArray[np.float32]:
        return _table(name, array.read(positions))

    return LazyRows.of(read, np.arange(array.shape[0]))


def feature_rows(
    name: str, entries: Sequence[tuple[str, str | None]], bases: Sequence[Path]
) -> Domain | None:
    """The domain that entries such as `FILE.npz#12` name; None unless all are of that form."""
    matches = [_FEATURE_ROW.fullmatch(path) for path, _ in entries]
    rows = [(match[1], int(match[2])) for match in matches if match]
    if not rows or len(rows) < len(entries):
        return None
    wanted: dict[str, list[int]] = {}
    for position, (file, _) in enumerate(rows):
        wanted.setdefault(file, []).append(position)
    parts = []
    for file, positions in wanted.items():
        place = next((base / file for base in bases if storage.is_file(base / file)), Path(file))
        try:
            parts.append(read_features(place, [rows[position][1] for position in positions]))
        except _NoSuchRow as error:
            row, count = error.args
            raise DataError(
                f"'{name}' names row {row} of '{file}', which has only {count}."
            ) from None
    domain = pool(parts).take(np.argsort(np.concatenate(list(wanted.values()))))
    return replace(domain.with_labels(label for _, label in entries), name=name)


def _first_key(arrays: Mapping[str, object], names: Sequence[str]) -> str | None:
    return next((key for name in names for key in arrays if key.lower() == name), None)


def _load(file: Path) -> dict[str, Any]:
    try:
        if file.suffix.lower() == ".mat":
            from scipy.io import loadmat

            _require_modest_matlab(file)
            return {k: v for k, v in loadmat(file).items() if not k.startswith("__")}
        with file.open("rb") as stream:
            loaded = table_in_file(file) or np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray | TableOnDisk):
                return {"features": loaded}
            require_modest_growth(file, unpacked_size(loaded.zip))
            members = {k: table_in_archive(file, loaded.zip, k) or loaded[k] for k in loaded}
            # NumPy gives a member that is no array as bytes.
            return {k: v for k, v in members.items() if not isinstance(v, bytes)}
    except DataError as error:
        raise DataError(
            f"Cannot read the feature file '{file}': {error}. If it is sound, save it without "
            "compression: numpy.savez, or save(..., '-v6') in MATLAB."
        ) from error
    # Both readers raise many kinds of error on damaged files.
    except Exception as error:
        fix = (
            "Save it in MATLAB with save(..., '-v7')."
            if file.suffix.lower() == ".mat"
            else "Save it with numpy.savez, as arrays of numbers or strings and not of objects."
        )
        cause = str(error).partition(". ")[0].rstrip(".")
        raise DataError(f"Cannot read the feature file '{file}' ({cause}). {fix}") from error


def _require_modest_matlab(file: Path) -> None:
    """Count what the variables unpack to. SciPy lists their shapes, but not those in a cell."""
    size = 0
    with file.open("rb") as stream:
        order = {b"IM": "<", b"MI": ">"}.get(stream.read(128)[126:])
        while order and len(tag := stream.read(8)) == 8:
            kind, length = struct.unpack(f"{order}II", tag)
            end = stream.tell() + length
            unpacker = zlib.decompressobj()
            while kind == _MATLAB_COMPRESSED and (
                block := stream.read(min(2**14, end - stream.tell()))
            ):
                size += len(unpacker.decompress(block))
                require_modest_growth(file, size)
            stream.seek(end)


def _table(name: str, vectors: Any) -> NDArray[np.float32]:
    if hasattr(vectors, "toarray") and math.prod(vectors.shape) > _MOST_SPARSE_VALUES:
        raise DataError(
            f"The sparse features of '{name}' have the shape {vectors.shape}, past the limit of "
            f"{_MOST_SPARSE_VALUES:,} values. Reduce their columns, as TruncatedSVD does."
        )
    try:
        values = np.asarray(vectors.toarray() if hasattr(vectors, "toarray") else vectors)
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        with np.errstate(over="ignore"):
            table = np.require(values, np.float32, ["C", "W"])
    except (TypeError, ValueError) as error:
        raise DataError(
            f"The features of '{name}' are not a table of real numbers ({error}). "
            "Give one row of numbers for each sample."
        ) from error
    if table.ndim != 2 or not table.shape[1]:
        raise DataError(
            f"The features of '{name}' have the shape {table.shape}. "
            "Give a table with one row for each sample and at least one column."
        )
    return table


def _class_names(name: str, labels: ArrayLike, rows: int) -> Sequence[str | None]:
    values = np.asarray(labels)
    if values.size != rows or max(values.shape, default=1) != rows:
        raise DataError(
            f"'{name}' has {counted(rows, 'row')} of features, but labels of the shape "
            f"{values.shape}. Give one label for each row, and one row for each sample."
        )
    # MATLAB wraps each string of a cell array in an array of its own.
    flat = (next(v.flat, None) if isinstance(v, np.ndarray) else v for v in values.flat)
    return [class_name(value) for value in flat]
