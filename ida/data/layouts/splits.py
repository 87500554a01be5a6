"""Which level of a tree of folders names the classes, below its wrappers and splits."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ida import storage
from ida.console import log
from ida.data.classes import class_key, means_unlabelled
from ida.data.folders import Parts
from ida.data.spreadsheet import text_of
from ida.data.wording import quoted

SPLITS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
# These also occur in the names of classes, so they count only with other signs.
_PARTS = SPLITS | {
    *("trainval", "dev", "eval", "evaluation", "holdout", "pred", "unlabeled", "unlabelled"),
    *("extra", "fold", "split", "batch", "shard"),
}
_WRAPPERS = SPLITS | {"images", "labeled", "labelled"}
_DATE = re.compile(r"(?:19|20)[0-9]{2}(?:[-_.]?[0-9]{2}){0,2}")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_JOINED = re.compile(r"(?<=[a-z])(?:sets?|data|images)$")


def class_level(folder: Path, files: Sequence[Parts]) -> tuple[int, str | None]:
    """The level, and a message where the one below it could hold the classes just as well."""
    level = 0
    while True:
        inside: dict[str, set[str]] = {}
        for parts in files:
            if len(parts) > level + 1 and not any(map(means_unlabelled, parts[: level + 1])):
                # Unpacking makes `monday/monday/mug`, and exports `monday/images/mug`.
                subs = sorted(parts[level + 1 : -1], key=(parts[level], "images").__contains__)
                inside.setdefault(parts[level], set()).update(subs[:1])
        names = sorted(inside)
        below = sorted(set().union(*inside.values()))
        if len(names) > 1 and _are_splits(inside):
            log.info("'%s': %s are read as parts of one domain.", folder, quoted(names))
        elif names != ["images"] and not (len(names) == 1 and below):
            if not _has_two_readings(inside, below):
                return level, None
            listed = _listed_classes(folder)
            if listed.intersection(map(class_key, names)):
                return level, None
            if not any(class_key(name) in listed for p in files for name in p[level + 1 : -1]):
                return level, (
                    f"The classes of '{folder}' could be the folders {quoted(names, 4)}, or the "
                    f"folders in those, {quoted(below, 4)}. To choose, write the classes' names, "
                    f"one on each line, in '{folder / 'classes.txt'}'."
                )
        level += 1


def _words(name: str) -> set[str]:
    return {_JOINED.sub("", word.lower()) for word in _WORD.findall(name)}


def _named_as_splits(names: Collection[str]) -> bool:
    """The names differ only in a split's word, as `seg_train` and `seg_test` do."""
    if {name.lower() for name in names} <= SPLITS:
        return True
    words = [_words(name) for name in names]
    return (
        len({frozenset(name_words & SPLITS) for name_words in words} - {frozenset()}) > 1
        and all(name_words & _PARTS for name_words in words)
        and _otherwise_equal(words)
    )


def _otherwise_equal(words: Sequence[set[str]]) -> bool:
    return len({frozenset(name_words - _PARTS) for name_words in words}) == 1


def _are_splits(inside: Mapping[str, set[str]]) -> bool:
    if _named_as_splits(inside):
        return True
    shared = sum(n > 1 for n in Counter(sub for subs in inside.values() for sub in subs).values())
    if shared < 2 or _named_as_splits(set().union(*inside.values())):
        return False
    words = [_words(name) for name in inside]
    kinds = {word[:3] for name_words in words for word in name_words & SPLITS}
    # Many classes can hold a `train` and a `test_tube`, so most names must be those of parts.
    parts = sum(bool(name_words & _PARTS) for name_words in words)
    if len(kinds) > 1:
        return 2 * parts > len(words)
    return parts == len(words) and _otherwise_equal(words)


def _has_two_readings(inside: Mapping[str, set[str]], below: Sequence[str]) -> bool:
    """`mug/camera1` and `monday/mug` have the same shape, and only the user knows which it is."""
    if len(below) < 2 or _named_as_splits(below) or all(map(_DATE.fullmatch, below)):
        return False
    counts = Counter(sub for subs in inside.values() for sub in subs)
    sharing = sum(any(counts[sub] > 1 for sub in subs) for subs in inside.values())
    under_initials = all(
        len(name) == 1 and subs and {sub[0].lower() for sub in subs} == {name.lower()}
        for name, subs in inside.items()
    )
    wraps = any(len(subs) > 1 and name.lower() in _WRAPPERS for name, subs in inside.items())
    return 2 * sharing > len(inside) or under_initials or wraps


def _listed_classes(folder: Path) -> set[str]:
    file = folder / "classes.txt"
    return set(map(class_key, text_of(file).split("\n"))) if storage.is_file(file) else set()
