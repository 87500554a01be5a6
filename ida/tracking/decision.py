"""One entry of a registered model's history."""

import getpass
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


class Decision(BaseModel):
    """Kept as the tag `decision.NNNN` of the registered model."""

    format: int = 2
    outcome: Literal["promoted", "refused", "rolled back"]
    version: int
    champion_before: int | None
    why: list[str]
    note: str
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="milliseconds"))
    user: str = Field(default_factory=_user)
    unmeasured: bool = False
    """It was decided with no measure on the target."""
    min_accuracy: float | None = None
    """The user's floor. It holds for later candidates too."""
