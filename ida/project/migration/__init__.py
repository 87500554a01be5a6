"""Folders that earlier releases wrote become projects of this one. None of their answers is lost.

Events that come from them have fixed ids, so an upgrade may be made twice, or in two copies.
"""

from pathlib import Path

from ida.project.log import Log
from ida.project.migration import rounds, sqlite
from ida.project.migration.rounds import is_of_rounds
from ida.project.migration.upgraded import Upgraded
from ida.project.places import Home
from ida.workspace import Workspace

__all__ = ["Upgraded", "is_of_rounds", "upgrade"]


def upgrade(
    folder: Path, home: Home, log: Log, workspace: Workspace, is_new: bool
) -> Upgraded | None:
    """None for a folder that needs none. The log holds the events, and nothing is written.

    A folder that `is_new` gets its source and its options from the user.
    """
    if is_of_rounds(folder):
        return rounds.upgrade(folder, home, log, workspace, is_new)
    return sqlite.upgrade(folder, home, log)
