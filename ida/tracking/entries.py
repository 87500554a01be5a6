"""A run's entry in MLflow. A tag finds it again, so a resumed run carries on in the same entry."""

import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import BaseFileLock, FileLock, Timeout

from ida.files import digest_of, write_json
from ida.tracking.store import client, every_page, experiment_id, has_store, moved_uri, upload
from ida.workspace import Workspace

_TAG, _LOCKS = "receipt", "receipts"  # released stores use these names
_SECONDS_BETWEEN_LOGS = 10


class LoggedRun(NamedTuple):
    run_id: str
    experiment_id: str
    status: str
    metrics: dict[str, float]
    tags: dict[str, str]


class Entry:
    def __init__(self, workspace: Workspace, experiment: str, identity: object) -> None:
        self.workspace = workspace
        self.experiment = experiment
        self.key = digest_of([moved_uri(workspace), experiment, identity])[:24]

    def find(self) -> LoggedRun | None:
        """The latest run that has its key and is not deleted."""
        if not has_store(self.workspace):
            return None
        store = client(self.workspace)
        wanted = f"tags.{_TAG} = '{self.key}'"
        held = store.get_experiment_by_name(self.experiment)
        for run in store.search_runs([held.experiment_id], wanted) if held else ():
            head = run.info.run_id, held.experiment_id, run.info.status
            return LoggedRun(*head, run.data.metrics, run.data.tags)
        return None

    @property
    def run_id(self) -> str | None:
        return logged.run_id if (logged := self.find()) else None

    def is_finished(self) -> bool:
        return (logged := self.find()) is not None and logged.status == "FINISHED"

    def lock(self) -> BaseFileLock:
        """Held for as long as a process works on the entry; the system frees it if that dies."""
        return FileLock(self.workspace.mlruns / _LOCKS / f"{self.key}.lock")

    @contextmanager
    def running(
        self, name: str, tags: Mapping[str, str], settings: Mapping[str, Any]
    ) -> Iterator["LossLogger"]:
        """Enter it with the lock held: a running entry whose lock is free counts as killed."""
        close_abandoned(self.workspace)
        store = client(self.workspace)
        experiment = experiment_id(self.workspace, self.experiment)
        marker = _markers(self.workspace) / f"{self.key}.json"
        steps = [0]
        write_json(marker, {"format": 1})
        if earlier := self.find():
            store.update_run(run_id := earlier.run_id, "RUNNING")
            if "error" in earlier.tags:
                store.delete_tag(run_id, "error")
            for loss in (key for key in earlier.metrics if key.startswith("loss/")):
                steps += [point.step for point in store.get_metric_history(run_id, loss)]
        else:
            first = {**commit_tags(self.workspace.root), **tags, _TAG: self.key}
            # Runs of one task and method differ in their labels or settings.
            distinct = f"{name} ({self.key[:6]})"
            run_id = store.create_run(experiment, tags=first, run_name=distinct).info.run_id
        try:
            self.log(tags=tags, settings=settings)
            yield LossLogger(self, max(steps))
        except BaseException as error:
            # Where the store is what failed, the marker stays and a later run closes the entry.
            with suppress(Exception):
                store.set_tag(run_id, "error", str(error)[:1000] or repr(error))
                store.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
                marker.unlink()
            raise
        self._write(lambda store, run_id: store.set_terminated(run_id))
        marker.unlink(missing_ok=True)

    def log_metrics(self, metrics: Mapping[str, float | None]) -> None:
        """Log those that are new or have changed."""
        held = logged.metrics if (logged := self.find()) else {}
        if new := [(k, v, 0) for k, v in metrics.items() if v is not None and held.get(k) != v]:
            self.log(new)

    def add_tags(self, tags: Mapping[str, str]) -> None:
        """Set those that the entry lacks."""
        held = logged.tags if tags and (logged := self.find()) else {}
        if new := {name: value for name, value in tags.items() if name not in held}:
            self.log(tags=new)

    def log(
        self,
        points: Iterable[tuple[str, float, int]] = (),
        tags: Mapping[str, str] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """A point is a metric's name, its value and the step."""

        def write(store: Any, run_id: str) -> None:
            from mlflow.entities import Metric, Param, RunTag

            now = int(1000 * time.time())
            metrics = [Metric(name, value, now, step) for name, value, step in points]
            params = [Param(name, str(value)) for name, value in (settings or {}).items()]
            store.log_batch(run_id, metrics, params, [RunTag(*tag) for tag in (tags or {}).items()])

        self._write(write)

    def log_folder(self, folder: Path, name: str) -> None:
        def write(store: Any, run_id: str) -> None:
            upload(store, folder, store.get_run(run_id).info.artifact_uri, name)

        self._write(write)

    def _write(self, write: Callable[[Any, str], None]) -> None:
        """Deleting a run in MLflow stops no training: the next start logs the run anew."""
        if run_id := self.run_id:
            try:
                write(client(self.workspace), run_id)
            except Exception:
                if self.find():
                    raise


class LossLogger:
    """Logs each point of the loss curves after `step` once, and seldom, as each call is slow."""

    def __init__(self, entry: Entry, step: int) -> None:
        self._entry = entry
        self._step = step
        self._logged_at = time.monotonic()

    def log(self, losses: Mapping[str, Iterable[tuple[int, float]]], now: bool = False) -> None:
        if now or time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LOGS:
            new = [(f"loss/{n}", v, s) for n in losses for s, v in losses[n] if s > self._step]
            self._entry.log(new)
            self._step = max((step for _, _, step in new), default=self._step)
            self._logged_at = time.monotonic()


def close_abandoned(workspace: Workspace) -> None:
    """Mark as killed the runs whose process has died. With none, MLflow is not imported."""
    for marker in _markers(workspace).glob("[!.]*.json"):
        lock = FileLock(workspace.mlruns / _LOCKS / f"{marker.stem}.lock", blocking=False)
        with suppress(Timeout, FileNotFoundError), lock:
            store = client(workspace)
            experiments = [e.experiment_id for e in every_page(store.search_experiments)]
            left = f"tags.{_TAG} = '{marker.stem}' AND attributes.status = 'RUNNING'"
            for run in store.search_runs(experiments, left):
                store.set_tag(run.info.run_id, "error", "Its process died. Start it again.")
                store.set_terminated(run.info.run_id, "KILLED")
            marker.unlink()


def _markers(workspace: Workspace) -> Path:
    """A file for each entry that this project has under way: a shared store has others' too."""
    return workspace.mlruns / _LOCKS / f"running-{digest_of(moved_uri(workspace))[:8]}"


@cache
def commit_tags(root: Path) -> dict[str, str]:
    """The commit of the code, where it runs from a checkout; else that of the user's project."""
    package = Path(__file__).parents[2]
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        folder = package if (package / ".git").exists() else root
        described = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return {}
    commit, _, dirty = described.stdout.strip().partition("-")
    return {"mlflow.source.git.commit": commit, "commit": commit, "dirty": str(bool(dirty)).lower()}
