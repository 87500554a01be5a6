"""The images that a served model meets, as far as its project keeps them."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from PIL import Image

from ida.data.folders import is_image_name
from ida.errors import DataError
from ida.files import atomic, link_file

ROOM = {"recent": 400 * 2**20, "deferred": 400 * 2**20, "sample": 200 * 2**20}
"""Bytes for each kind. The oldest images make way; those with an answer stay for good."""
MOST_IMAGES = 2000
"""Of each kind."""
SAMPLED_ONE_IN = 20

_ANSWERED = "answered"


class Inbox:
    """An image's id is the SHA-256 of its bytes, and names its file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute() / "inbox"
        self._sizes: dict[str, dict[Path, int]] = {}

    def keep(self, content: bytes, deferred: bool) -> str:
        """Return the image's id. Call it from one thread."""
        digest = sha256(content).hexdigest()
        self._store("deferred" if deferred else "recent", digest, content)
        # By its content alone, so that the sample owes nothing to the model's answer.
        if int(digest, 16) % SAMPLED_ONE_IN == 0:
            self._store("sample", digest, content)
        return digest

    def hold(self, digest: str, file: Path | None = None) -> str:
        """Keep the image for good, and return its path."""
        if kept := self.answered(digest):
            return str(kept)
        for copy in [file] if file else self._copies(digest, *ROOM):
            with suppress(FileNotFoundError):
                content = copy.read_bytes()
                break
        else:
            raise DataError(
                "No image with this id is kept. Send the image to /predict again, and use the "
                "id of that answer."
            )
        kept = self.folder / _ANSWERED / f"{digest}{copy.suffix}"
        with atomic(kept) as draft, draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        return str(kept)

    def answered(self, digest: str) -> Path | None:
        return next(iter(self._copies(digest, _ANSWERED)), None)

    @contextmanager
    def sample_as(self, name: str, is_taken: Callable[[Path], bool]) -> Iterator[list[Path]]:
        """Yield a folder with a copy of the sample, if there is one. Its images leave the sample
        only once the project has taken that folder, so a failure or a kill costs none of them."""
        if not (sample := self.images("sample")):
            yield []
            return
        folder = self._new_batch(name)
        copied = []
        try:
            for file in sample:
                with suppress(FileNotFoundError):
                    link_file(file, folder / file.name)
                    copied.append(file)
            yield [folder] if copied else []
        finally:
            if copied and is_taken(folder):
                for file in copied:
                    file.unlink(missing_ok=True)
            else:
                shutil.rmtree(folder, ignore_errors=True)

    def _new_batch(self, name: str) -> Path:
        folder = self.folder / "batches" / name
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            return self._new_batch(f"{name}-2")
        return folder

    def images(self, kind: str) -> list[Path]:
        """The oldest first."""
        by_id = {}
        for file in (self.folder / kind).glob("[!.]*"):
            with suppress(FileNotFoundError):
                by_id[file] = file.stat().st_mtime_ns
        return sorted(by_id, key=by_id.__getitem__)

    def _copies(self, digest: str, *kinds: str) -> list[Path]:
        is_id = re.fullmatch("[0-9a-f]{64}", digest)
        return [f for kind in kinds if is_id for f in (self.folder / kind).glob(f"{digest}*")]

    def _store(self, kind: str, digest: str, content: bytes) -> None:
        if kind not in self._sizes:
            self._sizes[kind] = {file: file.stat().st_size for file in self.images(kind)}
        sizes = self._sizes[kind]
        file = self.folder / kind / f"{digest}{_suffix(content)}"
        if not file.exists():
            with atomic(file) as draft:
                draft.write_bytes(content)
        sizes.pop(file, None)
        sizes[file] = len(content)
        while len(sizes) > MOST_IMAGES or sum(sizes.values()) > ROOM[kind]:
            sizes.pop(oldest := next(iter(sizes)))
            oldest.unlink(missing_ok=True)


def _suffix(content: bytes) -> str:
    """So that the folders can be read and browsed. The decoder goes by the content."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(BytesIO(content)) as image:
        if is_image_name(name := f"image.{image.format}".lower()):
            return Path(name).suffix
    return ".dcm" if content[128:132] == b"DICM" else ".tif"
