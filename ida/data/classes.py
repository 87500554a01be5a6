"""Class names: when two spellings mean the same class."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-][0-9]{1,2})?")
# Not at the ends ('B-' is not 'B'), nor between digits ('1-12' is not '11-2').
_SEPARATORS = re.compile(r"(?<=[^\d ]) (?=\S)|(?<=\d) (?=[^\d ])")
# As labelling tools name the folder, or the column, of images that have no label yet.
_UNLABELLED = re.compile(
    r"[\W_]*(?:un(?:labell?ed|annotated|tagged|sorted|classified|categori[sz]ed)"
    r"|(?:no|not|to)[\W_]?label(?:s|l?ed)?)(?:[\W_]?(?:images|data))?[\W_]*",
    re.IGNORECASE,
)


@lru_cache(4096)
def means_unlabelled(name: str) -> bool:
    return _UNLABELLED.fullmatch(name) is not None


def is_number(text: str) -> bool:
    # Python refuses to convert thousands of digits.
    return len(text) <= 300 and _NUMBER.fullmatch(text) is not None


def pair_off(pairs: Iterable[tuple[object, object]]) -> bool:
    """Whether two ways to name classes agree one to one."""
    distinct = set(pairs)
    return len(distinct) == len({a for a, _ in distinct}) == len({b for _, b in distinct})


def class_order(name: str) -> tuple[bool, float, str]:
    """Numbers by value, so that 2 comes before 10; then other names as text."""
    return (False, float(name), name) if is_number(name) else (True, 0, name)


def class_name(value: object) -> str | None:
    """The name for a cell or an array's entry: 1.0 is '1', and a blank or NaN is no label."""
    if value is None or value != value:
        return None
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", text) or None


@lru_cache(4096)
def class_key(name: str) -> str:
    """Equal for names that differ only in case, separators or the way a number is written."""
    text = unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".")
    if is_number(text):
        return str(Decimal(text).as_integer_ratio())
    return _SEPARATORS.sub("", re.sub(r"[\s_.\-]+", " ", text))
