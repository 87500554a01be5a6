"""What a person types about a project's data, read as they mean it."""

import os
import re
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel

from ida import storage

_QUOTED = re.compile(r"""["'\u201c\u2018](.*)["'\u201d\u2019]""")
_ESCAPED = re.compile(r"\\([ ()&'])")


def typed_path(text: str) -> str:
    """File managers and terminals copy a path in quotes, with backslashes, or as an address."""
    path = text.strip()
    if storage.exists(os.path.expanduser(path)):
        return path
    if match := _QUOTED.fullmatch(path):
        return match[1]
    if path.startswith("file://"):
        return unquote(path.removeprefix("file://"))
    return _ESCAPED.sub(r"\1", path)


def typed_names(lines: list[str]) -> list[str]:
    """One on each line, or all on one line with commas between them."""
    names = [line.strip() for line in lines if line.strip()]
    if len(names) == 1:
        names = re.split(r"[,;\t]", names[0])
    return [name for name in (name.strip().rstrip(",;").strip() for name in names) if name]


TypedPath = Annotated[str, AfterValidator(typed_path)]


class SetUp(BaseModel):
    source: TypedPath = ""
    names: Annotated[list[str], AfterValidator(typed_names)] = []
    target: TypedPath = ""
    skip_unreadable: bool = False


class NewBatch(BaseModel):
    path: TypedPath
    tags: str = ""
    """As in `site=north, camera=2`."""
    skip_unreadable: bool = False
