"""Who is at work."""

import getpass
import subprocess
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ida.data.wording import quoted
from ida.errors import SettingsError

_LONGEST_NAME = 200


def current_user(folder: Path) -> str:
    """The name that git has for the folder, or else the login."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.is_dir())
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "config", "user.name"]
        process = subprocess.run(command, cwd=nearest, capture_output=True, check=True)
        if name := process.stdout.decode(errors="replace").strip():
            return name
    with suppress(KeyError, OSError):  # a container may run as a user without a name
        return getpass.getuser()
    return "user"


@lru_cache(1024)
def labeller_key(name: str) -> str:
    """Equal for names that differ only in case and spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def checked_labeller(name: str) -> str:
    if not name.strip() or len(name) > _LONGEST_NAME:
        raise SettingsError(
            f"A labeller cannot be called {quoted([name])}. Give a name of 1 to {_LONGEST_NAME} "
            "characters."
        )
    return " ".join(name.split())
