"""Where a project's inputs lie, in terms that hold in a clone and after a move."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from ida import storage
from ida.data.domain import Domain
from ida.data.folders import is_image_name
from ida.data.reading import Places, checked_path, listed
from ida.files import cached_digest, digest_of, write_json, write_text

HOMES = ".ida-homes.json"

_SEARCHED_FOLDERS = 20_000
_SEARCHED_DEPTH = 4


class Home:
    """The project's folder, from which its stored paths start."""

    def __init__(self, folder: Path) -> None:
        self.folder = os.path.abspath(folder)
        self.earlier: list[str] = []
        """Where this copy has lain, the latest last. It may have left its images there."""
        with suppress(OSError, ValueError):
            self.earlier = json.loads((folder / HOMES).read_bytes())

    def remember(self) -> None:
        if self.earlier[-1:] != [self.folder]:
            self.earlier = [*(home for home in self.earlier if home != self.folder), self.folder]
            write_json(Path(self.folder, HOMES), self.earlier)

    def stored(self, path: str, within: str = os.sep) -> str:
        """Relative where the path travels with the project: it lies in the folder `within`, and
        the two have more than the root in common. Else a clone at another depth would miss it."""
        if storage.is_remote(path):
            return storage.address(path)
        path = os.path.abspath(path)
        shares_a_folder = os.path.commonpath([path, self.folder]) != os.sep
        if shares_a_folder and Path(path).is_relative_to(within):
            return os.path.relpath(path, self.folder)
        return path

    def candidates(self, stored: str) -> list[str]:
        """Where it lies if it has kept its place, and then where else a move may have left it."""
        if storage.is_remote(stored):
            return [stored]
        if os.path.isabs(stored):
            moved = (os.path.relpath(stored, home) for home in reversed(self.earlier))
            paths = [stored, *(os.path.join(self.folder, path) for path in moved)]
        else:
            paths = [os.path.join(home, stored) for home in (self.folder, *reversed(self.earlier))]
        return list(dict.fromkeys(map(os.path.normpath, paths)))

    def located(self, stored: str, holding: str = ".") -> str:
        candidates = self.candidates(stored)
        there = (
            p for p in candidates if os.path.exists(os.path.normpath(os.path.join(p, holding)))
        )
        return next(there, candidates[0])


class Place(BaseModel):
    """A folder or a file of the source or the target."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: str
    """Absolute while it is in use, and so is `root`."""
    written: str | None = None
    """A relative path as the user gave it. Outputs use it wherever it leads to the same place."""
    root: str | None = None
    implied: bool = False
    """Whether `root` is only the folder that the command ran in."""
    landmark: tuple[str, str] | None = None
    """A file below it, or '' for itself, and that file's digest."""

    @classmethod
    def of(cls, written: str, root: str | None = None) -> "Place":
        relative = None if os.path.isabs(written) or storage.is_remote(written) else written
        return cls(path=storage.absolute(written), written=relative, root=root)

    @property
    def shown(self) -> str:
        is_same = self.written and os.path.abspath(self.written) == self.path
        return str(self.written) if is_same else self.path

    @property
    def is_unchanged(self) -> bool:
        """Whether it still holds its landmark, if it has one."""
        return not self.landmark or _holds(self.path, self.landmark)

    def noted(self, domain: Domain) -> "Place":
        """With what finds it again: a landmark, and where a table's paths start."""
        first = domain.samples[0] if len(domain) else None
        if storage.is_file(self.path):
            noted: dict[str, object] = {"landmark": ("", _digest(self.path))}
            is_own_file = first and os.path.abspath(first.path) == self.path
            is_relative = first and not (os.path.isabs(first.path) or storage.is_remote(first.path))
            if is_relative and not is_own_file and not self.root:
                noted |= {"root": os.path.abspath(""), "implied": True}
            return self.model_copy(update=noted)
        if not first or (self.landmark and self.is_unchanged):
            return self
        landmark = os.path.relpath(first.path, self.path), first.digest
        return self.model_copy(update={"landmark": landmark})


def places_of(places: Places, root: str | Path | None, role: str, folder: Path) -> list[Place]:
    """A DataFrame is kept as a table in the project."""
    start = None if root is None else storage.absolute(os.path.expanduser(root))
    located = []
    for place in listed(places):
        if hasattr(place, "columns"):
            text = place.to_csv(index=False)
            place = folder / "tables" / digest_of(text)[:8] / f"{role}.csv"
            write_text(place, text)
        located.append(Place.of(os.path.expanduser(checked_path(place, role)), start))
    return located


class Search:
    """Looks for a place that has moved, by its content, in the folders below some starts."""

    def __init__(self, *starts: str) -> None:
        self._starts = dict.fromkeys(starts)

    def find(self, place: Place) -> Place | None:
        """None where it is gone."""
        if not place.landmark or storage.exists(place.path):
            return place
        # A target may have thousands of single images, and a bucket is not searched.
        if is_image_name(place.path) or storage.is_remote(place.path):
            return None
        for folder in self._folders:
            path = folder if place.landmark[0] else os.path.join(folder, Path(place.path).name)
            if _holds(path, place.landmark):
                return place.model_copy(update={"path": path})
        return None

    @cached_property
    def _folders(self) -> list[str]:
        return [folder for start in self._starts for folder in _folders_below(start)]


def _holds(path: str, landmark: tuple[str, str]) -> bool:
    name, digest = landmark
    file = os.path.join(path, name) if name else path
    return storage.is_file(file) and _digest(file) == digest


def _digest(file: str) -> str:
    return cached_digest(storage.local_copy(file))


def _folders_below(start: str) -> Iterator[str]:
    for folder, below, _ in islice(os.walk(start), _SEARCHED_FOLDERS):
        is_deep = folder.count(os.sep) - start.count(os.sep) >= _SEARCHED_DEPTH
        below[:] = [] if is_deep else sorted(name for name in below if not name.startswith("."))
        yield folder
