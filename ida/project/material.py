"""A project's images as they lie on disk now, and which of them its answers belong to."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain, pool
from ida.data.wording import counted, indented, quoted
from ida.errors import DataError
from ida.models.model import Model
from ida.project.answers import Answer
from ida.project.fitting.parent import parent_source
from ida.project.inbox import Inbox
from ida.project.loading import open_model
from ida.project.options import Options, Place
from ida.project.reading import is_image_file, read_labelled, read_places
from ida.workspace import Workspace

PARENT = "parent"

_NAMED = 5


class Material:
    """Each part is read when it is first needed, and once."""

    def __init__(self, folder: Path, options: Options, parent: Model | None = None) -> None:
        self._folder, self._options, self._parent = folder, options, parent
        self.workspace = Workspace(Path(options.caches))
        self._outside: dict[str, Domain | None] = {}

    @cached_property
    def parent(self) -> Model | None:
        if self._parent or not self._options.parent:
            return self._parent
        return open_model(self._folder / PARENT, self.workspace)

    @cached_property
    def sources(self) -> list[Domain]:
        if self.parent:
            return [parent_source(self.parent, pool(self.targets))]
        return [domain for domain, _ in self._read(self._options.sources, "source")]

    @cached_property
    def _targets(self) -> list[tuple[Domain, bool]]:
        return self._read(self._options.targets, "target")

    @property
    def targets(self) -> list[Domain]:
        return [domain for domain, _ in self._targets]

    @cached_property
    def measured(self) -> set[str]:
        """The images that a measure speaks of."""
        return {s.digest for domain, counts in self._targets if counts for s in domain.samples}

    @cached_property
    def _rows(self) -> dict[str, tuple[Domain, int]]:
        return {s.digest: (d, row) for d in self.targets for row, s in enumerate(d.samples)}

    def holds(self, digest: str) -> bool:
        return digest in self._rows

    def path_of(self, digest: str) -> str | None:
        domain, row = self._rows.get(digest, (None, 0))
        return domain.samples[row].path if domain else None

    def images_of(self, answers: Iterable[Answer], name: str = "answers") -> Domain:
        """With their answers as labels, wherever they lie now. One that is missing is named."""
        found, missing = [], []
        for answer in answers:
            if answer.digest in self._rows:
                domain, row = self._rows[answer.digest]
                found.append(domain.take([row]).with_labels([answer.label]))
            elif outside := self._at_its_path(answer):
                found.append(outside.with_labels([answer.label]))
            else:
                missing.append(answer.path)
        if missing:
            log.warning(
                "Missing, or replaced by another image: %s. Each answer is kept, and counts again "
                "when its image is back in the target:%s",
                *(counted(len(missing), "image"), indented(missing, _NAMED)),
            )
        return replace(pool(found), name=name) if found else Domain(name, ())

    def _at_its_path(self, answer: Answer) -> Domain | None:
        copy = Inbox(self._folder).answered(answer.digest)
        places = list(self._options.whereabouts(answer.path)) if answer.path else []
        for path in [*places, str(copy)] if copy else places:
            exists = os.path.isfile(path) or os.path.isfile(path.rpartition("#")[0])
            if exists and not self._outside.get(answer.digest):
                shown = os.path.relpath(path) if path.startswith(os.path.abspath("")) else path
                try:
                    one = read_labelled({shown: "any"}, None)
                    one = drop_or_refuse_unreadable(one, self.workspace, skip=False)
                except DataError:
                    continue
                is_alike = (one.vectors is None) == (self.targets[0].vectors is None)
                if is_alike and one.samples[0].digest == answer.digest:
                    self._outside[answer.digest] = one
        return self._outside.get(answer.digest)

    def _read(self, places: Sequence[Place], role: str) -> list[tuple[Domain, bool]]:
        # A single image is not looked for: a target may have thousands.
        gone = [
            place
            for place in places
            if place.landmark
            and not os.path.exists(place.path)
            and (is_image_file(place.path, role) or not self._options.find(place))
        ]
        if gone and (role == "source" or len(gone) == len(places)):
            raise DataError(
                f"The {role} {quoted([place.path for place in gone])} is gone. The answers are "
                f"kept. Name its new place: ida adapt SOURCE TARGET --out {self._folder}"
            )
        if gone:
            log.warning("Left out, as it is gone: %s.", quoted([place.path for place in gone]))
        found, files = [], dict[bool, list[Place]]()
        for place in (
            place for place in places if not place.landmark or os.path.exists(place.path)
        ):
            if is_image_file(place.shown, role):
                files.setdefault(place.measured, []).append(place)
            else:
                root = None if place.root == os.path.abspath("") and place.implied else place.root
                (domain,) = read_places(place.shown, root, role, self.workspace)
                place.note(domain)
                found.append((domain, place.measured))
        for measured, own in files.items():
            (domain,) = read_places([place.shown for place in own], None, role)
            for place, sample in zip(own, domain.samples, strict=True):
                place.landmark = ("", sample.digest) if os.path.isfile(place.path) else None
            found.append((domain, measured))
        return found
