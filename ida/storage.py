"""Files wherever they lie: on a disk, or in a bucket at an `s3://`, `gs://` or `az://` address.

The drivers find their credentials in the usual places, so none passes through this program. Their
messages may quote one, and so are never repeated.
"""

import errno
import inspect
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from stat import S_ISREG
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec, TypeVar

from ida.errors import IdaError, SettingsError
from ida.files import atomic, digest_of, scratch_folder

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Location = str | os.PathLike[str]
Objects = Mapping[str, str]
"""The version of each object, by its address."""

_SCHEMES = ("s3:/", "gs:/", "az:/")
_CREDENTIAL = re.compile(
    r"^\w+:/+[^/@]*:[^@]*@|[?&](?:sig|signature|awsaccesskeyid|x-(?:amz|goog)-[\w-]+)=", re.I
)
_SECONDS_BEFORE_RETRIES = (2, 10, 30)
"""The drivers retry a failed request at once. These waits bridge a short outage."""
_WORTH_A_LISTING = 20
_SETTLING_NANOSECONDS = 2 * 10**9

_listings: ContextVar[dict[str, Objects] | None] = ContextVar("listings", default=None)


class StorageError(IdaError):
    """A bucket cannot be reached. That says nothing about its images, so none is skipped for it."""


def is_remote(path: Location) -> bool:
    return os.fspath(path).startswith(_SCHEMES)


def address(path: Location) -> str:
    """The path as text. A `Path` drops one of an address's two slashes, which this puts back."""
    text = os.fspath(path)
    if not is_remote(text):
        return text
    if _CREDENTIAL.search(text):
        raise SettingsError(
            f"An address that starts with {text[:3]}// holds a credential. Leave it out, and give "
            "it to the driver through its environment variables or its configuration file."
        )
    return f"{text[:3]}//{text[3:].strip('/')}"


def absolute(path: Location) -> str:
    return address(path) if is_remote(path) else os.path.abspath(path)


def is_file(path: Location) -> bool:
    return version_of(path) is not None if is_remote(path) else os.path.isfile(path)


def is_folder(path: Location) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    name = address(path)
    if (listed := _listing_with(f"{name}/")) is not None:
        return name not in listed and any(other.startswith(f"{name}/") for other in listed)
    return _details(name).get("type") in ("directory", "bucket")


def is_same(one: Location, other: Location) -> bool:
    if is_remote(one) or is_remote(other):
        return address(one) == address(other)
    return os.path.samefile(one, other)


def exists(path: Location) -> bool:
    return bool(_details(address(path))) if is_remote(path) else os.path.exists(path)


def read_bytes(path: Location, most: int | None = None) -> bytes:
    if not is_remote(path):
        with open(path, "rb") as file:
            return file.read(most)
    for seconds in _SECONDS_BEFORE_RETRIES:
        with suppress(_Unreachable):
            return _download(address(path), most)
        time.sleep(seconds)
    return _download(address(path), most)


def _download(name: str, most: int | None) -> bytes:
    # A bucket refuses to give a part of an empty object.
    if most is not None and (version_of(name) or "").startswith("0 "):
        return b""
    with _bucket(name) as bucket:
        return bytes(bucket.cat_file(name, end=most))


def local_copy(path: Location) -> Path:
    """A file for a reader that needs a disk. A download is removed when the program ends."""
    if not is_remote(path):
        return Path(path)
    copy = scratch_folder() / digest_of([address(path), version_of(path)]) / Path(path).name
    if not copy.exists():
        with atomic(copy) as draft, _bucket(path) as bucket:
            bucket.get_file(address(path), str(draft))
    return copy


def local_folder(path: Location) -> Path:
    """As `local_copy`, for a folder and all that it holds."""
    if not is_remote(path):
        return Path(path)
    start = address(path)
    objects = objects_under(path)
    copy = scratch_folder() / digest_of([start, objects]) / Path(path).name
    for name in objects:
        file = copy / name.removeprefix(f"{start}/")
        is_inside = file.resolve().is_relative_to(copy.resolve())
        if is_inside and not name.endswith("/") and not file.exists():
            with atomic(file) as draft, _bucket(path) as bucket:
                bucket.get_file(name, str(draft))
    return copy


@contextmanager
def staged(out: Location) -> Iterator[Path]:
    """Where to write a file or a folder that belongs at `out`. For a bucket that is a temporary
    place, which starts with the file that is there, so the usual checks guard it."""
    if not is_remote(out):
        yield Path(out)
        return
    with TemporaryDirectory() as scratch:
        draft = Path(scratch, Path(out).name)
        start = address(out)
        with _bucket(out) as bucket:
            if not bucket.exists(start[5:].partition("/")[0]):
                raise StorageError(f"The bucket of '{start}' does not exist. Check the address.")
            if is_file(out):
                bucket.get_file(start, str(draft))
        try:
            yield draft
        except IdaError as error:
            error.args = tuple(str(text).replace(str(draft), start) for text in error.args)
            raise
        for file in sorted(filter(Path.is_file, [draft, *draft.rglob("*")])):
            with _bucket(out) as bucket:
                bucket.put_file(str(file), start + str(file).removeprefix(str(draft)))


