"""A project: its settings, its log and its images, and the one snapshot that follows from them."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ida.console import collecting, log
from ida.data.domain import Domain, pool
from ida.data.reading import Places, listed
from ida.data.wording import command_line, quoted
from ida.errors import DataError, IdaError, ModelError
from ida.evidence.draw import Order
from ida.files import atomic, is_writable
from ida.fitting.parent import inherited
from ida.fitting.settings import RunSettings, checked_settings
from ida.models.model import Model
from ida.models.saved import read_card, write_model
from ida.project import migration
from ida.project.catalogue import Catalogue, with_ids
from ida.project.events import SourceClass
from ida.project.git_files import write_git_files
from ida.project.history import History
from ida.project.inbox import Inbox
from ida.project.inputs import Inputs, awaiting_images, checked_inputs
from ida.project.loading import TRAINING_INDEX, is_model, open_model, read_saved
from ida.project.log import Log
from ida.project.notices import Notices
from ida.project.output_folder import locked, reading
from ida.project.pictures import Pictures
from ida.project.places import Home, places_of
from ida.project.settings import Settings
from ida.project.settings_file import SETTINGS, read_settings, write_settings
from ida.project.stamp import STAMP, Stamp
from ida.project.state import State
from ida.tracking.names import plain_name
from ida.workspace import Workspace

Change = Callable[[Settings], Settings]

_PARENT = "parent"


class Project:
    """Any thread may add to the log, and take a snapshot. `workspace` holds the registry."""

    def __init__(
        self,
        folder: str | Path,
        workspace: Workspace,
        is_new: bool = False,
        at_most: int | None = None,
    ) -> None:
        self.folder = Path(folder).expanduser()
        self.workspace = workspace
        if not (is_new or self.exists(self.folder)):
            raise DataError(
                f"'{self.folder}' is no project. Name the --out folder of an `ida adapt`, or start "
                f"one: ida adapt SOURCE TARGET --out {self.folder}"
            )
        self.home, self.log = Home(self.folder), Log(self.folder)
        self.inbox, self.notices = Inbox(self.folder), Notices(self.folder)
        self.is_kept = True
        """False for one in a temporary folder."""
        self.at_most = at_most
        """Where it is set, a large project is read only as a sample of so many images."""
        self._lock = threading.RLock()
        self._changes: list[Change] = []
        self._parent_place: str | None = None
        self._history = History(())
        self._catalogue: Catalogue | None = None
        self._inputs: tuple[object, Inputs, Order] | None = None
        self._state: State | None = None
        self._saved: tuple[object, Model] | None = None
        self._upgrade = migration.upgrade(self.folder, self.home, self.log, workspace, is_new)
        self._stored: tuple[object, Settings] | None = None
        self.settings = self._read_settings()
        if self._upgrade:
            self._parent_place = self._upgrade.parent
            if is_writable(self.folder) and not is_new:
                self.store()

    @staticmethod
    def exists(folder: str | Path) -> bool:
        folder = Path(folder).expanduser()
        return (folder / SETTINGS).is_file() or migration.is_of_rounds(folder)

    @classmethod
    def create(
        cls,
        folder: Path,
        source: Places,
        target: Places,
        workspace: Workspace,
        at_most: int | None = None,
        /,
        **given: Any,
    ) -> Self:
        """Read and check the images, and remember them. No image is embedded yet."""
        project = cls(folder, workspace, is_new=True, at_most=at_most)
        project.start(source, target, **given)
        project.state()
        project.store()
        return project

    @property
    def is_partial(self) -> bool:
        """Whether it knows only a sample of its images. It can then be taught, and nothing else."""
        return self._catalogue is not None and self._catalogue.is_partial

    @property
    def where(self) -> str:
        """The folder, for a command."""
        return str(self.folder) if self.is_kept else "DIR"

    def command(self, verb: str, *words: object) -> str:
        return command_line(verb, self.where, *words)

    @property
    def name(self) -> str:
        """The project's name in the model registry, or one that it could have there."""
        return self.settings.name or plain_name(self.folder.absolute().name)

    # Settings

    def start(
        self, source: Places, target: Places, /, root: str | Path | None = None, **given: Any
    ) -> None:
        """Take this source, target and options in the place of any earlier ones."""
        places = listed(source)
        models = [p for p in places if isinstance(p, str | Path) and is_model(p)][:1]
        self._parent_place = str(models[0]) if models else None
        others = [place for place in places if not (models and place is models[0])]
        sources = places_of(others, root, "source", self.folder)
        targets = places_of(target, root, "target", self.folder)

        def started(before: Settings) -> Settings:
            settings = before.restarted(self._parent_place, targets, self.workspace.root)
            settings = settings.with_sources(sources).with_targets(targets).with_options(given)
            return settings if before.batches else settings.changed(draw=settings.seed)

        self.change(started)

    def extend(
        self,
        sources: Places = (),
        targets: Places = (),
        root: str | Path | None = None,
        tags: Mapping[str, str] | None = None,
        /,
        **given: Any,
    ) -> None:
        """Add these places, and take the `given` method, seed and options."""
        more_sources = places_of(sources, root, "source", self.folder)
        more_targets = places_of(targets, root, "target", self.folder)
        self.change(lambda settings: settings.with_sources(more_sources))
        self.change(lambda settings: settings.with_targets(more_targets, tags))
        self.change(lambda settings: settings.with_options(given))

    def change(self, change: Change) -> None:
        """It counts at once, and `store` makes it again on the settings that are stored by then."""
        with self._lock:
            self.settings = change(self.settings)
            self._changes.append(change)

    @property
    def has_new_options(self) -> bool:
        """Whether the method, the seed or an option is not the one that is stored."""
        assert self._stored
        pair = self.settings, self._stored[1]
        now, stored = ((settings.method, settings.seed, settings.options) for settings in pair)
        return now != stored

    def reload(self) -> bool:
        """Take up what another process has stored. Return whether there was anything."""
        with self._lock:
            before = self._stored
            settings = self._read_settings()
            if before and self._stored and before[1] == self._stored[1]:
                return False
            for change in self._changes:
                settings = change(settings)
            self.settings = settings
            return True

    def _read_settings(self) -> Settings:
        if self._upgrade and self._upgrade.settings:
            self._stored = None, self._upgrade.settings
        elif not (self.folder / SETTINGS).is_file():
            self._stored = None, Settings(caches=str(self.workspace.root))
        else:
            stat = (self.folder / SETTINGS).stat()
            version = stat.st_ino, stat.st_mtime_ns, stat.st_size
            if not self._stored or self._stored[0] != version:
                self._stored = version, read_settings(self.folder, self.home)
        return self._stored[1]

    def store(self) -> None:
        """Write the changes of the settings, and the events that were held."""
        with locked(self.folder), self._lock:
            self.reload()
            self._store_parent()
            self.home.remember()
            write_git_files(self.folder)
            self.log.add()
            if self._upgrade and not (self.folder / STAMP).exists():
                self._upgrade.stamp.write(self.folder)
            write_settings(self.settings, self.folder, self.home)
            self._changes = []
            self._upgrade = None
            self._read_settings()
            self._keep_notes()

    def _keep_notes(self) -> None:
        """What only spares work, or a repeated message, is never worth a failure."""
        is_stored = (self.folder / SETTINGS).is_file() and not self._upgrade
        if self.is_kept and is_stored and not self.is_partial:
            with suppress(OSError):
                self.notices.store()
                self.pictures.store()

    @property
    def caches(self) -> Workspace:
        """Where the embeddings are kept."""
        is_there = os.path.isdir(self.settings.caches)
        return Workspace(Path(self.settings.caches)) if is_there else self.workspace

    @staticmethod
    def caches_of(folder: Path, workspace: Workspace) -> Workspace:
        """As `caches`, without opening the project, which may upgrade it."""
        with suppress(IdaError, OSError):
            if os.path.isdir(caches := read_settings(folder, Home(folder)).caches):
                return Workspace(Path(caches))
        return workspace

    @property
    def run_settings(self) -> RunSettings:
        settings = self.settings
        with collecting() as remarks:
            values = inherited(self._parent, settings.options)
            checked = checked_settings(values, settings.method, settings.seed)
        self.notices.tell("options", remarks)
        return checked

    @cached_property
    def _parent(self) -> Model | None:
        """The saved model that stands in for the source, if one does."""
        if not self.settings.parent:
            return None
        return open_model(self._parent_place or self.folder / _PARENT, self.caches).to_learn_from()

    def _store_parent(self) -> None:
        """An alias moves on, and a folder is adapted again, so the project keeps its own copy."""
        if not (self._parent_place and (parent := self._parent)):
            return
        copy = self.folder / _PARENT
        if (copy / "model").exists() and read_card(copy / "model").run_key == parent.card.run_key:
            return
        if copy.exists() and not is_model(copy / "model"):
            raise DataError(f"'{copy}' would be replaced, and is not ida's. Move it away.")
        with atomic(copy) as draft:
            draft.mkdir()
            write_model(parent, draft / "model", self.caches.backbones)
            if parent.training_index:
                parent.training_index.save(draft / TRAINING_INDEX)

    # The snapshot

    def history(self) -> History:
        """What the log says now. It needs no image."""
        events = self.log.events()
        history = self._history
        if history.events is not events:
            self._history = history = History(events)
        return history

    def state(self) -> State:
        """With the latest events. The images are read again only if the settings name others."""
        with self._lock:
            catalogue = self.catalogue()
            history = self.history()
            state = self._state
            if not state or state.history is not history or state.settings is not self.settings:
                inputs, order = self.inputs_with(history)
                state = State(self.settings, history, catalogue, inputs, order, self.home)
                self._state = state
            return state

    def tell(self, topic: str, notices: Iterable[str]) -> None:
        """Say those that no earlier command has said."""
        self.notices.tell(topic, notices)
        self._keep_notes()

    def tell_state(self) -> None:
        self.tell("state", self.state().notices(self.where))

    def catalogue(self) -> Catalogue:
        with self._lock:
            if self._catalogue and self._catalogue.is_of(self.settings):
                return self._catalogue
            with collecting() as remarks:
                catalogue = Catalogue(
                    self.folder, self.settings, self.home, self.caches, self.at_most
                )
            self.notices.tell("reading", remarks)
            self.change(lambda settings: settings.with_places(catalogue.found))
            self._follow_pictures(catalogue)
            self._follow_classes(catalogue)
            self._catalogue = catalogue
            return catalogue

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.folder)

    def pixels_of(self, image: str) -> str:
        return self.pictures.pixels_of(image)

    def _follow_pictures(self, catalogue: Catalogue) -> None:
        if self.is_kept and not catalogue.is_partial and (files := list(catalogue.files())):
            self.pictures.meet(files, self.caches)
            present = {sample.digest for sample in files}
            self.log.hold(self.pictures.resaved(present, self.history()))

    def _follow_classes(self, catalogue: Catalogue) -> None:
        history = self.history()
        if parent := self._parent:
            source = Domain("", (), declared=parent.classes)
        else:
            sources = (with_ids(domain, history.aliases) for domain in catalogue.sources)
            source = pool([Domain("", one.samples, declared=one.declared) for one in sources])
        news = history.classes.news_of(source)
        self.log.hold(news)
        for event in news:
            if isinstance(event, SourceClass) and event.was:
                was = quoted([event.was])
                now = quoted([event.name])
                log.warning("The source's class %s is now %s. Its answers follow it.", was, now)

    def inputs_with(self, history: History) -> tuple[Inputs, Order]:
        """The checked inputs under that history, and their order in the draw."""
        with self._lock:
            catalogue = self.catalogue()
            settings = self.settings
            classes = history.classes
            key = [
                catalogue,
                [settings.options.get(name) for name in ("unknown", "skip_unreadable")],
                [history.aliases, history.places, settings.draw],
                [classes.former_names, awaiting_images(history)],
            ]
            if not self._inputs or self._inputs[0] != key:
                options = self.run_settings
                with collecting() as remarks:
                    inputs = checked_inputs(catalogue, self._parent, history, options, self.caches)
                if self.at_most and catalogue.is_partial:
                    inputs = inputs.with_some_of_the_source(self.at_most)
                self._inputs = key, inputs, Order(inputs.images, settings.draw, history.places)
                self.notices.tell("checks", remarks)
                self._keep_notes()
            return self._inputs[1:]

    # What was saved

    @property
    def stamp(self) -> Stamp:
        return self._upgrade.stamp if self._upgrade else Stamp.read(self.folder)

    @property
    def certificate(self) -> dict[str, Any] | None:
        """As the saved model has it."""
        with suppress(ModelError):
            return read_card(self.folder / "model").policy.certificate
        return None

    @property
    def saved_model(self) -> Model | None:
        """As its files have it. None where it is missing or damaged."""
        with suppress(FileNotFoundError, ModelError), reading(self.folder):
            stat = (self.folder / "model" / "model.json").stat()
            if not self._saved or self._saved[0] != (stat.st_ino, stat.st_mtime_ns):
                model = read_saved(self.folder, self.caches, self.run_settings.device)
                self._saved = (stat.st_ino, stat.st_mtime_ns), model
            return self._saved[1]
        return None
