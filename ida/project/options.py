"""`project.json`: what a project remembers, and how it finds its inputs again after a move."""

import json
import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from ida.console import log
from ida.data.domain import Domain
from ida.errors import DataError
from ida.files import cached_digest, write_json

OPTIONS = "project.json"
OPTIONS_FORMAT = 1
PATH_SETTINGS = ("weights", "names", "plugins")

_SEARCHED_FOLDERS, _SEARCHED_DEPTH = 20_000, 4


class Place(BaseModel):
    """A folder or a file of the source or the target."""

    path: str
    """Absolute."""
    written: str
    """As the user gave it. Outputs name their images so, wherever that leads to the same place."""
    root: str | None = None
    implied: bool = False
    """Whether `root` is only the folder that the command ran in."""
    landmark: tuple[str, str] | None = None
    """A file below it, or '' for itself, and that file's digest."""
    measured: bool = True
    """Whether check images are drawn from it: after drift, only the newest images are."""

    @classmethod
    def at(cls, place: str | Path, root: str | Path | None = None) -> Self:
        written = os.path.expanduser(place)
        start = None if root is None else os.path.abspath(os.path.expanduser(root))
        return cls(path=os.path.abspath(written), written=written, root=start)

    @property
    def shown(self) -> str:
        return self.written if os.path.abspath(self.written) == self.path else self.path

    def note(self, domain: Domain) -> None:
        """Remember what finds it again: a landmark, and where a table's paths start."""
        first = domain.samples[0] if len(domain) else None
        if os.path.isfile(self.path):
            self.landmark = "", cached_digest(self.path)
            if first and not self.root and not os.path.isabs(first.path):
                self.root, self.implied = os.path.abspath(""), True
        elif first:
            self.landmark = os.path.relpath(first.path, self.path), first.digest


class Options(BaseModel):
    format: int = OPTIONS_FORMAT
    sources: list[Place]
    targets: list[Place]
    parent: str | None = None
    """Where the saved model that stands in for the source came from."""
    method: str = "auto"
    seed: int = 0
    draw: int = 0
    """The seed of the check images' order: the one that the project started with."""
    settings: dict[str, Any] = {}
    name: str | None = None
    """In the registry."""
    caches: str
    """The folder whose `data/` holds the features."""
    homes: list[str]
    """Where the project has lain, the latest last."""
    joined: list[str] = []
    """Images outside the target that were handed over with labels."""
    learned: int = 0
    """The revision of the answers that the saved model knows."""
    written: dict[str, str] = {}
    """The digest of each output as it was written."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / OPTIONS).read_bytes())
            is_newer = stored["format"] > OPTIONS_FORMAT
            options = None if is_newer else cls.model_validate(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(
                f"'{folder / OPTIONS}' is damaged, or is not ida's. Move it away, and run "
                f"`ida adapt SOURCE TARGET --out {folder}`: any answers are kept."
            ) from error
        if options is None:
            raise DataError(f"A newer release wrote '{folder / OPTIONS}'. Upgrade ida.")
        options._follow_move(os.path.abspath(folder))
        return options

    def write(self, folder: Path) -> None:
        write_json(folder / OPTIONS, self.model_dump())

    def whereabouts(self, path: str) -> Iterator[str]:
        """Where it would lie had it moved with the project, and then where it lay."""
        for home in reversed(self.homes[:-1]):
            yield os.path.normpath(os.path.join(self.homes[-1], os.path.relpath(path, home)))
        yield path

    def find(self, place: Place) -> bool:
        """Look for a place that has moved, near the project and by content."""
        assert place.landmark
        name, digest = place.landmark
        for folder in self._folders_nearby:
            file = os.path.join(folder, name or os.path.basename(place.path))
            if os.path.isfile(file) and cached_digest(file) == digest:
                log.warning("'%s' has moved to '%s'.", place.path, folder if name else file)
                place.path = folder if name else file
                return True
        return False

    @cached_property
    def _folders_nearby(self) -> list[str]:
        starts = dict.fromkeys([os.path.dirname(self.homes[-1]), self.caches])
        return [folder for start in starts for folder in _folders_below(start)]

    def _follow_move(self, home: str) -> None:
        if home == self.homes[-1]:
            return
        self.homes.append(home)

        def followed(path: Any, holding: str = "") -> Any:
            if isinstance(path, list):
                return [followed(one) for one in path]
            if not (path and os.path.isabs(path)):
                return path
            moved = next(self.whereabouts(path))
            return moved if os.path.exists(os.path.join(moved, holding).rstrip("/")) else path

        for place in (*self.sources, *self.targets):
            place.path, place.root = followed(place.path), followed(place.root)
        self.caches = followed(self.caches, "data")
        self.settings |= {k: followed(v) for k, v in self.settings.items() if k in PATH_SETTINGS}


def remembered(settings: dict[str, Any]) -> dict[str, Any]:
    """As JSON holds them, with paths that hold in any current folder."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return [absolute(one) for one in value]
        if not isinstance(value, str) or not value:
            return value
        if os.path.exists(path := os.path.expanduser(value)):
            return os.path.abspath(path)
        joint = next((sign for sign in "+," if sign in value), None)
        return joint.join(absolute(value.split(joint))) if joint else value

    plain = json.loads(json.dumps(settings, default=_plain))
    return plain | {key: absolute(plain[key]) for key in PATH_SETTINGS if key in plain}


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)


def _folders_below(start: str) -> Iterator[str]:
    for folder, below, _ in islice(os.walk(start), _SEARCHED_FOLDERS):
        is_deep = folder.count(os.sep) - start.count(os.sep) >= _SEARCHED_DEPTH
        below[:] = [] if is_deep else sorted(name for name in below if not name.startswith("."))
        yield folder
