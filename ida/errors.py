"""The errors that a user can mend. The command line prints them and exits with 2."""

import difflib
import re
from collections.abc import Iterable

_LONGEST_LINE = 4000
_DISK_FULL = re.compile(
    r"No space left on device|not enough space on the disk|quota exceeded|File too large"
    r"|database or disk is full|disk I/O error|\d+ requested and \d+ written"
)


class IdaError(Exception):
    """A fault whose message names its cause and its fix."""

    def __str__(self) -> str:
        # Messages quote their input, which can be of any length.
        lines = with_whole_addresses(super().__str__()).split("\n")
        return "\n".join(shortened(line, _LONGEST_LINE) for line in lines)


class DataError(IdaError, ValueError):
    """Images, lists, tables or feature files cannot be used as they are."""


class SettingsError(IdaError):
    """A setting has an unknown name or a wrong value."""


class ModelError(IdaError):
    """A backbone or a saved model cannot be loaded or used."""


class TrainingError(IdaError):
    """Training cannot go on, and would fail the same way again."""


def with_whole_addresses(message: str) -> str:
    """A `Path` drops one of the two slashes of an address in a bucket."""
    return re.sub(r"(?<![\w/])(s3|gs|az):/(?!/)", r"\1://", message)


def is_disk_full(error: BaseException | None) -> bool:
    """Libraries wrap that in errors of their own, and most keep only its text."""
    while error and not _DISK_FULL.search(str(error)):
        error = error.__cause__ or error.__context__
    return error is not None


def shortened(text: str, most: int = 200) -> str:
    """Without its middle, where it is too long: a path or a message says most at its ends."""
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-(most // 2) :]}"


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Word the refusal of a name, with the nearest valid one."""
    name = shortened(name)
    choices = sorted(valid)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.3)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"Unknown {kind} '{name}'.{hint} Valid: {', '.join(choices) or 'none'}."
