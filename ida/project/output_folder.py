"""A folder that a command writes a model to: what it may replace, and how it does so whole."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import BaseFileLock, FileLock

from ida import storage
from ida.errors import DataError
from ida.files import is_writable, nearest_existing
from ida.project.log import LOG
from ida.project.settings_file import SETTINGS

DISTILLATION = "distillation.json"
ASIDE = "aside.npz"

_DRAFT = ".ida-draft"
_REPLACING = ".ida-replacing"
_LOCK = ".ida-lock"
_MODEL_FILE = re.compile(
    r"(model|trained-on)\.json|\.DS_Store|teacher"
    r"|(network|encoder|summary|adapter|reference|[0-9a-f]{64})\.safetensors"
)


def claim(folder: Path, outputs: Sequence[str], command: str) -> Path:
    """Other files in the folder stay. Only the command's earlier outputs are replaced."""
    model = folder / "model"
    # A clone of a project may have some outputs and no model.
    is_project = DISTILLATION not in outputs and (folder / LOG).is_dir()
    is_project = is_project and (folder / SETTINGS).is_file()
    if is_project or (folder / _REPLACING).exists() or (model / "network.safetensors").exists():
        in_the_way = [p for p in model.glob("*") if not _MODEL_FILE.fullmatch(p.name)]
    else:
        in_the_way = [folder / name for name in outputs if (folder / name).exists()]
    if DISTILLATION not in outputs and model.exists() and (folder / DISTILLATION).exists():
        in_the_way.append(model)
    if in_the_way:
        raise DataError(
            f"'{in_the_way[0]}' would be replaced, and `{command}` did not write it. "
            "Move it, or name another folder for the results."
        )
    return writable(folder)


def writable(folder: Path) -> Path:
    if storage.is_remote(folder):
        raise DataError(
            f"'{storage.address(folder)}' is in a bucket, and this folder needs a disk, where each "
            "change is safe at once. Name a local one. Images may lie in a bucket, and `ida "
            "predict --out` and `ida export --out` write to one."
        )
    if folder.exists() and not folder.is_dir():
        raise DataError(f"'{folder}' is a file. Name a folder for the results.")
    existing = nearest_existing(folder)
    if not is_writable(existing):
        is_project = (folder / SETTINGS).exists()
        fix = "Copy the project elsewhere" if is_project else "Name another folder for the results"
        raise DataError(f"'{existing}' cannot be written to. {fix}, or check its permissions.")
    return folder


def locked(folder: Path) -> BaseFileLock:
    """Held while the folder's outputs change. A thread that holds it may take it again."""
    return FileLock(writable(folder).resolve() / _LOCK, is_singleton=True)


def reading(folder: Path) -> AbstractContextManager[object]:
    """A reader waits for a writer, and leaves no lock where there has been none."""
    return locked(folder) if os.access(folder / _LOCK, os.W_OK) else nullcontext()


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose content then takes the place of the same names in `folder`.

    The old outputs stay until all the new are written, and are gone before the first one arrives.
    """
    draft = folder / _DRAFT
    old = folder / _REPLACING
    with locked(folder):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            yield draft
            old.mkdir(exist_ok=True)
            names = sorted(os.listdir(draft))
            for name in (name for name in names if os.path.lexists(folder / name)):
                shutil.rmtree(old / name, ignore_errors=True)
                (folder / name).replace(old / name)
            # A stamp's name sorts first, so it leaves first and arrives last.
            for name in reversed(names):
                (draft / name).replace(folder / name)
            shutil.rmtree(old)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
