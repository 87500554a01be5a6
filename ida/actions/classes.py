"""`ida classes`: add, rename, merge and drop. Only the log changes, and no file of the source."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ida.actions.amending import amend
from ida.actions.ship import behind
from ida.console import log
from ida.data.classes import class_key, class_name
from ida.data.target_labels import UNKNOWN
from ida.data.wording import quoted
from ida.errors import SettingsError, unknown_name
from ida.project.classes import Classes
from ida.project.events import ClassAdded, ClassDropped, ClassRenamed, Event
from ida.project.intake import take_in
from ida.project.output_folder import writable
from ida.project.project import Project
from ida.project.settings import free_name
from ida.project.state import State
from ida.workspace import Workspace

Names = str | Iterable[str]
Renames = Mapping[str, str] | Iterable[Sequence[str]] | Sequence[str]

_LONGEST_NAME = 1000


class ClassRow(NamedTuple):
    name: str
    source_images: int
    answers: int
    former_names: list[str]


def classes(
    folder: str | Path, *, add: Names = (), rename: Renames = (), drop: Names = ()
) -> list[ClassRow]:
    """Change a project's classes, fit its model again, and return the classes that it has then.

    `rename` maps old names to new ones, and classes that come to share a name are merged.
    """
    project = Project(folder, Workspace())
    take_in(project)
    events, done = class_changes(project.state(), add, rename, drop)
    if events:
        writable(project.folder)
        amend(project, events)
    for line in done:
        log.info("%s", line)
    for line in _consequences(project) if events else ():
        log.info("%s", line)
    project.tell_state()
    return class_rows(project.state())


def _consequences(project: Project) -> list[str]:
    """A proof that has ended was named when the model was saved."""
    said = []
    if proof := project.certificate:
        said.append(
            f"The proof of {proof['max_error']:g} % was judged again, and holds. The model "
            f"answers about {proof['answered']:.0f} % of new images."
        )
    if outdated := behind(project):
        said.append(outdated)
    return said


def class_changes(
    state: State, add: Names, rename: Renames, drop: Names
) -> tuple[list[Event], list[str]]:
    """The events to store, and what they do."""
    edit = _Edit(state)
    edit.add(_listed(add))
    edit.rename(_pairs(rename))
    edit.drop(_listed(drop))
    if edit.events:
        edit.require_two()
    return edit.events, edit.done


def class_rows(state: State) -> list[ClassRow]:
    images = Counter(sample.label for sample in state.inputs.source.samples)
    answers = Counter(state.text_of(answer.label) for answer in state.history.settled.values())
    former = state.history.classes.former_names.items()
    return [
        ClassRow(name, images[name], answers[name], [old for old, now in former if now == name])
        for name in state.classes
    ]


class _Edit:
    """The events of one command. Each step sees the classes as the steps before have left them."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.events: list[Event] = []
        self.done: list[str] = []
        self._alive = {i for name in state.classes for i in state.history.classes.bearers(name)}

    @property
    def _classes(self) -> Classes:
        return Classes.of([*self._state.history.events, *self.events])

    def _ids_of(self, name: str) -> list[str]:
        classes = self._classes
        if ids := classes.bearers(name):
            return ids
        if (now := classes.names.get(classes.id_of(name))) is not None:
            raise SettingsError(f"{quoted([name])} is called {quoted([now])} now. Use that name.")
        names = [*self._state.classes, *self._state.history.proposals]
        raise SettingsError(unknown_name("class", name, names))

    def add(self, names: list[str]) -> None:
        for name in map(_checked, names):
            classes = self._classes
            # A former name is free again, and then gets a class of its own.
            ids = classes.bearers(name) or [free_name(class_key(name), classes.names)]
            is_there = name in self._state.classes and name not in self._state.only_in_answers
            if not is_there:
                self.events += [ClassAdded(class_id=class_id, name=name) for class_id in ids]
                self._alive.update(ids)
            self.done.append(f"{quoted([name])} is a class{' already' * is_there}.")

    def rename(self, pairs: list[tuple[str, str]]) -> None:
        """All at once, so that two classes can swap their names."""
        classes = self._classes
        names = dict[str, str]()
        for old, new in pairs:
            new = _checked(new)
            is_done = not classes.bearers(old) and classes.id_of(old) in classes.bearers(new)
            for class_id in () if is_done else self._ids_of(old):
                if names.setdefault(class_id, new) != new:
                    raise SettingsError(f"{quoted([old])} is given two new names. Give it one.")
        for class_id, new in names.items():
            staying = [other for other in classes.bearers(new) if other not in names]
            if staying and classes.is_dropped(new) and class_id not in classes.dropped:
                raise SettingsError(
                    f"The class {quoted([new])} was dropped. To merge with it, --add it as well. "
                    "Or choose another name."
                )
        self.events += [ClassRenamed(class_id=i, name=name) for i, name in names.items()]
        self._alive.update(names.keys() - classes.accepted)
        for new in dict.fromkeys(names.values()):
            were = list(dict.fromkeys(classes.names[i] for i in self._classes.bearers(new)))
            verb = "are merged as" if len(were) > 1 else "is now"
            self.done.append(f"{quoted(were)} {verb} {quoted([new])}.")

    def drop(self, names: list[str]) -> None:
        for name in names:
            self.events += [ClassDropped(class_id=class_id) for class_id in self._ids_of(name)]
            self.done.append(
                f"{quoted([name])} is dropped. Its answers are kept. To restore it, --add it."
            )

    def require_two(self) -> None:
        classes = self._classes
        left = {class_key(classes.names[i]) for i in self._alive - classes.dropped}
        if len(left) < 2:
            raise SettingsError("That would leave fewer than two classes. Nothing was changed.")


def _checked(name: str) -> str:
    text = class_name(name)
    if not text or not class_key(text).strip() or len(text) > _LONGEST_NAME:
        raise SettingsError(
            f"A class cannot be called {quoted([name])}. Give it a name of at most "
            f"{_LONGEST_NAME:,} characters."
        )
    if class_key(text) == UNKNOWN:
        raise SettingsError(
            f"'{UNKNOWN}' stands for an image of no class. Choose another name, such as 'other'."
        )
    return text


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _pairs(renames: Any) -> list[tuple[str, str]]:
    pairs = list(renames.items() if isinstance(renames, Mapping) else renames)
    if len(pairs) == 2 and all(isinstance(name, str) for name in pairs):
        pairs = [pairs]
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise SettingsError("Give `rename` each old name with its new one: {'disc': 'circle'}.")
    return [(str(old), str(new)) for old, new in pairs]
