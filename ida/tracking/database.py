"""The project's own MLflow database, as a SQLite file, for the two things that its client
cannot do: tell a damaged file at once, and follow a move."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from ida.errors import DataError, is_disk_full
from ida.files import write_json
from ida.workspace import Workspace

BUSY_SECONDS = 60

_ABSOLUTE_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def database(workspace: Workspace) -> Path:
    return workspace.mlruns / "mlflow.db"


def make_ready(workspace: Workspace) -> None:
    """Costs two small reads where nothing has moved, and imports no MLflow."""
    file = database(workspace)
    try:
        with closing(sqlite3.connect(file, BUSY_SECONDS)) as connection:
            # MLflow would try a damaged file again and again, for minutes.
            connection.execute("SELECT * FROM alembic_version").fetchall()
            _follow_move(connection, workspace.mlruns.resolve())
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


def _follow_move(connection: sqlite3.Connection, mlruns: Path) -> None:
    """MLflow stores where artifacts lie as absolute paths, and has no call that changes them."""
    note = mlruns / "location.json"
    before = None
    with suppress(FileNotFoundError, ValueError):
        before = json.loads(note.read_bytes())
    now = {"format": 1, "uri": f"{mlruns.as_uri()}/", "path": f"{mlruns.as_posix()}/"}
    if before == now:
        return
    if before:
        for table, column in _ABSOLUTE_PATHS:
            connection.executemany(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                [{"old": before[form], "new": now[form]} for form in ("uri", "path")],
            )
        connection.commit()
    write_json(note, now)
