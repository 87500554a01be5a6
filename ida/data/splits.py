"""Which level of a tree of folders names the classes, below its wrappers and splits."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ida.console import log
from ida.data.wording import quoted

SPLITS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
# These also occur in the names of classes, so they count only with other signs.
_PARTS = SPLITS | {
    *("trainval", "dev", "eval", "evaluation", "holdout", "pred", "unlabeled", "unlabelled"),
    *("extra", "fold", "split", "batch", "shard"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_JOINED = re.compile(r"(?<=[a-z])(?:sets?|data|images)$")


def class_level(folder: Path, images: Sequence[tuple[str, ...]]) -> int:
    level = 0
    while True:
        inside: dict[str, set[str]] = {}
        for parts in images:
            if len(parts) > level + 1:
                inside.setdefault(parts[level], set()).update(parts[level + 1 : -1][:1])
        names = sorted(inside)
        if len(names) > 1 and _are_splits(inside):
            log.info("'%s': %s are read as parts of one domain.", folder, quoted(names))
        elif names != ["images"] and not (len(names) == 1 and inside[names[0]]):
            _note_other_reading(folder, inside)
            return level
        level += 1


def _words(name: str) -> set[str]:
    return {_JOINED.sub("", word.lower()) for word in _WORD.findall(name)}


def _named_as_splits(names: Collection[str]) -> bool:
    """The names differ only in a split's word, as `seg_train` and `seg_test` do."""
    if {name.lower() for name in names} <= SPLITS:
        return True
    words = [_words(name) for name in names]
    return (
        len({frozenset(own & SPLITS) for own in words} - {frozenset()}) > 1
        and all(own & _PARTS for own in words)
        and _otherwise_equal(words)
    )


def _otherwise_equal(words: Sequence[set[str]]) -> bool:
    return len({frozenset(own - _PARTS) for own in words}) == 1


def _are_splits(inside: Mapping[str, set[str]]) -> bool:
    if _named_as_splits(inside):
        return True
    shared = sum(n > 1 for n in Counter(sub for subs in inside.values() for sub in subs).values())
    if shared < 2 or _named_as_splits(set().union(*inside.values())):
        return False
    words = [_words(name) for name in inside]
    kinds = {word[:3] for own in words for word in own & SPLITS}
    # Many classes can hold a `train` and a `test_tube`, so most names must be those of parts.
    parts = sum(bool(own & _PARTS) for own in words)
    if len(kinds) > 1:
        return 2 * parts > len(words)
    return parts == len(words) and _otherwise_equal(words)


def _note_other_reading(folder: Path, inside: Mapping[str, set[str]]) -> None:
    """`mug/2023` and `monday/mug` have the same shape, and only the user knows which it is."""
    if len(inside) < 2:
        return
    common, every = set.intersection(*inside.values()), set().union(*inside.values())
    if len(common) > 1 and 2 * len(common) >= len(every) and not _named_as_splits(common):
        log.warning(
            "'%s': %s are read as the classes, but each holds the folders %s. If those are the "
            "classes, give each outer folder as a domain of its own; several are pooled.",
            *(folder, quoted(sorted(inside), 4), quoted(sorted(common), 4)),
        )
