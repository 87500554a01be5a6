"""Pooling sources and targets, and matching their classes by name."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations, starmap
from pathlib import PurePath

from ida.console import log
from ida.data.classes import class_key
from ida.data.domain import Domain, pool, require_one_kind
from ida.data.target_labels import UNKNOWN
from ida.data.wording import counted, quoted
from ida.errors import DataError

_LETTERS = re.compile(r"(?<![^\W\d_])[^\W\d_]{1,2}(?![^\W\d_])")
_HOW_TO_LABEL = (
    "Arrange the images as <domain>/<class>/<image>, or give a list, table or feature file "
    "with labels."
)


def match_domains(
    sources: Sequence[Domain],
    targets: Sequence[Domain],
    added: Sequence[str] = (),
    open_set: bool = False,
    warn: Callable[[str], None] = log.warning,
) -> tuple[Domain, Domain]:
    """Pool each side. The target comes back in the source's spelling, or unlabelled.

    It may also hold the `added` classes. In an `open_set`, any other class becomes `unknown`.
    """
    for side, domains in (("source", sources), ("target", targets)):
        if not domains:
            raise DataError(f"No {side} was given. Give at least one.")
        for domain in domains:
            if not len(domain) and not (side == "source" and domain.declared):
                raise DataError(f"The {side} '{domain.name}' is empty. Give it some samples.")
    require_one_kind([*sources, *targets])
    source = _pooled_source(sources, warn)
    spelling = {class_key(name): name for name in (*added, *source.classes)}
    targets = [domain.knowing(spelling.values()) for domain in targets]
    if len(source.classes) < 2:
        raise DataError(
            f"The source '{source.name}' has only one class, '{source.classes[0]}', but at least "
            f"two classes are needed. {_HOW_TO_LABEL}"
        )
    pairs = permutations([*sources, *targets], 2)
    alternatives = list(filter(None, starmap(_numbering_warning, pairs)))
    if open_set and any(class_key(name) in spelling for d in targets for name in d.classes):
        targets = [_with_unknown(domain, spelling) for domain in targets]
        spelling.setdefault(UNKNOWN, UNKNOWN)
    try:
        target = pool([_matched_target(domain, spelling) for domain in targets])
    except DataError as error:
        raise DataError("\n".join([str(error), *alternatives])) from None
    for alternative in alternatives:
        warn(alternative)
    _note_gaps(source, target)
    return source, target


def _pooled_source(sources: Sequence[Domain], warn: Callable[[str], None]) -> Domain:
    """Nothing is known before the source, so a doubt about its classes is the user's to settle."""
    if messages := [
        alternative.message
        for d in sources
        for alternative in d.alternatives
        if alternative.message
    ]:
        raise DataError(messages[0])
    spelling: dict[str, str] = {}
    for domain in sources:
        # Where one source has two spellings, the commoner wins.
        counts = Counter([*(s.label for s in domain.samples if s.label), *domain.declared])
        for name, _ in counts.most_common():
            spelling.setdefault(class_key(name), name)
    _refuse_other_case([name for domain in sources for name in domain.classes])
    source = pool([_respelled(_labelled_part(domain), spelling) for domain in sources])
    shown = {sample.label for sample in source.samples}
    declared = tuple(name for name in source.classes if name not in shown)
    if declared and shown:
        warn(
            f"The source '{source.name}' has no image of {quoted(declared)}, so only a name or "
            "your labels can show what that is. If it is no class, remove its empty folder or row."
        )
    return replace(source, declared=declared, alternatives=())


def _refuse_other_case(names: Sequence[str]) -> None:
    """`Mug` is `mug`, but the case of a letter or two may be all that tells classes apart."""
    seen: dict[tuple[str, str], str] = {}
    for name in names:
        first = seen.setdefault((name.lower(), _LETTERS.sub("", name)), name)
        if first != name:
            raise DataError(
                f"'{first}' and '{name}' could be one class or two. If they are one, spell them "
                f"alike. If they are two, let more than the case differ, as in '{name}_2'."
            )


