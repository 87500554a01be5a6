"""The target labels that a user hands over. They train, and so are never scored on."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ida.console import log
from ida.data.classes import class_key, class_order
from ida.data.domain import Domain
from ida.errors import DataError

UNKNOWN = "unknown"
"""The label of an image of no known class."""


@dataclass(frozen=True, eq=False)
class TargetLabels:
    classes: Mapping[str, str | None] = field(default_factory=dict)
    """By sample key. None for an image that is of none of the classes."""

    def __len__(self) -> int:
        return len(self.classes)

    def added_to(self, classes: Sequence[str]) -> tuple[str, ...]:
        """The classes, and after them those that only these labels have."""
        new = {name for name in self.classes.values() if name is not None} - set(classes)
        return (*classes, *sorted(new, key=class_order))


def is_unknown(label: str, classes: Sequence[str]) -> bool:
    """Whether a label says "none of these", and does not name a class of that very name."""
    return class_key(label) == UNKNOWN and UNKNOWN not in map(class_key, classes)


def refuse_class_named_unknown(classes: Sequence[str]) -> None:
    if names := [name for name in classes if class_key(name) == UNKNOWN]:
        raise DataError(
            f"The class '{names[0]}' could not be told from an image of no known class. Rename it, "
            "for example to 'other', or leave --unknown out."
        )


def target_labels(labelled: Domain, classes: Sequence[str]) -> TargetLabels:
    """The labels of a domain, in the spelling of `classes`."""
    spelling = {class_key(name): name for name in classes}
    found: dict[str, str | None] = {}
    for sample in labelled.samples:
        assert sample.label is not None
        name = None
        if not is_unknown(sample.label, classes):
            name = spelling.setdefault(class_key(sample.label), sample.label)
        if found.setdefault(sample.key, name) != name:
            raise DataError(
                f"'{sample.path}', or a copy of it, is labelled both "
                f"'{found[sample.key] or UNKNOWN}' and '{sample.label}'. Keep one label."
            )
    labels = TargetLabels(found)
    for name in labels.added_to(classes)[len(classes) :]:
        nearest = difflib.get_close_matches(name, classes, n=1)
        hint = f" If you meant '{nearest[0]}', correct it and run again." if nearest else ""
        log.warning("The labels add the class '%s'.%s", name, hint)
    return labels
