"""Lists of names and files, as messages show them."""

import os
import shlex
from collections.abc import Sequence

from ida.errors import shortened


def name_as_text(name: str) -> str:
    """A file's name that can be saved and printed: a byte that is not UTF-8 reads `\\xe9`."""
    return os.fsencode(name).decode(errors="backslashreplace")


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def quoted(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{printable(shortened(name))}'" for name in names[:most]) + more


def indented(lines: Sequence[str], most: int | None = None) -> str:
    shown = [printable(line) for line in lines[:most]]
    if len(shown) < len(lines):
        shown.append(f"and {len(lines) - len(shown)} more")
    return "".join(f"\n  {line}" for line in shown)


def command_line(*words: object) -> str:
    """An `ida` command that can be pasted into a shell."""
    return printable(shlex.join(["ida", *map(str, words)]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
