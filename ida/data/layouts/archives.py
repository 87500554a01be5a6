"""Unpacking zip and tar files: inside one folder, and within limits."""

import gzip
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock

from ida import storage
from ida.console import log
from ida.data.domain import Domain
from ida.data.folders import MOST_LEVELS, visible
from ida.data.layouts import Layout, ReadOptions, paths_at, required_layout
from ida.data.wording import counted, quoted
from ida.errors import DataError
from ida.files import atomic, cached_digest
from ida.workspace import Workspace

_NAME = re.compile(r"(.+)\.(?:zip|tar|tgz|tbz2|txz|tar\.(?:gz|bz2|xz))", re.IGNORECASE)
_MOST_BYTES = 8 * 2**30
_MOST_MEMBERS = 1_000_000
_MOST_GROWTH = 100
_ALWAYS_ALLOWED_BYTES = 256 * 2**20
_MOST_HEADER_BYTES = 2**20
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, ValueError, NotImplementedError, RecursionError),
)


def archive_stem(file: Path) -> str | None:
    """The name without `.zip` or `.tar.gz`, or None where it is no archive's."""
    match = _NAME.fullmatch(file.name)
    return match[1] if match else None


def unpacked(archive: Path, workspace: Workspace) -> Path:
    """The folder with an archive's content. It is kept, as predictions name its files."""
    archive = storage.local_copy(archive)
    folder = workspace.unpacked / cached_digest(archive)[:16]
    if not folder.is_dir():
        with FileLock(workspace.unpacked / ".lock"):
            if not folder.is_dir():
                _unpack_whole(archive, folder)
    # Packing a folder puts its own name on top, which is no class.
    top = visible(folder)
    return Path(top[0]) if len(top) == 1 and top[0].is_dir() else folder


def _unpack_whole(archive: Path, folder: Path) -> None:
    log.info("Unpacking '%s' into '%s'.", archive, folder)
    try:
        with atomic(folder) as draft:
            draft.mkdir()
            left_out = unpack(archive, draft)
    except DataError as error:
        raise DataError(
            f"Cannot read '{archive}': {error}. Get a sound copy or, if you trust this one, "
            "unpack it yourself and name the folder."
        ) from error
    if left_out:
        log.warning(
            f"Links and devices are not unpacked: '{archive}' is read without "
            f"{counted(len(left_out), 'member')} ({quoted(left_out, 3)})."
        )


def unpack(archive: Path, folder: Path) -> list[str]:
    """Write the files under `folder`. Links and devices are never made, only returned."""
    try:
        with archive.open("rb") as stream:
            start = stream.read(512)
        is_zip = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
        return _unzip(archive, folder) if is_zip else _untar(archive, folder)
    except DataError:
        raise
    except _DAMAGE as error:
        kind = "a web page" if start.lstrip().startswith(b"<") else "damaged"
        raise DataError(f"it is {kind}, not a whole zip or tar archive") from error
    except OSError as error:
        raise DataError(f"it cannot be unpacked into '{folder}': {error}") from error


def require_modest_growth(file: Path, size: int) -> None:
    """Images and features compress a few times at most; a run of zeros, a thousand times."""
    if size > max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH * file.stat().st_size):
        raise DataError(
            f"it unpacks to {size >> 20:,} MiB or more, past the limit of {_MOST_GROWTH} times "
            "its own size"
        )


def unpacked_size(zipped: zipfile.ZipFile) -> int:
    """What the members say that they hold. Python reads no more, for these two methods alone."""
    for entry in zipped.infolist():
        if entry.flag_bits & 0x1:
            raise DataError("it is protected by a password")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DataError("it is compressed by another method than Deflate")
    return sum(entry.file_size for entry in zipped.infolist())


def _require_within_limits(archive: Path, size: int, members: int) -> None:
    if size > _MOST_BYTES:
        raise DataError(f"it unpacks to more than {_MOST_BYTES >> 30} GiB")
    if members > _MOST_MEMBERS:
        raise DataError(f"it has more than {_MOST_MEMBERS:,} members")
    require_modest_growth(archive, size)


def _safe(name: str) -> str:
    # Read as a Windows path, both kinds of slash and drive letters are seen.
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts or "\0" in name:
        raise DataError(f"it holds the unsafe name {quoted([name])}")
    if len(path.parts) > MOST_LEVELS + 1:
        raise DataError(f"it nests folders more than {MOST_LEVELS} deep")
    return name.replace("\\", "/")


def _unzip(archive: Path, folder: Path) -> list[str]:
    with zipfile.ZipFile(archive) as zipped:
        entries = zipped.infolist()
        _require_within_limits(archive, unpacked_size(zipped), len(entries))
        for entry in entries:
            # macOS writes UTF-8 without saying so. The name's own bytes are kept, as in a tar.
            raw = entry.orig_filename.encode("utf-8" if entry.flag_bits & 0x800 else "cp437")
            entry.filename = _safe(raw.decode(errors="surrogateescape"))
        zipped.extractall(folder, [e for e in entries if not stat.S_ISLNK(e.external_attr >> 16)])
    return [entry.filename for entry in entries if stat.S_ISLNK(entry.external_attr >> 16)]


class _BoundedHeader(tarfile.TarInfo):
    """A long name or an extended header is read into memory before its member is seen."""

    def _proc_member(self, tarred: tarfile.TarFile) -> Any:
        is_header = self.type in (b"L", b"K", b"x", b"X", b"g")
        if self.size < 0 or (is_header and self.size > _MOST_HEADER_BYTES):
            raise tarfile.ReadError("a header of an impossible size")
        return super()._proc_member(tarred)  # type: ignore[misc]


def _untar(archive: Path, folder: Path) -> list[str]:
    left_out = []
    size = 0
    with tarfile.open(archive, tarinfo=_BoundedHeader) as tarred:
        for count, member in enumerate(tarred, start=1):
            size += member.offset_data - member.offset + max(member.size, 0)
            _require_within_limits(archive, size, count)
            member.name = _safe(member.name)
            if member.isfile() or member.isdir():
                tarred.extract(member, folder, set_attrs=False, filter="data")
            else:
                left_out.append(member.name)
        # tarfile takes a cut or damaged header for the end. Reading on also checks the checksum.
        stream: Any = tarred.fileobj
        is_cut = stream.tell() - tarred.offset < tarfile.BLOCKSIZE
        if is_cut or any(stream.read(_MOST_HEADER_BYTES)[: tarfile.BLOCKSIZE]):
            raise tarfile.ReadError("no mark of the end")
    return left_out


def _read(archive: Path, how: ReadOptions) -> Domain:
    folder = unpacked(archive, how.workspace or Workspace())
    return required_layout(folder).read(folder, how)


def _paths(archive: Path, how: ReadOptions) -> Iterator[str]:
    return paths_at(unpacked(archive, how.workspace or Workspace()), how)


LAYOUT = Layout(
    "an archive (.zip, .tar.gz)",
    holds=lambda place: archive_stem(place) is not None and not place.is_dir(),
    read=_read,
    paths=_paths,
    is_general=True,
)
