"""A project's classes: names with stable ids, and the one place where a spelling finds its class.

Classes that bear one name are merged. Nothing else marks a merge, and no answer is rewritten.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ida.data.classes import class_key
from ida.data.descriptions import joined_descriptions
from ida.data.domain import Domain, short_id
from ida.data.target_labels import UNKNOWN
from ida.project.events import (
    NONE_OF_THESE,
    Answered,
    ClassAdded,
    ClassDropped,
    ClassRenamed,
    Event,
    Label,
    SourceClass,
)

_LANDMARKS = 8


@dataclass
class Classes:
    """All that the log says of them. Sets hold ids."""

    names: dict[str, str] = field(default_factory=dict)
    """By id, in the order in which they came."""
    former: dict[str, str] = field(default_factory=dict)
    """The id for each name that a class has had."""
    in_source: dict[str, SourceClass] = field(default_factory=dict)
    """By the key of the name that the source uses, or has used."""
    renamed: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)
    accepted: set[str] = field(default_factory=set)
    """All but those that only a program has proposed."""

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Classes":
        classes = cls()
        for event in events:
            classes._take(event)
        return classes

    def _take(self, event: Event) -> None:
        match event:
            case Answered(label=Label(kind="class", class_id=class_id)):
                if class_id not in self.names:
                    self._name(class_id, event.name)
                if not event.is_proposal:
                    self.accepted.add(class_id)
            case SourceClass(class_id=class_id):
                self.in_source.pop(class_key(event.was), None)
                self.in_source[class_key(event.name)] = event
                self.accepted.add(class_id)
                if class_id not in self.renamed:
                    self._name(class_id, event.name)
            case ClassAdded(class_id=class_id):
                self._name(class_id, event.name)
                self.added.add(class_id)
                self.accepted.add(class_id)
                self.dropped.discard(class_id)
            case ClassRenamed(class_id=class_id):
                self._name(class_id, event.name)
                self.renamed.add(class_id)
                self.accepted.add(class_id)
            case ClassDropped(class_id=class_id):
                self.dropped.add(class_id)

    def _name(self, class_id: str, name: str) -> None:
        self.names[class_id] = name
        self.former[name] = class_id

    @cached_property
    def _ids(self) -> dict[str, str]:
        """By a name's key. Today's names come before former ones."""
        former = {class_key(name): class_id for name, class_id in self.former.items()}
        return former | {class_key(name): i for i, name in reversed(self.names.items())}

    def id_of(self, name: str) -> str:
        """A new name is its own id, so two copies of a project give it the same one."""
        return self._ids.get(class_key(name), class_key(name))

    def bearers(self, name: str) -> list[str]:
        """The ids of the classes that have this name today."""
        return [i for i, known in self.names.items() if class_key(known) == class_key(name)]

    def label_of(self, text: str) -> Label:
        if class_key(text) == UNKNOWN and UNKNOWN not in self._ids:
            return NONE_OF_THESE
        return Label(class_id=self.id_of(text))

    def text_of(self, label: Label) -> str | None:
        """A class's name, `unknown` for none of them, or None for a skip."""
        if label.kind == "class":
            name = self.names.get(label.class_id, label.class_id)
            # Merged classes may spell their one name differently.
            return self.names.get(self.id_of(name), name)
        return UNKNOWN if label.kind == "none" else None

    def is_dropped(self, name: str) -> bool:
        bearers = self.bearers(name)
        return bool(bearers) and self.dropped.issuperset(bearers)

    def source_id(self, name: str) -> str:
        """A name in the source keeps its class, even once another class has taken that name."""
        noted = self.in_source.get(class_key(name))
        return noted.class_id if noted else self.id_of(name)

    def today(self, name: str) -> str:
        """The name of the class that a name in the source, or an earlier model's, stands for."""
        class_id = self.source_id(name)
        return self.names[class_id] if class_id in self.renamed else name

    @cached_property
    def former_names(self) -> dict[str, str]:
        """Today's name for each earlier one."""
        return {name: self.today(name) for name in self.former if self.today(name) != name}

    def applied_to(self, domain: Domain) -> Domain:
        """A labelled domain under today's names."""
        if not self.renamed:
            return domain
        labels = (sample.label and self.today(sample.label) for sample in domain.samples)
        described = ((self.today(name), text) for name, text in domain.descriptions.items())
        alternatives = (
            alternative._replace(
                labels={path: self.today(name) for path, name in alternative.labels.items()}
            )
            for alternative in domain.alternatives
        )
        return replace(
            domain.with_labels(labels),
            declared=tuple(dict.fromkeys(map(self.today, domain.declared))),
            descriptions=joined_descriptions(described),
            alternatives=tuple(alternatives),
        )

    def news_of(self, source: Domain) -> list[SourceClass | ClassRenamed]:
        """What the log lacks of the source's classes. A renamed one is known by its images."""
        spellings = {class_key(name): name for name in reversed(source.classes)}
        images: dict[str, set[str]] = {key: set() for key in sorted(spellings)}
        for sample in source.samples:
            if sample.label:
                images[class_key(sample.label)].add(short_id(sample.digest))
        gone = {key: noted for key, noted in self.in_source.items() if key not in images}
        news: list[SourceClass | ClassRenamed] = []
        for key, members in images.items():
            name = spellings[key]
            noted = self.in_source.get(key)
            landmarks = sorted(members)[:_LANDMARKS]
            if noted and noted.name == name and (not members or _is_held(noted, members)):
                continue
            moved = [] if noted else _moved_here(gone, members)
            if not moved:
                news.append(
                    SourceClass(class_id=self.source_id(name), name=name, landmarks=landmarks)
                )
                continue
            # Where several folders were poured into one, their classes merge.
            for earlier in moved:
                del gone[class_key(earlier.name)]
                followed = {"name": name, "landmarks": landmarks, "was": earlier.name}
                news.append(SourceClass(class_id=earlier.class_id, **followed))
                if earlier.class_id in self.bearers(earlier.name):
                    news += [
                        ClassRenamed(class_id=i, name=name) for i in self.bearers(earlier.name)
                    ]
        return news


def _is_held(noted: SourceClass, images: set[str]) -> bool:
    return 2 * len(images.intersection(noted.landmarks)) > len(noted.landmarks)


def _moved_here(gone: Mapping[str, SourceClass], images: set[str]) -> list[SourceClass]:
    return [noted for noted in gone.values() if _is_held(noted, images)]
