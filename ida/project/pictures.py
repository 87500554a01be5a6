"""Each file's picture, so that an image is known again after it was saved with other metadata."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ida.data.decoding import PIXELS
from ida.data.domain import Sample
from ida.data.store import Keys, among
from ida.files import atomic
from ida.project.events import Answered, Asked, SamePicture
from ida.project.history import History
from ida.workspace import Workspace

PICTURES = ".ida-pictures.npz"


class Pictures:
    """The pixels' digest by the file's, for every file that this copy of the project has met."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / PICTURES
        self._files = np.empty(0, "S64")
        self._pixels = np.empty(0, "S32")
        # Damage only means that the images are decoded again.
        faults = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
        with suppress(*faults), np.load(self._file) as stored:
            self._files = stored["files"]
            self._pixels = stored["pixels"]
        self._stored = len(self._files)

    def pixels_of(self, digest: str) -> str:
        """Empty for a file that was never met."""
        matches = self._pixels[self._files == digest.encode()]
        return str(matches[0].decode()) if len(matches) else ""

    def meet(self, samples: Sequence[Sample], workspace: Workspace) -> None:
        """Decode the files that are new. One that cannot be read is left to the checks."""
        files = np.array([sample.file_digest for sample in samples], "S64")
        rows = np.flatnonzero(~among(files, self._files))
        rows = np.sort(rows[np.unique(files[rows], return_index=True)[1]])
        if not len(rows):
            return
        new = [samples[row] for row in rows.tolist()]
        keys, faults = PIXELS.fill(new, workspace, "Noting pictures")
        rows = np.delete(rows, list(faults))
        keys = np.delete(keys, list(faults))
        if len(rows):
            pixels = PIXELS.store(workspace).get(keys, "digest").view("S32")[:, 0]
            self._pixels = np.concatenate([self._pixels, pixels])
            self._files = np.concatenate([self._files, files[rows]])

    def resaved(self, present: set[str], history: History) -> list[SamePicture]:
        """A link for each image that has gone, and whose pixels are in one of the present files."""
        there = set(map(history.id_of, present)) if history.aliases else present
        known = {
            digest: pixels.decode()
            for file, pixels in zip(self._files, self._pixels, strict=True)
            if history.id_of(digest := file.decode()) not in there
        }
        logged: dict[str, str] = {}
        for event in history.events:
            if isinstance(event, Asked | Answered) and event.pixels:
                logged.setdefault(event.image, event.pixels)
        gone: dict[str, list[str]] = {}
        for digest, pixels in (known | {d: p for d, p in logged.items() if d not in known}).items():
            if history.id_of(digest) not in there:
                gone.setdefault(pixels, []).append(history.id_of(digest))
        links = []
        for digest, pixels in sorted(self._showing(np.array(list(gone), "S32")).items()):
            if digest in present and (earlier := list(dict.fromkeys(gone.pop(pixels, ())))):
                # The id that the log knows keeps its place in the draw.
                earlier.sort(key=lambda image: image not in history.questions)
                others = digest, *earlier[1:]
                links += [SamePicture(image=one, same_as=earlier[0]) for one in others]
        return links

    def _showing(self, pixels: Keys) -> dict[str, str]:
        """The files that show any of these, each with its pixels."""
        shows = among(self._pixels, pixels)
        files, their_pixels = (
            column[shows].astype(str).tolist() for column in (self._files, self._pixels)
        )
        return dict(zip(files, their_pixels, strict=True))

    def store(self) -> None:
        if len(self._files) > self._stored:
            with atomic(self._file) as draft, draft.open("wb") as stream:
                np.savez(stream, files=self._files, pixels=self._pixels)
            self._stored = len(self._files)
