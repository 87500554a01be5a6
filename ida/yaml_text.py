"""YAML from files and from `--set`. It is YAML 1.2, in which 1e-4 is a number."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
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


def _load(text: str, where: str) -> Any:
    """Measure first, with every alias written out: merging and using values copies them."""
    size = 0
    try:
        todo = [(YAML(typ="safe", pure=True).compose(text), 0)]
    except RecursionError:
        todo = [(None, _DEPTH_LIMIT + 1)]
    while todo:
        node, depth = todo.pop()
        size += 1 + len(node.value) if node else 0
        _require_within_limits(where, size, depth)
        if isinstance(node, MappingNode):
            for key, value in node.value:
                # The key `a.b` stands for b under a.
                todo += [(key, depth + 1), (value, depth + 1 + key.value.count("."))]
        elif node and not isinstance(node, ScalarNode):
            todo += [(item, depth + 1) for item in node.value]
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
