"""The files that tell git which parts of a project to keep, and how to merge them."""

from pathlib import Path

from ida.files import write_text

_LINES = {
    ".gitignore": (
        "# ida makes these again from project.json and log/.",
        "/.ida-*",
        "/.*.tmp",
        "/model/",
        "/seen.npz",
        "/predictions*.csv",
        "/suspects*.csv",
        "/metrics*.json",
        "/certificate.json",
        "/report*.html",
        "/label.html",
        "/check.html",
        "/to-label*.csv",
        "/to-check*.csv",
        "/answers.sqlite",
        "# These hold images and weights. Keep them with your data.",
        "/inbox/",
        "/parent/",
    ),
    ".gitattributes": (
        "/project.json merge=union eol=lf",
        "/log/*.jsonl merge=union eol=lf",
    ),
}


def write_git_files(folder: Path) -> None:
    """A file of the user's own gains the lines. One that has any of them is the user's to edit."""
    for name, lines in _LINES.items():
        file = folder / name
        text = file.read_text(encoding="utf-8", errors="surrogateescape") if file.is_file() else ""
        if not {lines[0], lines[1]}.intersection(text.splitlines()):
            write_text(file, "\n".join([*text.splitlines(), *lines, ""]))
