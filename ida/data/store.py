"""Arrays by key, in a Lance data set: what is remembered of each file, image and embedding.

Rows are only ever appended, so any number of processes may fill a store and read it, and a killed
one loses only its last seconds. Only the keys are held in memory.
"""

import json
import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from ida.console import log
from ida.errors import DataError
from ida.files import digest_of, is_writable, scratch_folder
from ida.workspace import Workspace

Keys = NDArray[np.bytes_]
Columns = dict[str, NDArray[Any]]
Add = Callable[[str, Columns], None]
"""Takes a key, and its value in each column."""

_KEY = np.dtype("S32")
_SECONDS_BETWEEN_WRITES = 5
_MOST_BYTES_UNWRITTEN = 2**26
_VERSIONS_BETWEEN_CLEANINGS = 32
_FAULTS = (OSError, ValueError, RuntimeError)
"""What Lance raises for a file that is cut off or gone."""


def keys_of(digests: Iterable[str]) -> Keys:
    """The first half of a SHA-256 in hexadecimal is plenty to tell all images apart."""
    return np.array(list(digests), _KEY)


def among(keys: Keys, others: Keys) -> NDArray[np.bool_]:
    """As `np.isin`, which would sort a million keys to look for a few."""
    return places_in(np.sort(others), keys) >= 0


