"""A flow's parameters, as people type them into Prefect's form or after `-p`."""

import re
from collections.abc import Sequence
from typing import Any

from ida.yaml_text import read_assignments

_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_SETTING = re.compile(rf"(?:{_QUOTED}|[^\s=]+=(?:{_QUOTED}|\[.*?\]|{{.*?}}))(?!\S)|\S+")


def settings_of(typed: Sequence[str] | str | None) -> dict[str, Any]:
    """Spaces part one text into settings, but not those within quotes or brackets."""
    if isinstance(typed, str):
        typed = [_unquoted(setting) for setting in _SETTING.findall(typed)]
    return read_assignments(typed or ())


def list_of(typed: Sequence[object] | str | int | None) -> list[object]:
    """The form sends `[0, 1]` as text, and `-p seeds=0` arrives as a number."""
    if isinstance(typed, str | int):
        parts = str(typed).strip().removeprefix("[").removesuffix("]").split(",")
        return [_unquoted(part.strip()) for part in parts if part.strip()]
    return list(typed or ())


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text
