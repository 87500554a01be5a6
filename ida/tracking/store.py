"""The MLflow store: SQLite under `mlruns/`, unless MLFLOW_TRACKING_URI names another."""

import logging
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from filelock import BaseFileLock, FileLock

from ida.console import turn_telemetry_off
from ida.errors import SettingsError
from ida.files import atomic, digest_of, link_folder
from ida.tracking.database import database, make_ready
from ida.workspace import Workspace

_SQLITE = "sqlite:///"


def moved_uri(workspace: Workspace) -> str | None:
    """MLFLOW_TRACKING_URI, unless it is only another name for the project's own database."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or None
    if uri and uri.startswith(_SQLITE):
        return None if _file_of(uri).resolve() == database(workspace).resolve() else uri
    return uri


def tracking_uri(workspace: Workspace) -> str:
    return moved_uri(workspace) or _address_of(database(workspace))


def is_served(workspace: Workspace) -> bool:
    return tracking_uri(workspace).startswith(("http://", "https://"))


def has_store(workspace: Workspace) -> bool:
    """Asked before a look-up, which should make no database."""
    return bool(moved_uri(workspace)) or database(workspace).exists()


def store_lock(workspace: Workspace, name: str = ".lock") -> BaseFileLock:
    """One for all the folders that use a store: beside its file, or for a server in the home."""
    uri = tracking_uri(workspace)
    if uri.startswith(_SQLITE):
        return FileLock(_file_of(uri).resolve().with_name(name))
    return FileLock(Path.home() / ".cache" / "ida" / digest_of(uri.rstrip("/"))[:16] / name)


def _address_of(file: Path) -> str:
    """SQLAlchemy decodes %20 in a path, and takes what follows a ? for options."""
    return _SQLITE + file.absolute().as_posix().replace("%", "%25").replace("?", "%3F")


def _file_of(uri: str) -> Path:
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))


def client(workspace: Workspace) -> Any:
    turn_telemetry_off()
    workspace.mlruns.mkdir(parents=True, exist_ok=True)
    if not moved_uri(workspace):
        _prepare_database(workspace)
    return _client(workspace, tracking_uri(workspace))


def _prepare_database(workspace: Workspace) -> None:
    # A pooled connection would go on writing to a database that was deleted.
    os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
    if not database(workspace).exists():
        # Processes that create it at the same time race, and a half-made one never opens again.
        with store_lock(workspace):
            if not database(workspace).exists():
                with atomic(database(workspace)) as draft:
                    draft.write_bytes(_empty_database())
    make_ready(workspace)
    with suppress(OSError):  # a bare `mlflow ui` looks for ./mlflow.db
        (workspace.root / "mlflow.db").symlink_to("mlruns/mlflow.db")


@cache
def _empty_database() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "mlflow.db"
        _open(_address_of(path))
        return path.read_bytes()


@cache
def _client(workspace: Workspace, uri: str) -> Any:
    import mlflow  # here, as others would wait for the import if it came under the lock

    try:
        with store_lock(workspace):
            return _open(uri)
    except mlflow.MlflowException as error:
        if "out-of-date database schema" in error.message:
            place = "$MLFLOW_TRACKING_URI" if moved_uri(workspace) else shlex.quote(uri)
            raise SettingsError(
                f"Another release of MLflow than {mlflow.__version__} wrote the tracking database. "
                f"If that was an older one, back the database up and run: mlflow db upgrade {place}"
                "\nIf it was a newer one, upgrade MLflow."
            ) from error
        if not moved_uri(workspace) or error.error_code == "TEMPORARILY_UNAVAILABLE":
            raise
        raise SettingsError(
            f"MLFLOW_TRACKING_URI names no store that MLflow can open ({error.message[:200]}). "
            "Give sqlite:///FILE or a server's http:// address, or unset it."
        ) from error


def _open(uri: str) -> Any:
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return MlflowClient(uri, uri)


def experiment_id(workspace: Workspace, name: str) -> str:
    store = client(workspace)
    with store_lock(workspace):
        if experiment := store.get_experiment_by_name(name):
            if experiment.lifecycle_stage == "deleted":
                store.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
        artifacts = None if is_served(workspace) else (workspace.mlruns.resolve() / name).as_uri()
        return store.create_experiment(name, artifacts)


def upload(store: Any, folder: Path, location: str, name: str) -> None:
    artifacts = _artifacts(store, location)
    if hasattr(artifacts, "artifact_dir"):
        link_folder(folder, Path(artifacts.artifact_dir) / name)
    else:
        artifacts.log_artifacts(str(folder), name)


def local_folder(location: str, workspace: Workspace) -> Path:
    """Where the artifacts lie on this disk. A server's are downloaded once."""
    artifacts = _artifacts(client(workspace), location)
    if hasattr(artifacts, "artifact_dir"):
        return Path(artifacts.artifact_dir)
    folder = workspace.mlruns / "downloads" / digest_of(location)[:24]
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with atomic(folder) as draft:
                draft.mkdir()
                artifacts.download_artifacts("", str(draft))
    return folder


def _artifacts(store: Any, location: str) -> Any:
    """The client's own methods remember a run's location, which a move would outdate."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(location, store.tracking_uri)


def every_page(search: Any, *arguments: object) -> Iterator[Any]:
    yield from (page := search(*arguments))
    while page.token:
        yield from (page := search(*arguments, page_token=page.token))


def unless_missing(get: Any, *arguments: object) -> Any:
    """What a getter of the client gives, or None where the store has no such thing."""
    from mlflow import MlflowException

    try:
        return get(*arguments)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
