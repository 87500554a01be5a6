"""Reading a large table from a NumPy file by row, so that it is never in memory whole."""

import math
import os
import struct
import weakref
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ida.data import rows
from ida.errors import DataError
from ida.files import scratch_folder

_ZIP_HEADER = struct.Struct("<26xHH")


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_by_column: bool
    dtype: np.dtype[Any]


class TableOnDisk:
    """It is not mapped into memory, where every page that was read would stay resident."""

    def __init__(self, file: Path, start: int, header: _Header) -> None:
        self.shape = header.shape
        self.ndim = 2
        self._dtype = header.dtype
        self._file = file
        self._start = start
        self._descriptor = os.open(file, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._version = self._version_now()
        if self._version[0] < start + math.prod(self.shape) * self._dtype.itemsize:
            raise ValueError("it is cut off")

    def read(self, positions: rows.Positions) -> NDArray[Any]:
        values = np.empty((len(positions), self.shape[1]), self._dtype)
        # One call reads each run of consecutive rows.
        ends = [*(np.flatnonzero(np.diff(positions) != 1) + 1).tolist(), len(positions)]
        for first, end in zip([0, *ends], ends, strict=False):
            offset = self._start + int(positions[first]) * values.strides[0]
            os.preadv(self._descriptor, [values[first:end].view(np.uint8).data], offset)
        if self._version_now() != self._version:
            raise DataError(f"'{self._file}' has changed since this run began. Run it again.")
        return values

    def _version_now(self) -> tuple[int, int]:
        stat = os.fstat(self._descriptor)
        return stat.st_size, stat.st_mtime_ns


def computed(table: rows.Rows, function: Callable[[Any], Any]) -> rows.Rows:
    """As `transformed`, for a costly function. A few rows are computed when they are asked for.
    The first pass over all of them leaves them in a temporary file."""
    if not isinstance(table, rows.LazyRows):
        return function(table)
    order = rows.file_order(table)
    stored: TableOnDisk | None = None

    def read(positions: rows.Positions) -> Any:
        nonlocal stored
        is_a_pass = len(positions) > 1 and (positions == np.arange(len(positions))).all()
        if stored is None and is_a_pass:
            stored = _written(function(chunk) for _, chunk in table.chunks())
        return stored.read(positions) if stored else function(table[order[positions]])

    return rows.LazyRows(read, np.argsort(order), function(table[:1])[:0])


def _written(chunks: Iterable[Any]) -> TableOnDisk:
    file = scratch_folder() / os.urandom(8).hex()
    count = width = 0
    with file.open("wb") as stream:
        for chunk in chunks:
            stream.write(chunk.float().contiguous().numpy().data)
            count += len(chunk)
            width = chunk.shape[1]
    stored = TableOnDisk(file, 0, _Header((count, width), False, np.dtype(np.float32)))
    file.unlink()  # it stays readable for as long as it is open
    return stored


def table_in_file(file: Path) -> TableOnDisk | None:
    """None unless it is a `.npy` file of a large table."""
    with file.open("rb") as stream:
        header = _large_header(stream)
        return header and TableOnDisk(file, stream.tell(), header)


def table_in_archive(file: Path, archive: zipfile.ZipFile, key: str) -> TableOnDisk | None:
    """As `table_in_file`, for an array of a `.npz` file. A compressed one is unpacked first."""
    if f"{key}.npy" not in archive.namelist():
        return None
    member = archive.getinfo(f"{key}.npy")
    with archive.open(member) as stream:
        header = _large_header(stream)
        header_size = stream.tell()
    if header is None:
        return None
    if member.compress_type != zipfile.ZIP_STORED:
        unpacked = Path(archive.extract(member, scratch_folder() / os.urandom(8).hex()))
        table = TableOnDisk(unpacked, header_size, header)
        unpacked.unlink()  # it stays readable for as long as it is open
        return table
    with file.open("rb") as stream:
        stream.seek(member.header_offset)
        name_size, extra_size = _ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))
        return TableOnDisk(file, stream.tell() + name_size + extra_size + header_size, header)


def _large_header(stream: IO[bytes]) -> _Header | None:
    if stream.read(8) != npy.magic(1, 0):
        return None
    header = _Header(*npy.read_array_header_1_0(stream))
    is_table = len(header.shape) == 2 and header.shape[1] > 1 and header.dtype.kind in "biuf"
    is_large = 4 * math.prod(header.shape) > rows.MOST_BYTES_HELD
    return header if is_table and is_large and not header.is_by_column else None