def with_staged_out(action: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets the action's argument `out` be an address in a bucket."""
    signature = inspect.signature(action)

    @wraps(action)
    def staging(*values: Arguments.args, **named: Arguments.kwargs) -> Result:
        call = signature.bind(*values, **named)
        if (out := call.arguments.get("out")) is None or not is_remote(out):
            return action(*values, **named)
        with staged(out) as draft:
            call.arguments["out"] = draft
            return action(*call.args, **call.kwargs)

    return staging


@contextmanager
def listing_once() -> Iterator[None]:
    """Within it, a folder of a bucket is listed once, and the listing answers for its files."""
    outer = _listings.get()
    token = _listings.set({} if outer is None else outer)
    try:
        yield
    finally:
        _listings.reset(token)


def objects_under(folder: Location) -> Objects:
    """At any depth. The driver asks for them a page at a time."""
    start = address(folder)
    if (listed := _listed_under(start)) is not None:
        return listed
    with _bucket(start) as bucket:
        listing = bucket.find(start, detail=True)
    objects = {start[:5] + name: _version(details) for name, details in listing.items()}
    objects.pop(start, None)
    if (listings := _listings.get()) is not None:
        listings[start] = objects
    return objects


def version_of(path: Location) -> str | None:
    """Text that changes whenever the file does. None where there is no file, and empty for one
    that was written so lately that a second write could get the same time."""
    if is_remote(path):
        name = address(path)
        if (listed := _listing_with(name)) is not None:
            return listed.get(name)
        details = _details(name)
        return _version(details) if details.get("type") == "file" else None
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return None
    if not S_ISREG(stat.st_mode):
        return None
    if time.time_ns() - stat.st_ctime_ns < _SETTLING_NANOSECONDS:
        return ""
    # Copying tools restore a file's size and modification time, but not the other two.
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ino} {stat.st_ctime_ns}"


def versions_of(paths: Sequence[str]) -> Iterator[str | None]:
    """As `version_of`, with one listing for each folder of a bucket that holds many of them."""
    folders = Counter(path.rpartition("/")[0] for path in paths if is_remote(path))
    with listing_once():
        for folder in sorted(name for name, count in folders.items() if count >= _WORTH_A_LISTING):
            if _listing_with(f"{folder}/") is None:
                objects_under(folder)
        yield from map(version_of, paths)


def _listing_with(name: str) -> Objects | None:
    listings = _listings.get() or {}
    while listings and "/" in name:
        name = name.rpartition("/")[0]
        if name in listings:
            return listings[name]
    return None


def _listed_under(folder: str) -> Objects | None:
    if (listed := _listing_with(f"{folder}/")) is None:
        return None
    return {name: version for name, version in listed.items() if name.startswith(f"{folder}/")}


def _details(name: str) -> dict[str, Any]:
    with suppress(FileNotFoundError), _bucket(name) as bucket:
        return dict(bucket.info(name))
    return {}


def _version(details: Mapping[str, Any]) -> str:
    tag = str(details.get("ETag") or details.get("etag") or "").strip('"')
    return tag and f"{details['size']} {tag}"


class _Unreachable(StorageError):
    """The fault may pass."""


@contextmanager
def _bucket(path: Location) -> Iterator[Any]:
    """Its file system, with every fault but a missing file put into our own words."""
    name = address(path)
    try:
        yield _file_system(name[:2])
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such file or directory", name) from None
    except ImportError:
        raise StorageError(
            f"'{name}' needs a driver. Install it: "
            f"pip install 'image-domain-adaptation[{name[:2]}]'"
        ) from None
    except IdaError:
        raise
    # Each driver has errors of its own.
    except Exception as error:
        kind = type(error).__name__
        if isinstance(error, PermissionError) or re.search("Credential|Authentication", kind):
            raise StorageError(
                f"Access to '{name}' is denied. Check the credentials in the environment, and "
                "what they allow."
            ) from None
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        raise _Unreachable(
            f"'{name}' cannot be reached ({kind}). Check the address and the network, and run the "
            "command again: what was read so far is kept."
        ) from None


@cache
def _file_system(scheme: str) -> Any:
    import fsspec

    # A listing that the driver kept would hide the images that arrive while the app runs.
    options: dict[str, Any] = {"use_listings_cache": False}
    if scheme == "s3":
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        # With more than one request for each file, it would first ask for the file's size.
        options |= {
            "config_kwargs": {"max_pool_connections": 64} | configured,
            "max_concurrency": 1,
        }
    return fsspec.filesystem(scheme, **options)