def _labelled_part(source: Domain) -> Domain:
    if not source.classes:
        raise DataError(
            f"The source '{source.name}' has no class labels, but at least two classes are "
            f"needed. {_HOW_TO_LABEL}"
        )
    loose = [s.path for s in source.samples if s.label is None]
    if not loose:
        return source
    some = counted(len(loose), "sample")
    log.warning("Left out of the source for want of a class: %s (%s).", some, quoted(loose, 3))
    return source.where(lambda sample: sample.label is not None)


def _with_unknown(target: Domain, spelling: Mapping[str, str]) -> Domain:
    others = {name for name in target.classes if class_key(name) not in spelling}
    if others - {UNKNOWN}:
        log.info("In '%s', %s are scored as unknown.", target.name, quoted(sorted(others)))
    return target.with_labels(UNKNOWN if s.label in others else s.label for s in target.samples)


def _matched_target(target: Domain, spelling: Mapping[str, str]) -> Domain:
    unknown = [name for name in target.classes if class_key(name) not in spelling]
    known = sorted(spelling.values())
    if not unknown:
        _refuse_other_case(target.classes)
        return _respelled(target, spelling)
    if len(unknown) == len(target.classes):
        log.warning(
            f"The target '{target.name}' is taken as unlabelled: none of its folders or labels "
            f"({quoted(unknown, 3)}) is a class of the source ({quoted(known, 3)})."
        )
        return target.unlabelled()
    nearest = difflib.get_close_matches(unknown[0], known, n=1)
    hint = f" Is '{unknown[0]}' the source's '{nearest[0]}'?" if nearest else ""
    raise DataError(
        f"The target '{target.name}' has classes that the source lacks: {quoted(unknown, 30)}."
        f"{hint} A model predicts the source's classes only. Rename them, add them to the source, "
        "remove them from the target, or set their images apart with --unknown."
    )


def _respelled(domain: Domain, spelling: Mapping[str, str]) -> Domain:
    names: dict[str | None, str] = {name: spelling[class_key(name)] for name in domain.classes}
    changes = [f"'{old}' as '{new}'" for old, new in names.items() if old != new]
    if not changes:
        return domain
    log.warning("Classes of '%s' are matched by name: %s.", domain.name, ", ".join(changes))
    return replace(
        domain.with_labels(names.get(s.label) for s in domain.samples),
        declared=tuple(names[name] for name in domain.declared),
        descriptions={names[name]: text for name, text in domain.descriptions.items()},
    )


def _numbering_warning(folders: Domain, listed: Domain) -> str | None:
    """Tools such as torchvision number folders from 0 in text order, where '10' is before '2'.

    The labels alone cannot tell whether that happened, so this says only that it may have.
    """
    names = sorted(folders.classes)
    if not names or not listed.classes or listed.vectors is not None:
        return None
    if not all(name.isdecimal() for name in (*names, *listed.classes)):
        return None
    values = [int(name) for name in names]
    numbers = {int(name) for name in listed.classes}
    if max(numbers) >= len(names) or 0 not in numbers.union(values):
        return None
    moved = [number for number in sorted(numbers) if values[number] != number]
    if not moved or not _named_by_folders(folders) or _named_by_folders(listed):
        return None
    return (
        f"'{folders.name}' has numbered class folders, and '{listed.name}' has class numbers, "
        "which are matched to them by value. Many tools number folders from 0 in text order, "
        f"so that {moved[0]} means the folder '{names[moved[0]]}'. If one wrote these labels, "
        "classes are mixed up and the accuracy is false: write each folder's name as its label."
    )


def _named_by_folders(domain: Domain) -> bool:
    return all(s.label is None or s.label in PurePath(s.path).parent.parts for s in domain.samples)


def _note_gaps(source: Domain, target: Domain) -> None:
    if not target.classes:
        return
    if absent := sorted(set(source.classes) - set(target.classes)):
        log.info("The target '%s' has no samples labelled %s.", target.name, quoted(absent))
    if loose := sum(s.label is None for s in target.samples):
        log.info(
            f"The target '{target.name}' has {counted(loose, 'sample')} without a label: adapted "
            "to and predicted, but not scored."
        )