def places_in(ordered: Keys, keys: Keys) -> NDArray[np.int64]:
    """Each key's first place among the sorted ones, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    places = np.minimum(ordered.searchsorted(keys), len(ordered) - 1)
    return np.where(ordered[places] == keys, places, -1)


def store_at(folder: Path) -> "Store":
    """Where the folder may not be written, new rows last until the program ends."""
    folder = folder.absolute()
    if is_writable(folder):
        return _shared_store(folder)
    stand_in = scratch_folder() / digest_of(str(folder))
    if not stand_in.exists():
        for file in folder.glob("*/*"):
            link = stand_in / file.relative_to(folder)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
    return _shared_store(stand_in)


def checks_store(name: str, workspace: Workspace | None) -> "Store":
    """Without a workspace, it lasts until the program ends."""
    return store_at((workspace.checks if workspace else scratch_folder()) / f"{name}.lance")


class Store:
    """Where two processes have added one key, the first row counts, so a value never changes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        self._start_over()

    def _start_over(self) -> None:
        self._dataset: Any = None
        self._manifests: set[tuple[str, int]] = set()
        self._files: list[str] = []
        """Of the fragments that are indexed, in their order."""
        self._row_count = 0
        self._keys = np.empty(0, _KEY)
        """Sorted, each with its row in `_rows`."""
        self._rows = np.empty(0, np.int64)

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        with self._lock:
            self._read_new_keys()
            return self.rows_of(keys) >= 0

    def rows_of(self, keys: Keys) -> NDArray[np.int64]:
        """Where each key lies, or -1. It is quickest to read keys in that order."""
        with self._lock:
            rows = places_in(self._keys, keys)
            rows[rows >= 0] = self._rows[rows[rows >= 0]]
            return rows

    def get(self, keys: Keys, column: str) -> NDArray[Any]:
        """The values of keys that `has` has found."""
        with self._lock:
            dataset = self._dataset
            rows = self.rows_of(keys)
        distinct, repeats = np.unique(rows, return_inverse=True)
        try:
            if dataset is None or (rows < 0).any():
                raise FileNotFoundError
            values = dataset.take(distinct, columns=[column])[column].combine_chunks()
        except _FAULTS as error:
            self.clear()
            raise DataError(
                f"The cache '{self.folder}' was damaged or removed while it was in use. Run the "
                "command again, which makes it anew."
            ) from error
        shape = json.loads(dataset.schema.field(column).metadata[b"shape"])
        return values.flatten().to_numpy().reshape(len(distinct), *shape)[repeats]

    @contextmanager
    def filling(self) -> Iterator[Add]:
        """The rows are written every few seconds, and when the block ends in any way."""
        waiting: dict[str, Columns] = {}
        written = time.monotonic()

        def write() -> None:
            nonlocal written
            rows = waiting.copy()
            waiting.clear()
            self._append(rows)
            written = time.monotonic()

        def add(key: str, columns: Columns) -> None:
            waiting[key] = columns
            size = len(waiting) * sum(value.nbytes + 200 for value in columns.values())
            if size > _MOST_BYTES_UNWRITTEN or time.monotonic() > written + _SECONDS_BETWEEN_WRITES:
                write()

        # `ida clean` leaves the caches alone while such a lock is held.
        sign = self.folder / f".{uuid.uuid4().hex}.lock"
        with FileLock(sign):
            try:
                yield add
            finally:
                sign.unlink(missing_ok=True)
                write()

    def clear(self) -> None:
        with self._lock:
            shutil.rmtree(self.folder, ignore_errors=True)
            self._start_over()

    def _append(self, rows: dict[str, Columns]) -> None:
        if not rows:
            return
        table = _table(rows)
        # Two processes must not both begin the data set.
        with self._lock, FileLock(self.folder / ".commit"):
            mode = "append" if self._open() is not None else "create"
            dataset = _lance().write_dataset(table, str(self.folder), mode=mode)
            if not dataset.version % _VERSIONS_BETWEEN_CLEANINGS:
                # Each version lists all fragments, so their sizes would add up to a square.
                dataset.cleanup_old_versions(timedelta(minutes=1))
            self._read_new_keys()

    def _open(self) -> Any:
        """None where nothing is stored."""
        if not self._manifests_now():
            return None
        try:
            return _lance().dataset(str(self.folder))
        except _FAULTS:
            log.warning("The cache '%s' is damaged, and is made again.", self.folder)
            self.clear()
            return None

    def _manifests_now(self) -> set[tuple[str, int]]:
        """They change with every write, and tell a store from an earlier one in its place."""
        with suppress(FileNotFoundError), os.scandir(self.folder / "_versions") as entries:
            manifests = [entry for entry in entries if entry.name.endswith(".manifest")]
            return {(entry.name, self._written(entry)) for entry in manifests}
        return set()

    @staticmethod
    def _written(manifest: os.DirEntry[str]) -> int:
        with suppress(FileNotFoundError):  # another process is cleaning up
            return manifest.stat().st_mtime_ns
        return 0

    def _read_new_keys(self) -> None:
        if (manifests := self._manifests_now()) == self._manifests:
            return
        dataset = self._open()
        fragments = [] if dataset is None else dataset.get_fragments()
        files = [fragment.metadata.files[0].path for fragment in fragments]
        if files[: len(self._files)] != self._files:
            self._start_over()
        keys = []
        rows = []
        for fragment in fragments[len(self._files) :]:
            fragment_keys = self._keys_in(fragment)
            keys.append(fragment_keys)
            rows.append(self._row_count + np.arange(len(fragment_keys)))
            self._row_count += fragment.physical_rows
        self._dataset = dataset
        self._files = files
        self._manifests = manifests
        if keys:
            new, first = np.unique(np.concatenate(keys), return_index=True)
            places = self._keys.searchsorted(new, side="right")
            self._keys = np.insert(self._keys, places, new)
            self._rows = np.insert(self._rows, places, np.concatenate(rows)[first])

    def _keys_in(self, fragment: Any) -> Keys:
        """None of a damaged fragment, whose rows are then made again."""
        try:
            column = fragment.to_table(columns=["key"])["key"].combine_chunks()
        except _FAULTS:
            log.debug("A part of the cache '%s' is damaged, and is left out.", self.folder)
            return np.empty(0, _KEY)
        return np.frombuffer(column.buffers()[1], _KEY, len(column), column.offset * _KEY.itemsize)


_shared_store = lru_cache(16)(Store)


def _table(rows: dict[str, Columns]) -> Any:
    import pyarrow as pa

    kind = pa.binary(_KEY.itemsize)
    fields = [pa.field("key", kind)]
    arrays = [pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(keys_of(rows).tobytes())])]
    for name, first in next(iter(rows.values())).items():
        values = np.stack([columns[name] for columns in rows.values()])
        arrays.append(pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), first.size))
        fields.append(pa.field(name, arrays[-1].type, metadata={"shape": json.dumps(first.shape)}))
    return pa.table(arrays, schema=pa.schema(fields))


def _lance() -> Any:
    os.environ.setdefault("LANCE_LOG", "error")
    import lance

    return lance
