"""The target labels that a user hands over. They train, and so are never scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ida.data.classes import class_key, class_order
from ida.errors import DataError

UNKNOWN = "unknown"
"""The label of an image of no known class."""


@dataclass(frozen=True)
class TargetLabels:
    classes: Mapping[str, str | None] = field(default_factory=dict)
    """By sample key. None for an image that is of none of the classes."""
    volunteered: frozenset[str] = frozenset()
    """The keys of the images that nobody asked about."""
    confirmed: frozenset[str] = frozenset()
    """The keys of those whose label a person gave again, on a second look."""
    labellers: Mapping[str, int] = field(default_factory=dict)
    """By key: the same number for the same person. The default is 0."""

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
