"""A project's images as they lie on disk now: checked, and found for each of its answers."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable, validate, with_pixel_scale
from ida.data.domain import Domain, pool
from ida.data.matching import match_domains
from ida.data.reading import is_image_file, read_labelled, read_places
from ida.data.shortcuts import colour_shortcut
from ida.data.target_labels import UNKNOWN, is_unknown
from ida.data.wording import counted, indented, quoted
from ida.errors import DataError
from ida.files import atomic
from ida.fitting.parent import parent_source
from ida.fitting.settings import RunSettings
from ida.models.model import Model
from ida.models.saved import read_card, write_model
from ida.project.answers import Answer
from ida.project.inbox import Inbox
from ida.project.loading import SEEN, is_model, open_model
from ida.project.options import Options, Place
from ida.workspace import Workspace

_PARENT = "parent"
_NAMED = 5


class Inputs(NamedTuple):
    source: Domain
    target: Domain
    """With any labels that it has, which only score the result."""
    warnings: list[str]


class Material:
    """Each part is read when it is first needed, and once."""

    def __init__(self, folder: Path, options: Options) -> None:
        self._folder, self._options = folder, options
        self.workspace = Workspace(Path(options.caches))
        self._outside: dict[str, Domain] = {}

    @cached_property
    def parent(self) -> Model | None:
        """The saved model that stands in for the source, if one does."""
        if not self._options.parent:
            return None
        place = self._folder / _PARENT if self._options.is_stored else self._options.parent
        return open_model(place, self.workspace)

    def store_parent(self) -> None:
        """An alias moves on, and a folder is adapted again, so the project keeps its own copy."""
        parent, own = self.parent, self._folder / _PARENT
        held = own / "model"
        if not parent or (held.exists() and read_card(held).run_key == parent.card.run_key):
            return
        if own.exists() and not is_model(held):
            raise DataError(f"'{own}' would be replaced, and is not ida's. Move it away.")
        with atomic(own) as draft:
            draft.mkdir()
            write_model(parent, draft / "model", self.workspace.backbones)
            if parent.seen:
                parent.seen.save(draft / SEEN)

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

    def checked(self, settings: RunSettings, answers: Iterable[Answer]) -> Inputs:
        """Each side pooled, and matched with the other. The answers may add classes."""
        workspace, labels = self.workspace, [answer.label for answer in answers if answer.label]
        added = [label for label in labels if not is_unknown(label, ())]
        open_set = settings.unknown or UNKNOWN in labels
        # Each source may come from another camera, and so gets its own pixel scale.
        sources = [with_pixel_scale(domain, workspace) for domain in self.sources]
        warnings: list[str] = []
        warn = (lambda _: None) if self.parent else warnings.append
        readable, faults, skip = [], [], settings.skip_unreadable
        for domain in match_domains(sources, self.targets, added, open_set, warn):
            # Both sides are checked before either is refused, so one message lists every file.
            try:
                readable.append(drop_or_refuse_unreadable(domain, workspace, skip=skip))
            except DataError as error:
                faults.append(str(error))
        if faults:
            raise DataError("\n".join(faults))
        source, target = readable
        warnings += validate(source, target, workspace, self.parent is not None)
        warnings += filter(None, [colour_shortcut(source, target, workspace)])
        return Inputs(source, target, warnings)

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
            if image := self._image_of(answer):
                found.append(image.with_labels([answer.label]))
            else:
                missing.append(answer.path)
        if missing:
            log.warning(
                "Missing, or replaced by another image: %s. Each answer is kept, and counts again "
                "when its image is back in the target:%s",
                *(counted(len(missing), "image"), indented(missing, _NAMED)),
            )
        return replace(pool(found), name=name) if found else Domain(name, ())

    def _image_of(self, answer: Answer) -> Domain | None:
        """From the target, or else from where it lay, or from the inbox's copy."""
        digest = answer.digest
        if digest in self._rows:
            domain, row = self._rows[digest]
            return domain.take([row])
        paths = list(self._options.whereabouts(answer.path)) if answer.path else []
        if copy := Inbox(self._folder).answered(digest):
            paths.append(str(copy))
        for path in paths:
            exists = os.path.isfile(path) or os.path.isfile(path.rpartition("#")[0])
            if digest in self._outside or not exists:
                continue
            shown = os.path.relpath(path) if path.startswith(os.path.abspath("")) else path
            with suppress(DataError):
                one = read_labelled({shown: "any"}, None)
                one = drop_or_refuse_unreadable(one, self.workspace, skip=False)
                is_alike = (one.vectors is None) == (self.targets[0].vectors is None)
                if is_alike and one.samples[0].digest == digest:
                    self._outside[digest] = one
        return self._outside.get(digest)

    def _read(self, places: Sequence[Place], role: str) -> list[tuple[Domain, bool]]:
        """Each domain, and whether it is measured. Single images come last, as one domain."""
        found, gone = [], []
        files: dict[bool, list[Place]] = {}
        for place in places:
            if not self._options.find(place):
                gone.append(place.path)
            elif is_image_file(place.path):
                files.setdefault(place.measured, []).append(place)
            else:
                root = None if place.root == os.path.abspath("") and place.implied else place.root
                (domain,) = read_places(place.shown, root, role, self.workspace)
                place.note(domain)
                found.append((domain, place.measured))
        if gone and (role == "source" or len(gone) == len(places)):
            raise DataError(
                f"The {role} {quoted(gone)} is gone. The answers are kept. Name its new place: "
                f"ida adapt SOURCE TARGET --out {self._folder}"
            )
        if gone:
            log.warning("Left out, as it is gone: %s.", quoted(gone))
        for measured, own in files.items():
            (domain,) = read_places([place.shown for place in own], None, role)
            for place, sample in zip(own, domain.samples, strict=True):
                place.landmark = ("", sample.digest) if os.path.isfile(place.path) else None
            found.append((domain, measured))
        return found
