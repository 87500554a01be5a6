"""What a project's files take, and removing those that ida makes again when it needs them."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from ida.workspace import Workspace

# A file is removed only if it has the name that ida gives it, in the place where ida puts it.
_FEATURE_FOLDER = r"v\d+-[0-9a-f]{24}"
_STORE = r"\.commit|data/\w+\.lance|_versions/(\d+\.manifest|\w+\.json)|_transactions/[\w-]+\.txn"
_FEATURES = rf"[0-9a-f]{{24}}\.npy|{_STORE}"
_CHECKS = (
    r"([a-z]+-v\d+|suspects)/(pair-)?[0-9a-f]{32}\.(json|npy|npz)"
    rf"|[a-z]+-v\d+\.lance/({_STORE})"
)
_COLOURED = r"[^/]+-P[\d.]+-seed\d+-[0-9a-f]{8}/(manifest\.csv|contact-sheet\.png)"
_DRAFT = r"(.+/)?\.[^/]+\.[0-9a-f]{8}\.tmp"
_REGISTERED = r"downloads|.+/artifacts/registered[^/]*"
_ABANDONED_SECONDS = 24 * 3600


class Usage(NamedTuple):
    name: str
    size: int
    """In bytes. A file with several hard links counts once, in the first part that has it."""
    freed: int
    """The bytes that were freed, or in a dry run would be."""
    kept: str
    """Why the part stays; empty if it goes."""


class Cleaning(NamedTuple):
    parts: list[Usage]
    freed: int
    in_progress: list[Path]
    """The held locks and the checkpoints, for whose sake nothing was removed."""


class _Part:
    def __init__(self, name: str, places: list[Path], kept: str = "") -> None:
        self.name = name
        self.places = places
        self.kept = kept
        self.stats: dict[Path, os.stat_result] = {}
        for path in [*places, *_named(places, ".+")]:
            with suppress(FileNotFoundError):  # a run renames its files as it goes
                if path.is_file():
                    self.stats[path] = path.stat()


def clean(dry_run: bool = False) -> Cleaning:
    """Measure the project in the current folder, and remove its caches unless `dry_run`.

    Models, runs, backbones, data sets and the registry stay.
    """
    workspace = Workspace()
    parts = _parts(workspace)
    # Asked after the slow listing, so that a run that began meanwhile is seen.
    in_progress = _in_progress(workspace)
    for part in parts:
        if in_progress and not part.kept:
            part.kept = "a run is in progress"
        if not (part.kept or dry_run):
            _remove(part.places)
    usage = list(_usage(parts))
    return Cleaning(usage, sum(part.freed for part in usage), in_progress)


def _parts(workspace: Workspace) -> list[_Part]:
    cache = workspace.features
    features = _feature_folders(workspace)
    # Another project's runs cannot be seen from here.
    homes = workspace.root.resolve(), workspace.runs.parent.resolve()
    is_ours = any(cache.resolve().is_relative_to(home) for home in homes)
    shared = "" if is_ours else f"other projects may be reading '{cache}'"
    stores = [workspace.runs, workspace.backbones, workspace.raw, workspace.checks]
    drafts = _named([*stores, *features] if is_ours else stores, _DRAFT)
    return [
        _Part("feature cache", _named(features, _FEATURES), shared),
        _Part("data checks", _named([workspace.checks], _CHECKS)),
        _Part("coloured tasks", _named([workspace.colored], _COLOURED)),
        _Part("unfinished writes", [draft for draft in drafts if _is_abandoned(draft)]),
        _Part("registry", _named([workspace.mlruns], _REGISTERED), "registered versions"),
        _Part("runs", [workspace.runs], "trained models and checkpoints"),
        _Part("backbones", [workspace.backbones], "the runs' models need them"),
        _Part("MLflow", [workspace.mlruns], "the runs' history"),
        _Part("data sets", [workspace.raw], "a download may be the only copy"),
        _Part("reports", [workspace.root / "reports"], "the studies' results"),
        _Part("DVC cache", [workspace.root / ".dvc" / "cache"], "see `dvc gc`"),
    ]


def _feature_folders(workspace: Workspace) -> list[Path]:
    """IDA_CACHE may name a folder that holds much else."""
    folders = workspace.features.glob("v*")
    return [f for f in folders if re.fullmatch(_FEATURE_FOLDER, f.name) and not f.is_symlink()]


def _named(folders: Iterable[Path], pattern: str) -> list[Path]:
    """By their paths inside the folders. No symbolic link there is listed or followed."""
    matches = []
    for folder in folders:
        for parent, subfolders, files in os.walk(folder):
            paths = (Path(parent, name) for name in subfolders + files)
            matches += [p for p in paths if re.fullmatch(pattern, p.relative_to(folder).as_posix())]
    return [path for path in matches if not path.is_symlink()]


def _is_abandoned(draft: Path) -> bool:
    """What `atomic` was writing when its process was killed. A young draft may be a live one."""
    with suppress(FileNotFoundError):
        return time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS
    return False


def _in_progress(workspace: Workspace) -> list[Path]:
    """A run does not say which features it reads, so any run keeps every cache."""
    locks = [
        *workspace.runs.glob("*/.lock"),
        *workspace.mlruns.glob("receipts/*.lock"),
        *workspace.raw.parent.glob(".raw.lock"),
        *workspace.checks.glob("*.lance/.*.lock"),
        *(lock for folder in _feature_folders(workspace) for lock in folder.rglob("*.lock")),
    ]
    return sorted([*filter(_is_held, locks), *workspace.runs.glob("*/checkpoint.pt")])


def _is_held(lock: Path) -> bool:
    with suppress(Timeout), FileLock(lock, blocking=False):
        return False
    return True


def _remove(places: list[Path]) -> None:
    for place in places:
        if place.suffix == ".tmp":
            shutil.rmtree(place, ignore_errors=True)
        if place.is_file():
            place.unlink(missing_ok=True)
    inner = {place.parent for place in places}
    stores = {folder.parent for folder in inner if folder.name == "_versions"}
    for folder in [*sorted(inner, reverse=True), *stores]:
        with suppress(OSError):  # it holds something else
            folder.rmdir()


def _usage(parts: list[_Part]) -> Iterator[Usage]:
    going = (stat for part in parts if not part.kept for stat in part.stats.values())
    links_going = Counter((stat.st_dev, stat.st_ino) for stat in going)
    counted: set[tuple[int, int]] = set()
    for part in parts:
        size = freed = 0
        for stat in part.stats.values():
            if (inode := (stat.st_dev, stat.st_ino)) not in counted:
                counted.add(inode)
                size += stat.st_size
                # Room is freed only with a file's last name.
                freed += stat.st_size if links_going[inode] >= stat.st_nlink else 0
        yield Usage(part.name, size, freed, part.kept)
