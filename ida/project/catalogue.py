"""A project's images as they lie on disk now: each with its id, its batch and its tags."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ida import storage
from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain, Sample, is_many, pool
from ida.data.images import pixel_digest
from ida.data.reading import is_image_file, read_labelled, read_places
from ida.data.wording import quoted
from ida.errors import DataError
from ida.project.events import Answered
from ida.project.inbox import Inbox
from ida.project.places import Home, Place, Search
from ida.project.settings import OWN_TAGS, Batch, Settings
from ida.workspace import Workspace


class Catalogue:
    """It is read once. A sample has its file's digest here, and may have another id."""

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        home: Home,
        workspace: Workspace,
        at_most: int | None = None,
    ) -> None:
        """With `at_most`, only a sample of a large batch is read."""
        self._at_most = at_most
        self._folder = folder
        self._settings = settings
        self._home = home
        self._workspace = workspace
        self._search = Search(os.path.dirname(home.folder), settings.caches)
        self._outside: dict[str, Domain] = {}
        self.found: dict[str, Place] = {}
        """Each place as it was found, by the path that the settings have for it."""
        self.sources = self._read_sources()
        self.batches = self._read_batches()
        """By name, without those that are retired or gone."""

    @property
    def is_partial(self) -> bool:
        """Whether a first model is made from a sample of the source or of the target."""
        is_large = self._at_most and any(is_many(one, self._at_most) for one in self.sources)
        return bool(is_large) or any(batch.unread for batch in self.batches.values())

    def is_of(self, settings: Settings) -> bool:
        """Whether these settings name the same images."""
        return _layout(settings) in map(_layout, self._settings_then_and_now)

    @cached_property
    def _settings_then_and_now(self) -> tuple[Settings, Settings]:
        return self._settings, self._settings.with_places(self.found)

    def files(self) -> Iterator[Sample]:
        """The source's and the target's images. A row of features has no file of its own."""
        for domain in (*self.sources, *self.batches.values()):
            if domain.vectors is None:
                yield from domain.samples

    def batch_by_path(self) -> dict[str, str]:
        """Where batches overlap, the first one has the image."""
        batches = reversed(self.batches.items())
        return {sample.path: name for name, domain in batches for sample in domain.samples}

    def tag_names(self, batches: Sequence[Batch]) -> list[str]:
        given = (key for batch in batches for key in batch.tags)
        columns = (name for domain in self.batches.values() for name in domain.columns)
        return list(dict.fromkeys([*OWN_TAGS, *given, *columns]))

    def tags_of(self, path: str, batch: Batch) -> dict[str, str]:
        """A target image's. Its own cell in a table comes before the tag of its whole batch."""
        columns = self.batches[batch.name].columns
        cells = {name: cells[path] for name, cells in columns.items() if cells.get(path)}
        folder = os.path.dirname(storage.absolute(path))
        start = batch.places[0].path
        is_below = folder.startswith(start + os.sep)
        folder = os.path.relpath(folder, start) if is_below else os.path.basename(folder)
        return batch.tags | cells | {"batch": batch.name, "folder": folder}

    def elsewhere(self, image: str, answer: Answered, aliases: Mapping[str, str]) -> Domain | None:
        """An answered image that the target lacks: where it lay, or the project's own copy."""
        if image not in self._outside:
            for candidate in self._candidates(image, answer):
                sample = candidate.samples[0]
                is_alike = (candidate.vectors is None) == (self._first.vectors is None)
                if is_alike and _is_picture(sample, image, answer, aliases):
                    self._outside[image] = with_ids(candidate, {sample.digest: image})
                    break
        return self._outside.get(image)

    @property
    def _first(self) -> Domain:
        return next(iter(self.batches.values()))

    def _candidates(self, image: str, answer: Answered) -> Iterator[Domain]:
        paths = self._home.candidates(answer.path) if answer.path else []
        if copy := Inbox(self._folder).answered(image):
            paths.append(str(copy))
        for path in paths:
            if storage.is_file(path) or storage.is_file(path.rpartition("#")[0]):
                shown = os.path.relpath(path) if path.startswith(os.path.abspath("")) else path
                with suppress(DataError):
                    image_read = read_labelled({shown: "any"}, None)
                    yield drop_or_refuse_unreadable(image_read, self._workspace, skip=False)
        for domain, rows in self._retired:
            if answer.image in rows:
                with suppress(DataError):
                    image_read = domain.take([rows[answer.image]])
                    yield drop_or_refuse_unreadable(image_read, self._workspace, skip=False)

    @cached_property
    def _retired(self) -> list[tuple[Domain, dict[str, int]]]:
        """What is left of the retired batches, each with its rows by digest."""
        retired = []
        for batch in (batch for batch in self._settings.batches if batch.retired):
            with suppress(DataError):
                domain = pool([self._read_place(place, "target") for place in batch.places])
                retired.append((domain, {s.digest: row for row, s in enumerate(domain.samples)}))
        return retired

    def _read_sources(self) -> list[Domain]:
        places, gone = self._locate(self._settings.sources)
        if gone:
            raise self._gone("source", gone)
        return self._read(places, "source")

    def _read_batches(self) -> dict[str, Domain]:
        batches = {}
        gone = []
        for batch in self._settings.live:
            places, lacking = self._locate(batch.places)
            gone += lacking
            if places:
                (batches[batch.name],) = self._read(places, "target")
        if gone and not batches:
            raise self._gone("target", gone)
        if gone:
            log.warning("Left out, as it is gone: %s.", quoted(gone))
        return batches

    def _gone(self, role: str, paths: list[str]) -> DataError:
        return DataError(
            f"The {role} {quoted(paths)} is gone. The answers are kept. Name its new place: "
            f"ida adapt SOURCE TARGET --out {self._folder}"
        )

    def _locate(self, places: Sequence[Place]) -> tuple[dict[str, Place], list[str]]:
        """Those that are found, by their former paths, and the paths of the others."""
        located = {}
        gone = []
        for place in places:
            if not (now := self._search.find(place)):
                gone.append(place.path)
                continue
            if now.path != place.path:
                log.warning("'%s' has moved to '%s'.", place.path, now.path)
            located[place.path] = now
        return located, gone

    def _read(self, places: Mapping[str, Place], role: str) -> list[Domain]:
        """Single images come last, as one domain."""
        files = {key: place for key, place in places.items() if is_image_file(place.path)}
        domains = []
        for key, place in places.items():
            if key not in files:
                domains.append(self._read_place(place, role))
                self.found[key] = place.noted(domains[-1])
        if files:
            (images,) = read_places(
                [place.shown for place in files.values()], None, role, self._workspace
            )
            domains.append(images)
            for row, (key, place) in enumerate(files.items()):
                self.found[key] = place.noted(images.take([row]))
        return domains

    def _read_place(self, place: Place, role: str) -> Domain:
        root = None if place.root == os.path.abspath("") and place.implied else place.root
        at_most = self._at_most if role == "target" else None
        return read_places(place.shown, root, role, self._workspace, at_most)[0]


def with_ids(domain: Domain, aliases: Mapping[str, str]) -> Domain:
    """Each picture under the id that it had first."""

    def identified(sample: Sample) -> Sample:
        image = aliases.get(sample.digest, sample.digest)
        if image == sample.digest:
            return sample
        return sample._replace(digest=image, resaved=sample.digest)

    return replace(domain, samples=tuple(map(identified, domain.samples))) if aliases else domain


def _is_picture(sample: Sample, image: str, answer: Answered, aliases: Mapping[str, str]) -> bool:
    if aliases.get(sample.digest, sample.digest) == image:
        return True
    return bool(answer.pixels) and answer.pixels == pixel_digest(sample.path, sample.digest)


def _layout(settings: Settings) -> object:
    def where(places: Sequence[Place]) -> list[tuple[str, str | None]]:
        return [(place.path, None if place.implied else place.root) for place in places]

    batches = [(batch.name, batch.retired, where(batch.places)) for batch in settings.batches]
    return where(settings.sources), batches, settings.caches
