"""The project's own MLflow database, as a SQLite file, for the two things that its client
cannot do: tell a damaged file at once, and follow a move."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from ida.errors import DataError, is_disk_full
from ida.workspace import Workspace

SQLITE = "sqlite:///"
BUSY_SECONDS = 60


def database(workspace: Workspace) -> Path:
    return workspace.mlruns / "mlflow.db"


def address_of(file: Path) -> str:
    """SQLAlchemy decodes %20 in a path, and takes what follows a ? for options."""
    return SQLITE + "".join(quote(c) if c in "%?" else c for c in file.absolute().as_posix())


@contextmanager
def connected(workspace: Workspace) -> Iterator[sqlite3.Connection]:
    file = database(workspace)
    try:
        with closing(sqlite3.connect(file, BUSY_SECONDS)) as connection, connection:
            yield connection
    except sqlite3.DatabaseError as error:
        if is_disk_full(error):
            raise
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise DataError(
                f"Another program has held MLflow's database '{file}' for a minute. Close it or "
                "let it finish, and run again."
            ) from error
        raise DataError(
            f"MLflow's database '{file}' is damaged or too old ({error}). Restore it from a "
            "backup, or move it away: finished runs are then listed again without training, but "
            "models must be registered anew."
        ) from error
