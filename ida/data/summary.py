"""What a reader found, in a line that shows a misreading at a glance."""

from collections import Counter

from ida.data.domain import Domain
from ida.data.wording import counted, printable
from ida.errors import shortened

_MOST_CLASSES = 70


def describe(domain: Domain) -> str:
    """As in `5 images, 2 classes: mug (3), pen (1); 1 without a label`."""
    size = counted(len(domain), "image" if domain.vectors is None else "row")
    classes = domain.classes
    if not classes:
        return f"{size}, no labels"
    counts = Counter(sample.label for sample in domain.samples)
    shown = [f"{printable(shortened(c, 80))} ({counts[c]:,})" for c in classes[:_MOST_CLASSES]]
    more = f" and {len(classes) - len(shown):,} more" if len(classes) > len(shown) else ""
    loose = f"; {counts[None]:,} without a label" if counts[None] else ""
    noun = "class" if len(classes) == 1 else "classes"
    return f"{size}, {len(classes):,} {noun}: {', '.join(shown)}{more}{loose}"
