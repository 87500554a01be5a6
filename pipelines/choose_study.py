"""For `make run`: set `study:` in params.yaml if a name is given, and print the study's name."""

import re
import sys

from ida.console import as_command
from ida.files import write_text
from ida.studies.definition import read_params
from ida.workspace import Workspace


def choose_study(name: str | None, workspace: Workspace) -> str:
    """Edits the text in place, so that the user's comments and layout stay."""
    params = read_params(workspace)
    name = name or params.study
    params.find(name)
    before = workspace.params.read_bytes().decode("utf-8-sig") if workspace.params.exists() else ""
    value = name if re.fullmatch(r"[a-z][\w-]*", name) else f"'{name}'"
    line = r"""^(["']?study["']?\s*:)[^#\r\n]*?(?=[ \t]+#|\r?$)"""
    text, replaced = re.subn(line, rf"\1 {value}", before, count=1, flags=re.MULTILINE)
    if not replaced:
        text += f"\nstudy: {value}\n"
    if not params.studies:
        # DVC cannot loop over a null.
        text = re.sub(r"^studies:(?=[ \t]*(#|\r?$))", "studies: {}", text, flags=re.MULTILINE)
    if text != before:
        write_text(workspace.params, text)
    return name


if __name__ == "__main__":
    with as_command():
        print(choose_study(sys.argv[1] if sys.argv[1:] else None, Workspace()))
