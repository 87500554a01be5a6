"""MLflow stores where artifacts lie as absolute paths. These follow a project that has moved."""

import json
from contextlib import suppress

from ida.files import write_json
from ida.tracking.database import connected, database
from ida.workspace import Workspace

_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def follow_move(workspace: Workspace) -> None:
    """Costs one small read where nothing has moved, and imports no MLflow."""
    note, here, before = workspace.mlruns / "location.json", workspace.mlruns.resolve(), None
    with suppress(FileNotFoundError, ValueError):
        before = json.loads(note.read_bytes())
    now = {"format": 1, "uri": f"{here.as_uri()}/", "path": f"{here.as_posix()}/"}
    if before == now or not database(workspace).exists():
        return
    if before:
        with connected(workspace) as connection:
            for table, column in _COLUMNS:
                connection.executemany(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    [{"old": before[form], "new": now[form]} for form in ("uri", "path")],
                )
    write_json(note, now)


if __name__ == "__main__":
    follow_move(Workspace())
