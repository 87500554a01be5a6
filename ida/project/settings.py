"""A project's settings: where its source and its batches lie, their tags, and the options."""

import json
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from ida.data.inputs import name_of
from ida.data.reading import is_image_file
from ida.data.wording import quoted
from ida.errors import SettingsError, unknown_name
from ida.project.places import Place
from ida.validation import merged

PATH_OPTIONS = ("weights", "names", "plugins")
OWN_TAGS = ("batch", "folder")

_OF_A_BACKBONE = ("weights", "precision", "thorough")
_LONGEST_TAG = 200


class Batch(BaseModel):
    """One addition to the target: a folder, a table, a feature file, or some image files."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    places: tuple[Place, ...]
    added: float = 0.0
    """When it was added. It is 0 for those that the project started with."""
    tags: dict[str, str] = {}
    retired: bool = False

    @property
    def paths(self) -> list[str]:
        return [place.path for place in self.places]


class Settings(BaseModel):
    """A change gives new settings, so that it can be made again on ones that were stored since."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    caches: str
    """The folder whose `data/` holds the embeddings."""
    sources: tuple[Place, ...] = ()
    batches: tuple[Batch, ...] = ()
    parent: str | None = None
    """Where the saved model that stands in for the source came from."""
    method: str = "auto"
    seed: int = 0
    options: dict[str, Any] = {}
    draw: int = 0
    """The seed of the check images' order: the one that the project started with."""
    reserve: float | None = None
    """The place in that order at which the reserve ends. The first fit sets it."""
    name: str | None = None
    """The project's name in the model registry."""

    @property
    def live(self) -> tuple[Batch, ...]:
        """The batches that make up the target."""
        return tuple(batch for batch in self.batches if not batch.retired)

    def changed(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def restarted(self, parent: str | None, targets: Sequence[Place], caches: Path) -> Self:
        """With no source and no option. Of the batches, only those named again are kept."""
        paths = {place.path for place in targets}
        kept = tuple(batch for batch in self.live if paths.issuperset(batch.paths))
        lasting = self.model_dump(include={"draw", "reserve", "name"})
        return type(self)(caches=str(caches), parent=parent, batches=kept, **lasting)

    def with_sources(self, places: Sequence[Place]) -> Self:
        if places and self.parent:
            raise SettingsError(
                f"The saved model '{self.parent}' cannot be pooled. It must be the only source."
            )
        held = {place.path for place in self.sources}
        new = {place.path: place for place in places if place.path not in held}
        return self.changed(sources=(*self.sources, *new.values()))

    def with_targets(self, places: Sequence[Place], tags: Mapping[str, str] | None = None) -> Self:
        """Each folder, table or feature file is a batch, and so are all the image files.

        A place that is named again stays the batch that it was, unless it was overwritten.
        """
        added = time.time() if self.batches else 0.0
        held = {path for batch in self.live if len(batch.places) > 1 for path in batch.paths}
        files = [p for p in places if is_image_file(p.path) and p.path not in held]
        additions = [[place] for place in places if not is_image_file(place.path)]
        batches = list(self.batches)
        for addition in filter(None, [*additions, files]):
            paths = [place.path for place in addition]
            same = next((b for b in batches if b.paths == paths and not b.retired), None)
            if same and same.places[0].is_unchanged:
                pairs = zip(same.places, addition, strict=True)
                again = tuple(new if new.root else old for old, new in pairs)
                update = {"tags": {**same.tags, **(tags or {})}, "places": again}
                batches[batches.index(same)] = same.model_copy(update=update)
                continue
            if same:
                batches[batches.index(same)] = same.model_copy(update={"retired": True})
            wanted = "images" if addition is files else name_of(Path(paths[0]))
            name = free_name(wanted, {batch.name for batch in batches})
            batches.append(Batch(name=name, places=tuple(addition), added=added, tags=tags or {}))
        return self.changed(batches=tuple(batches))

    def retiring(self, names: Collection[str]) -> Self:
        for name in set(names) - {batch.name for batch in self.batches}:
            raise SettingsError(unknown_name("batch", name, [batch.name for batch in self.live]))
        retired = {"retired": True}
        batches = (b.model_copy(update=retired) if b.name in names else b for b in self.batches)
        settings = self.changed(batches=tuple(batches))
        if not settings.live:
            raise SettingsError("That would retire every batch. Add the new images with it.")
        return settings

    def with_options(self, given: Mapping[str, Any]) -> Self:
        """`given` may also hold the method and the seed."""
        given = json.loads(json.dumps(merged(given), default=_plain))
        method = given.pop("method", self.method)
        seed = given.pop("seed", self.seed)
        options = self.options
        if "backbone" in given and given["backbone"] != options.get("backbone"):
            options = {key: value for key, value in options.items() if key not in _OF_A_BACKBONE}
        paths = {key: _absolute(given[key]) for key in PATH_OPTIONS if key in given}
        return self.changed(method=method, seed=seed, options=merged(options, given | paths))

    def without_option(self, name: str) -> Self:
        return self.changed(options={k: v for k, v in self.options.items() if k != name})

    def with_places(self, located: Mapping[str, Place]) -> Self:
        """With these in the stead of the places at those paths."""

        def followed(places: Iterable[Place]) -> tuple[Place, ...]:
            return tuple(located.get(place.path, place) for place in places)

        batches = (
            b if b.retired else b.model_copy(update={"places": followed(b.places)})
            for b in self.batches
        )
        return self.changed(sources=followed(self.sources), batches=tuple(batches))


def free_name(wanted: str, taken: Collection[str]) -> str:
    names = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
    return next(name for name in names if name not in taken)


def checked_tags(tags: Mapping[str, Any] | Iterable[str] | None) -> dict[str, str]:
    """From a mapping, or from texts such as `site=north`."""
    if isinstance(tags, Mapping):
        pairs = [(str(key), str(value)) for key, value in tags.items()]
    else:
        texts = [tags] if isinstance(tags, str) else tags or ()
        pairs = [(text.partition("=")[0], text.partition("=")[2]) for text in texts]
    by_key: dict[str, str] = {}
    for key, value in ((key.strip(), value.strip()) for key, value in pairs):
        if not (key and value) or len(key + value) > _LONGEST_TAG:
            raise SettingsError(
                f"The tag {quoted([key])} cannot be used. Write it as KEY=VALUE, such as "
                f"site=north, in at most {_LONGEST_TAG} characters."
            )
        if key in OWN_TAGS:
            raise SettingsError(f"Every image has the tag '{key}' already. Choose another key.")
        if by_key.setdefault(key, value) != value:
            raise SettingsError(f"The tag {quoted([key])} has two values. Give one.")
    return by_key


def _absolute(value: Any) -> Any:
    """An option with paths that hold in any current folder."""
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
