"""What an upgrade gives."""

from collections.abc import Iterable
from typing import NamedTuple

from ida.files import digest_of
from ida.project.events import Event
from ida.project.log import Log
from ida.project.settings import Settings
from ida.project.stamp import Stamp


class Upgraded(NamedTuple):
    settings: Settings | None
    """None where the folder has lost its own."""
    stamp: Stamp
    parent: str | None = None
    """Where the saved model lies that is to stand in for the source."""


def hold_once(log: Log, events: Iterable[Event]) -> None:
    """Each gets its id from its content."""
    stored = {event.id for event in log.events()}
    fixed = (e.model_copy(update={"id": digest_of(e.model_dump())[:16]}) for e in events)
    log.hold(event for event in fixed if event.id not in stored)
