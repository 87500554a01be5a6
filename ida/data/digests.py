"""Where the digests of files are remembered: by each file's place and version."""

import hashlib
import os
from collections.abc import Mapping, Sequence

from ida import storage
from ida.data.images import CHANGED
from ida.data.store import Keys, Store, checks_store, keys_of
from ida.workspace import Workspace


def files_store(workspace: Workspace | None) -> Store:
    return checks_store("files-v1", workspace)


def file_keys(paths: Sequence[str]) -> Keys:
    """Empty for a file that has no version that can be trusted."""
    here = os.getcwd()

    def key(path: str, version: str | None) -> str:
        place = path if path.startswith("/") or storage.is_remote(path) else f"{here}/{path}"
        return hashlib.sha256(os.fsencode(f"{place}\n{version}")).hexdigest() if version else ""

    return keys_of(map(key, paths, storage.versions_of(paths)))


def note_faults(reasons: Mapping[str, str], workspace: Workspace | None) -> None:
    """Takes the reason by path. A file whose bytes changed while its version stayed shows that
    versions deceive on this disk, so the next command reads every file again."""
    changed = [path for path, reason in reasons.items() if reason == CHANGED]
    store = files_store(workspace)
    if changed and store.has(file_keys(changed)).any():
        store.clear()
