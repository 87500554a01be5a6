"""Each file's picture, so that an image is known again after it was saved with other metadata."""

import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ida.console import progress_bar
from ida.data.decoding import checked
from ida.data.domain import Sample
from ida.data.images import pixel_digest
from ida.files import atomic
from ida.project.events import Answered, Asked, SamePicture
from ida.project.history import History

PICTURES = ".ida-pictures.npz"


class Pictures:
    """The pixels' digest by the file's, for every file that this copy of the project has met."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / PICTURES
        self.pixels: dict[str, str] = {}
        # Damage only means that the images are decoded again.
        faults = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
        with suppress(*faults), np.load(self._file) as stored:
            files, pixels = (stored[name].astype(str).tolist() for name in ("files", "pixels"))
            self.pixels = dict(zip(files, pixels, strict=True))
        self._stored = len(self.pixels)

    def meet(self, samples: Iterable[Sample]) -> None:
        """Decode the files that are new. One that cannot be read is left to the checks."""

        def read(sample: Sample) -> tuple[str]:
            return (pixel_digest(sample.path, sample.file_digest),)

        new = {s.file_digest: s for s in samples if s.file_digest not in self.pixels}
        with progress_bar("Noting pictures", len(new), "image") as bar:
            for sample, found in checked(new.values(), read):
                if isinstance(found, tuple):
                    self.pixels[sample.file_digest] = found[0]
                bar.update()

    def resaved(self, present: set[str], history: History) -> list[SamePicture]:
        """A link for each image that has gone, and whose pixels are in one of the present files."""
        known = dict(self.pixels)
        for event in history.events:
            if isinstance(event, Asked | Answered) and event.pixels:
                known.setdefault(event.image, event.pixels)
        there = set(map(history.id_of, present))
        gone: dict[str, list[str]] = {}
        for digest, pixels in known.items():
            if history.id_of(digest) not in there:
                gone.setdefault(pixels, []).append(history.id_of(digest))
        links = []
        for digest in sorted(d for d in present if known.get(d) in gone):
            if not (earlier := list(dict.fromkeys(gone.pop(known[digest], ())))):
                continue
            # The id that the log knows keeps its place in the draw.
            earlier.sort(key=lambda image: image not in history.questions)
            links += [SamePicture(image=one, same_as=earlier[0]) for one in (digest, *earlier[1:])]
        return links

    def store(self) -> None:
        if len(self.pixels) > self._stored:
            files = np.array(list(self.pixels), "S64")
            pixels = np.array(list(self.pixels.values()), "S32")
            with atomic(self._file) as draft, draft.open("wb") as stream:
                np.savez(stream, files=files, pixels=pixels)
            self._stored = len(self.pixels)
