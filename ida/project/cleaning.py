"""What a project's files take, and removing those that ida makes again when it needs them."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from ida.workspace import Workspace

# A file is removed only if it has the name that ida gives it, in the place where ida puts it.
_FEATURE_FOLDER = r"v\d+-[0-9a-f]{24}"
_FEATURES = _FEATURE_FOLDER + r"/[0-9a-f]{24}\.npy"
_CHECKS = r"([a-z]+-v\d+|suspects)/(pair-)?[0-9a-f]{32}\.(json|npy)"
_COLOURED = r"[^/]+-P[\d.]+-seed\d+-[0-9a-f]{8}/(manifest\.csv|contact-sheet\.png)"
_DRAFT = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")
_REGISTERED = r"(downloads|.+/artifacts/registered[^/]*)/.+"
_ABANDONED_SECONDS = 24 * 3600


class Usage(NamedTuple):
    name: str
    size: int
    """In bytes. A file with several hard links counts once, in the first part that has it."""
    freed: int
    """The bytes that were freed, or in a dry run would be."""
    kept: str
    """Why the part stays; empty if it goes."""


@dataclass(frozen=True)
class Cleaning:
    parts: list[Usage]
    in_progress: list[Path]
    """The held locks and the checkpoints, for whose sake nothing was removed."""

    @property
    def freed(self) -> int:
        return sum(part.freed for part in self.parts)


class _Part(NamedTuple):
    name: str
    files: list[Path]
    kept: str = ""


def clean(dry_run: bool = False) -> Cleaning:
    """Measure the project in the current folder, and remove its caches unless `dry_run`.

    Models, runs, backbones, data sets and the registry stay.
    """
    workspace = Workspace()
    parts = _parts(workspace)
    stats = _stats(file for part in parts for file in part.files)
    # Asked after the slow listing, so that a run that began meanwhile is seen.
    if in_progress := _in_progress(workspace):
        parts = [part._replace(kept=part.kept or "a run is in progress") for part in parts]
    going = {file for part in parts if not part.kept for file in part.files if file in stats}
    if not dry_run:
        _remove(going)
    return Cleaning(list(_usage(parts, stats, going)), in_progress)


def _parts(workspace: Workspace) -> list[_Part]:
    cache = workspace.features
    features = [file for folder in _feature_folders(workspace) for file in _files(folder)]
    runs, backbones = _files(workspace.runs), _files(workspace.backbones)
    raw, checks, mlruns = _files(workspace.raw), _files(workspace.checks), _files(workspace.mlruns)
    coloured = _files(workspace.colored)
    # Another project's runs cannot be seen from here.
    homes = workspace.root.resolve(), workspace.runs.parent.resolve()
    own = any(cache.resolve().is_relative_to(home) for home in homes)
    shared = "" if own else f"other projects may be reading '{cache}'"
    drafts = _abandoned([*(features if own else ()), *runs, *backbones, *raw, *checks])
    return [
        _Part("feature cache", _named(features, cache, _FEATURES), shared),
        _Part("data checks", _named(checks, workspace.checks, _CHECKS)),
        _Part("coloured tasks", _named(coloured, workspace.colored, _COLOURED)),
        _Part("unfinished writes", drafts),
        _Part("registry", _named(mlruns, workspace.mlruns, _REGISTERED), "registered versions"),
        _Part("runs", runs, "trained models and checkpoints"),
        _Part("backbones", backbones, "the runs' models need them"),
        _Part("MLflow", mlruns, "the runs' history"),
        _Part("data sets", raw, "a download may be the only copy"),
        _Part("reports", _files(workspace.root / "reports"), "the studies' results"),
        _Part("DVC cache", _files(workspace.root / ".dvc" / "cache"), "see `dvc gc`"),
    ]


def _feature_folders(workspace: Workspace) -> list[Path]:
    """IDA_CACHE may name a folder that holds much else."""
    found = workspace.features.glob("v*")
    return [f for f in found if re.fullmatch(_FEATURE_FOLDER, f.name) and not f.is_symlink()]


def _files(folder: Path) -> list[Path]:
    """No symbolic link inside the folder is listed or followed."""
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [file for file in found if not file.is_symlink()]


def _named(files: Iterable[Path], folder: Path, pattern: str) -> list[Path]:
    inside = (file for file in files if file.is_relative_to(folder))
    return [file for file in inside if re.fullmatch(pattern, file.relative_to(folder).as_posix())]


def _abandoned(files: Iterable[Path]) -> list[Path]:
    """What `atomic` was writing when its process was killed. A young draft may be a live one."""

    def is_old(draft: Path) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS
        return False

    # A draft is a file, or a folder whose files lie at most three levels down.
    return [
        file
        for file in files
        if any(_DRAFT.fullmatch(path.name) and is_old(path) for path in (file, *file.parents[:3]))
    ]


def _in_progress(workspace: Workspace) -> list[Path]:
    """A run does not say which features it reads, so any run keeps every cache."""
    locks = [
        *workspace.runs.glob("*/.lock"),
        *workspace.mlruns.glob("receipts/*.lock"),
        *workspace.raw.parent.glob(".raw.lock"),
        *(lock for folder in _feature_folders(workspace) for lock in folder.rglob("*.lock")),
    ]
    return sorted([*filter(_is_held, locks), *workspace.runs.glob("*/checkpoint.pt")])


def _is_held(lock: Path) -> bool:
    with suppress(Timeout), FileLock(lock, blocking=False):
        return False
    return True


def _stats(files: Iterable[Path]) -> dict[Path, os.stat_result]:
    stats = {}
    for file in files:
        with suppress(FileNotFoundError):  # a run renames its files as it goes
            stats[file] = file.stat()
    return stats


def _remove(files: set[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)
    folders = {file.parent for file in files}
    drafts = {p for file in files for p in file.parents[:3] if _DRAFT.fullmatch(p.name)}
    folders |= {path for draft in drafts for path in (draft, *draft.rglob("*"))}
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # it holds something else
            folder.rmdir()


def _usage(
    parts: Iterable[_Part], stats: dict[Path, os.stat_result], going: set[Path]
) -> Iterator[Usage]:
    links_going = Counter((stats[file].st_dev, stats[file].st_ino) for file in going)
    counted: set[tuple[int, int]] = set()
    for part in parts:
        size = freed = 0
        for stat in (stats[file] for file in part.files if file in stats):
            if (inode := (stat.st_dev, stat.st_ino)) not in counted:
                counted.add(inode)
                size += stat.st_size
                # Room is freed only with a file's last name.
                freed += stat.st_size if links_going[inode] >= stat.st_nlink else 0
        yield Usage(part.name, size, freed, part.kept)
