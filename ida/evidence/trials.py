"""Which samples of a check set are independent trials, and what is true of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.data.seen import Recognised
from ida.data.target_labels import UNKNOWN, is_unknown
from ida.data.twins import connected, equal_pairs
from ida.data.wording import counted, quoted
from ida.errors import DataError


class NothingToScore(DataError):
    """No labelled image is left once those that trained are."""


class Trials(NamedTuple):
    rows: list[int]
    truth: list[str | None]
    """In the spelling of the classes. None for a skipped image."""
    counts: dict[str, int]
    """The fields of `Evaluation` that say what became of the samples."""


def true_names(labelled: Domain, classes: Sequence[str], others: bool) -> list[str | None]:
    """With `others`, a class that is not among `classes` is none of them. Else it is refused."""
    spelling = {class_key(name): name for name in reversed(classes)}
    lacked = [
        n for n in labelled.classes if class_key(n) not in spelling and not is_unknown(n, classes)
    ]
    if lacked and not others:
        raise DataError(
            f"'{labelled.name}' has classes that the model lacks: {quoted(lacked)}. Use its "
            f"names, {quoted(list(dict.fromkeys(classes)))}, or 'unknown' for an image of none."
        )
    # A class may bear that very name, and a model must not be right by naming it.
    none = UNKNOWN if is_unknown(UNKNOWN, classes) else "none of these"
    names: dict[str | None, str] = {n: spelling.get(class_key(n), none) for n in labelled.classes}
    first: dict[str, str] = {}
    for sample in (sample for sample in labelled.samples if sample.label is not None):
        if names[first.setdefault(sample.key, str(sample.label))] != names[sample.label]:
            raise DataError(
                f"'{sample.path}', or a copy of it, is labelled both '{first[sample.key]}' and "
                f"'{sample.label}'. Keep one label."
            )
    return [names.get(sample.label) for sample in labelled.samples]


def trials_of(labelled: Domain, truth: Sequence[str | None], found: Sequence[Recognised]) -> Trials:
    """`found` holds what each of the compared models recognises."""
    groups = connected(len(labelled), *(equal_pairs(one.groups) for one in found))
    _, trained, twin_trained, chosen = (np.any(part, 0) for part in zip(*found, strict=True))
    spent = np.isin(groups, groups[twin_trained])
    keys = [sample.key for sample in labelled.samples]
    # Which twin stands for a group depends neither on the rows' order nor on any answer of a model.
    images: dict[str, int] = {}
    for row in sorted(range(len(keys)), key=lambda row: (truth[row] is None, keys[row])):
        images.setdefault(keys[row], row)
    fresh = [row for row in images.values() if not spent[row]]
    rows = sorted({groups[row]: row for row in reversed(fresh)}.values())
    left_out, skipped = (
        int(trained[list(images.values())].sum()),
        sum(truth[r] is None for r in rows),
    )
    if skipped == len(rows):
        raise NothingToScore(
            f"Nothing is left to score: of the {counted(len(images), 'image')} of "
            f"'{labelled.name}', {len(images) - len(fresh):,} were trained on or have a twin that "
            f"was, and {len(fresh):,} have no label. "
            "Label a fresh sample: ida label DIR --count 50 --check."
        )
    counts = {
        "left_out": left_out,
        "twins_of_trained": len(images) - len(fresh) - left_out,
        "twins": len(fresh) - len(rows),
        "repeats": len(keys) - len(images),
        "skipped": skipped,
        "chosen": int(chosen[fresh].sum()),
    }
    return Trials(rows, [truth[row] for row in rows], counts)
