"""`project.json`: what a project remembers, and how it finds its inputs again after a move."""

import json
import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from ida.console import log
from ida.data.domain import Domain
from ida.data.folders import is_image_name
from ida.data.reading import Places, checked_path, listed
from ida.data.wording import quoted
from ida.errors import DataError, SettingsError
from ida.files import cached_digest, digest_of, write_json, write_text
from ida.fitting.settings import merged
from ida.project.loading import is_model

OPTIONS = "project.json"
OPTIONS_FORMAT = 1

_PATH_SETTINGS = ("weights", "names", "plugins")
_OF_A_BACKBONE = ("weights", "precision", "thorough")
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


def places_of(places: Places, root: str | Path | None, role: str, folder: Path) -> list[Place]:
    """A DataFrame is kept as a table in the project."""
    start = None if root is None else os.path.abspath(os.path.expanduser(root))
    found = []
    for place in listed(places):
        if hasattr(place, "columns"):
            text = place.to_csv(index=False)
            place = folder / "tables" / digest_of(text)[:8] / f"{role}.csv"
            write_text(place, text)
        written = os.path.expanduser(checked_path(place, role))
        found.append(Place(path=os.path.abspath(written), written=written, root=start))
    return found


class Options(BaseModel):
    format: int = OPTIONS_FORMAT
    sources: list[Place] = []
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
    _stored: object = None
    """All that bears on the model, as it was last read or written."""

    @classmethod
    def new(cls, folder: Path, source: Any, target: Any, caches: Path, /, **given: Any) -> Self:
        """`given` is as for `change`. A saved model may stand in for the source."""
        options = cls(targets=[], caches=str(caches), homes=[os.path.abspath(folder)])
        sources = []
        for place in listed(source):
            if not options.parent and isinstance(place, str | Path) and is_model(place):
                options.parent = str(place)
            else:
                sources.append(place)
        options.change(sources, target, **given)
        options.draw = options.seed
        if (folder / OPTIONS).is_file():
            before = cls.read(folder)
            for kept in ("draw", "homes", "name", "written"):
                setattr(options, kept, getattr(before, kept))
        return options

    def change(
        self, sources: list[Any], targets: Places, /, root: str | Path | None = None, **given: Any
    ) -> None:
        """Add these places, and take the `given` method, seed and settings."""
        if sources and self.parent:
            raise SettingsError(
                f"The saved model '{self.parent}' cannot be pooled. It must be the only source."
            )
        folder = Path(self.homes[-1])
        self.sources += _others(places_of(sources, root, "source", folder), self.sources)
        self.targets += _others(places_of(targets, root, "target", folder), self.targets)
        self.method = given.pop("method", self.method)
        self.seed = given.pop("seed", self.seed)
        if "backbone" in given and given["backbone"] != self.settings.get("backbone"):
            self.settings = {k: v for k, v in self.settings.items() if k not in _OF_A_BACKBONE}
        plain = json.loads(json.dumps(merged(given), default=_plain))
        paths = {key: _absolute(plain[key]) for key in _PATH_SETTINGS if key in plain}
        self.settings = merged(self.settings, plain | paths)

    @classmethod
    def read(cls, folder: Path) -> Self:
        file, start = folder / OPTIONS, f"ida adapt SOURCE TARGET --out {folder}"
        if not file.is_file():
            raise DataError(
                f"'{folder}' is no project. Name the --out folder of an `ida adapt`, or start "
                f"one: {start}"
            )
        try:
            stored = json.loads(file.read_bytes())
            options = None if stored["format"] > OPTIONS_FORMAT else cls.model_validate(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(
                f"'{file}' is damaged, or is not ida's. Move it away, and run `{start}`: any "
                "answers are kept."
            ) from error
        if options is None:
            raise DataError(f"A newer release wrote '{file}'. Upgrade ida.")
        options._follow_move(os.path.abspath(folder))
        options._stored = options.model_dump(exclude={"written", "learned", "name"})
        return options

    def write(self, folder: Path) -> None:
        write_json(folder / OPTIONS, self.model_dump())
        self._stored = self.read(folder)._stored

    @property
    def is_stored(self) -> bool:
        return self._stored is not None

    def is_outdated(self, folder: Path) -> bool:
        """Whether another process has stored options that give another model."""
        return self.is_stored and self._stored != self.read(folder)._stored

    def whereabouts(self, path: str) -> Iterator[str]:
        """Where it would lie had it moved with the project, and then where it lay."""
        for home in reversed(self.homes[:-1]):
            yield os.path.normpath(os.path.join(self.homes[-1], os.path.relpath(path, home)))
        yield path

    def find(self, place: Place) -> bool:
        """False for a place that is gone. One that has moved is looked for nearby, by content."""
        if not place.landmark or os.path.exists(place.path):
            return True
        if is_image_name(place.path):  # a target may have thousands
            return False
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
        self.settings |= {k: followed(v) for k, v in self.settings.items() if k in _PATH_SETTINGS}


def plain_name(name: str) -> str:
    """The nearest one that the registry takes."""
    return re.sub(r"[^\w.-]", "-", name).lstrip(".-")[:200] or "model"


def checked_name(name: str) -> str:
    if name != plain_name(name):
        raise SettingsError(
            f"--name cannot be {quoted([name])}. Use letters, digits, '-', '_' and '.'."
        )
    return name


def _others(places: list[Place], held: list[Place]) -> list[Place]:
    paths = {place.path for place in held}
    return [place for place in places if place.path not in paths]


def _absolute(value: Any) -> Any:
    """A setting with paths that hold in any current folder."""
    if isinstance(value, list):
        return [_absolute(one) for one in value]
    if not isinstance(value, str):
        return value
    if os.path.exists(path := os.path.expanduser(value)):
        return os.path.abspath(path)
    joint = next((sign for sign in "+," if sign in value), None)
    return joint.join(_absolute(value.split(joint))) if joint else value


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)


def _folders_below(start: str) -> Iterator[str]:
    for folder, below, _ in islice(os.walk(start), _SEARCHED_FOLDERS):
        is_deep = folder.count(os.sep) - start.count(os.sep) >= _SEARCHED_DEPTH
        below[:] = [] if is_deep else sorted(name for name in below if not name.startswith("."))
        yield folder
