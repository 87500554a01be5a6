"""The names that a registered model may have."""

import re

from ida.data.wording import quoted
from ida.errors import SettingsError


def plain_name(name: str) -> str:
    """The nearest one that the registry takes."""
    return re.sub(r"[^\w.-]", "-", name).lstrip(".-")[:200] or "model"


def checked_name(name: str) -> str:
    if name != plain_name(name):
        raise SettingsError(
            f"--name cannot be {quoted([name])}. Use letters, digits, '-', '_' and '.'."
        )
    return name
