"""Targets whose class proportions differ from the source's, for the studies."""

import numpy as np

from ida.data.domain import Domain
from ida.data.target_labels import UNKNOWN

_TAIL_SHARE = 0.1
"""The share of its images that the last class of a long tail keeps."""


def cut_classes(target: Domain) -> Domain:
    """Keep every third class of the sorted names, so that two thirds are absent."""
    kept = set(target.classes[::3])
    return target.where(lambda sample: sample.label in kept)


def long_tail(target: Domain, seed: int) -> Domain:
    """Thin the classes, in a seeded order, geometrically from all their images to a tenth.

    Every class keeps an image, so none is absent.
    """
    classes = target.classes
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
    known = set(source.classes[:third])
    unknown = set(source.classes[2 * third :])
    target = target.where(lambda sample: sample.label in known | unknown)
    labels = (sample.label if sample.label in known else UNKNOWN for sample in target.samples)
    return source.where(lambda sample: sample.label in known), target.with_labels(labels)
