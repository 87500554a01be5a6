"""Atomic writes and digests: a killed process leaves nothing that looks finished."""

import atexit
import hashlib
import itertools
import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from ida.console import log

T = TypeVar("T")

_VALUES_AT_ONCE = 10_000


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or a folder, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield draft
        if draft.is_dir() and path.is_dir():
            # A folder cannot be renamed onto another; the old one steps aside first.
            old = path.rename(draft.with_suffix(".old"))
            draft.rename(path)
            shutil.rmtree(old)
        else:
            draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink(missing_ok=True)


@cache
def scratch_folder() -> Path:
    """It is this process's own, and is removed when that ends."""
    folder = tempfile.mkdtemp(prefix="ida-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def link_file(source: Path | str, target: Path | str) -> None:
    """A copy that takes no room where the disk allows hard links. Only for files that are
    replaced whole and never edited, as `atomic` does."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def link_folder(folder: Path, destination: Path) -> None:
    with atomic(destination) as draft:
        shutil.copytree(folder, draft, copy_function=link_file)


def write_text(path: Path, text: str) -> None:
    """A file name in the text that is not valid UTF-8 is written with escapes."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def remembered_json(path: Path, measure: Callable[[], Any]) -> Any:
    """The JSON value that `measure` gives, computed once, and again only if it is damaged."""
    with suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_bytes())
    value = measure()
    if is_writable(path.parent):
        write_json(path, value)
    return json.loads(json.dumps(value))


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if place.exists())


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, which need not exist yet."""
    nearest = nearest_existing(folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK, effective_ids=True)


def sync_folder(folder: Path) -> None:
    """A new file survives a power cut only once its folder is on disk too."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def digest_of(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def digest_of_list(values: Sequence[object]) -> str:
    """As `digest_of`, without the text of a million values in memory at once."""
    digest = hashlib.sha256(b"[")
    for start in range(0, len(values), _VALUES_AT_ONCE):
        text = json.dumps(values[start : start + _VALUES_AT_ONCE], sort_keys=True)[1:-1]
        digest.update(f", {text}".encode() if start else text.encode())
    digest.update(b"]")
    return digest.hexdigest()


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def note_written(path: Path) -> None:
    """Mark an output as ours, with no file beside it: the microseconds of its modification time
    come from its content, so any edit undoes the mark."""
    moment = (int(time.time()) - 1) * 10**9 + _mark(path)
    with suppress(PermissionError):
        os.utime(path, ns=(moment, moment))


def keep_if_edited(path: Path, *written: str | None) -> None:
    """Before an output is replaced. `written` are digests that are remembered as ours."""
    if not path.is_file() or not path.stat().st_size or cached_digest(path) in written:
        return
    if path.stat().st_mtime_ns % 10**9 != _mark(path):
        log.warning("'%s' may hold your edits, so it is kept as '%s'.", path, set_aside(path))


@contextmanager
def editable(path: Path) -> Iterator[None]:
    """Around the writing of an output that a user may edit."""
    keep_if_edited(path)
    yield
    note_written(path)


def set_aside(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def _mark(path: Path) -> int:
    return int(cached_digest(path), 16) % 10**6 * 1000


def until_changed(read: Callable[[Path | str], T], files: int) -> Callable[[Path | str], T]:
    """`read`, with its answers for the latest `files` files kept until the file changes."""
    of_version = lru_cache(files)(lambda path, _version: read(path))

    def current(path: Path | str) -> T:
        # Copying tools restore a file's size and modification time, but not the other two.
        stat = os.stat(path)
        return of_version(path, (stat.st_size, stat.st_mtime_ns, stat.st_ino, stat.st_ctime_ns))

    return current


cached_digest = until_changed(file_digest, files=50_000)
