"""YAML from files and from `--set`. It is YAML 1.2, in which 1e-4 is a number."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from ida.errors import SettingsError, shortened

_SIZE_LIMIT = 2**20
_DEPTH_LIMIT = 32
_PASTED_SPACE = re.compile(r"([ -]*|[^#'\"]*[:,])\xa0")


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > _SIZE_LIMIT:
        raise SettingsError(f"'{path}' is over 1 MiB. Put lists of images in files of their own.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        for number, line in enumerate(text.split("\n"), 1):
            if _PASTED_SPACE.match(line):
                raise SettingsError(
                    f"'{path}', line {number}: a no-break space, as web pages have, stands where "
                    "YAML needs a plain one. Type the line's spaces again."
                )
        return _load(text, f"'{path}'")
    except UnicodeDecodeError:
        raise SettingsError(f"'{path}' is not UTF-8 text. Save it as UTF-8.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise SettingsError(
            f"'{path}'{where}: {problem}. Write each key once as 'key: value', indent with spaces, "
            "start a title with '#', and put a path with backslashes in single quotes."
        ) from None
    except (ValueError, TypeError) as error:
        raise SettingsError(
            f"'{path}' holds a date, number or key that cannot be read ({shortened(str(error))}). "
            "Mend it, or put it in quotes."
        ) from None


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        where = f"'--set {shortened(assignment, 80)}'"
        if not (key.strip() and equals and text.strip()):
            raise SettingsError(f"{where} should read KEY=VALUE, as in steps=300.")
        _require_within_limits(where, len(text), key.count("."))
        try:
            values[key.strip()] = _load(text, where)
        except (YAMLError, ValueError, TypeError):
            values[key.strip()] = text
    return values


@dataclass
class _Extent:
    """Of a value, with its aliases written out."""

    size: int = 1
    depth: int = 0
    items: int = 0


def _load(text: str, where: str) -> Any:
    """Measure first, from the parser's events: building values recurses, and using them copies."""
    anchors: dict[str, _Extent] = {}
    unclosed: list[tuple[Any, _Extent]] = [(None, _Extent())]
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionStartEvent):
            unclosed.append((event, _Extent()))
            _require_within_limits(where, 0, len(unclosed) - 1)
            if event.anchor:
                # An alias inside its own anchor nests without end.
                anchors[event.anchor] = _Extent(depth=_DEPTH_LIMIT + 1)
            continue
        if isinstance(event, events.CollectionEndEvent):
            start, extent = unclosed.pop()
            anchor = start.anchor
        elif isinstance(event, events.ScalarEvent):
            anchor, extent = event.anchor, _Extent(size=1 + len(event.value))
        elif isinstance(event, events.AliasEvent):
            anchor, extent = None, anchors.get(event.anchor, _Extent())
        else:
            continue
        if anchor:
            anchors[anchor] = extent
        start, parent = unclosed[-1]
        is_key = isinstance(start, events.MappingStartEvent) and parent.items % 2 == 0
        # The key `a.b` stands for b under a.
        dots = getattr(event, "value", "").count(".") if is_key else 0
        parent.size += extent.size
        parent.depth = max(parent.depth, extent.depth + dots + 1)
        parent.items += 1
        _require_within_limits(where, parent.size, parent.depth - 1)
    return YAML(typ="safe", pure=True).load(text)


def _require_within_limits(where: str, size: int, depth: int) -> None:
    if depth > _DEPTH_LIMIT:
        raise SettingsError(
            f"{where} nests more than {_DEPTH_LIMIT} levels deep. Check its brackets, dots "
            "and aliases (*name)."
        )
    if size > _SIZE_LIMIT:
        raise SettingsError(
            f"{where} is over 1 MiB with its aliases (*name) written out. Use fewer or "
            "shorter values."
        )
