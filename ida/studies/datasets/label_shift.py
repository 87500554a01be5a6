"""Targets whose class proportions differ from the source's, for the studies."""

import numpy as np

from ida.data.domain import Domain
from ida.data.target_labels import UNKNOWN
from ida.errors import DataError

_TAIL_SHARE = 0.1
"""The share of its images that the last class of a long tail keeps."""


def cut_classes(target: Domain) -> Domain:
    """Keep every third class of the sorted names, so that two thirds are absent."""
    kept = set(_classes(target)[::3])
    return target.take(i for i, sample in enumerate(target.samples) if sample.label in kept)


def long_tail(target: Domain, seed: int) -> Domain:
    """Thin the classes, in a seeded order, geometrically from all their images to a tenth.

    Every class keeps an image, so none is absent.
    """
    classes = _classes(target)
    numbers = target.class_numbers(classes)
    random = np.random.default_rng(seed)
    shares = np.geomspace(1, _TAIL_SHARE, len(classes))
    kept: list[int] = []
    for number, share in zip(random.permutation(len(classes)), shares, strict=True):
        # By content, so that the choice does not depend on the order of the files.
        rows = sorted(np.flatnonzero(numbers == number), key=lambda i: target.samples[i].key)
        kept.extend(random.permutation(rows)[: max(1, round(share * len(rows)))].tolist())
    return target.take(sorted(kept))


def open_classes(source: Domain, target: Domain) -> tuple[Domain, Domain]:
    """The first third of the sorted classes is known, and the last third unknown.

    On Office-31 that is the usual split: ten known classes, and eleven unknown.
    """
    third = max(2, len(source.classes) // 3)
    known, unknown = set(source.classes[:third]), set(source.classes[2 * third :])
    source = source.take(i for i, sample in enumerate(source.samples) if sample.label in known)
    target = target.take(i for i, s in enumerate(target.samples) if s.label in known | unknown)
    return source, target.with_labels(
        s.label if s.label in known else UNKNOWN for s in target.samples
    )


def _classes(target: Domain) -> tuple[str, ...]:
    if not target.classes:
        raise DataError(
            f"'{target.name}' has no labels, so its class proportions cannot be changed. "
            "Give a labelled target."
        )
    return target.classes
