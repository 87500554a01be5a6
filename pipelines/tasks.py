"""The Prefect task that does one run or extracts features, in the flow or on a Dask worker."""

import errno
import logging
import os
import pickle
import re
import socket
import sqlite3
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from http.client import IncompleteRead
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from prefect import runtime, task
from prefect.artifacts import create_link_artifact
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import FailedRun
from prefect.utilities.urls import url_for

from ida.console import turn_telemetry_off
from ida.errors import IdaError, SettingsError

if TYPE_CHECKING:
    from ida.studies.plan import PlannedRun
    from ida.studies.results import Row

T = TypeVar("T")

MLFLOW_UI = "IDA_MLFLOW_UI"
"""The variable through which `make up` tells the flows where to link to."""

_SHARED_VARIABLES = ("MLFLOW_TRACKING_URI", "IDA_CACHE", "IDA_DATA_MIRROR", MLFLOW_UI)
_TRANSIENT_ERRNOS = (errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE)
_TRANSIENT_CODES = ("TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED", "INTERNAL_ERROR")
# Torch's generator is global, so a worker with several threads still takes one run at a time.
_ONE_AT_A_TIME = threading.Lock()


def is_transient(error: BaseException | None) -> bool:
    """A network, a busy store or a shared disk may recover. Bad data and bugs do not.

    Libraries wrap such faults in errors of their own, and so does ida, so the causes count too.
    """
    return error is not None and (
        isinstance(error, ConnectionError | TimeoutError | IncompleteRead)
        or (isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS)
        or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
        or getattr(error, "error_code", None) in _TRANSIENT_CODES
        or is_transient(error.__cause__ or error.__context__)
    )


def hide_tracebacks_of_mistakes() -> None:
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_plainly)


def _plainly(record: logging.LogRecord) -> bool:
    """A mistake's message names its cause and its fix, and a traceback would bury that."""
    if record.exc_info and isinstance(error := record.exc_info[1], IdaError | FailedRun):
        record.msg, record.args, record.exc_info = str(error), (), None
    return True


RETRIES: dict[str, Any] = {
    "retries": 3,
    "retry_delay_seconds": [2, 20, 60],
    "retry_condition_fn": lambda _task, _task_run, state: is_transient(state.data),
}


def as_task(name: str, work: Callable[[], T]) -> T:
    """It takes no argument, as Prefect would walk through every run of a plan given as one."""
    return task(name=name, cache_policy=NO_CACHE, **RETRIES)(lambda: work())()


class Outcome(NamedTuple):
    rows: list["Row"]
    link: str
    """The run's page in MLflow, or its id where no address is known."""


class Request:
    """Work, and all that a worker must take over from the flow to do it alike.

    The work is packed, so that Prefect and Dask's scheduler pass it on without loading torch.
    """

    def __init__(
        self, name: str, work: Callable[[], Any], root: Path, local_workers: int | None = None
    ) -> None:
        self.name, self._packed = name, pickle.dumps(work)
        self._root, self._host = root, socket.gethostname()
        self._variables = {name: os.environ.get(name) for name in _SHARED_VARIABLES}
        self._local_workers = local_workers

    def execute(self) -> Any:
        with _ONE_AT_A_TIME:
            self._adopt_environment()
            with self._share_of_machine():
                return pickle.loads(self._packed)()

    def _adopt_environment(self) -> None:
        turn_telemetry_off()
        hide_tracebacks_of_mistakes()
        for name, value in self._variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        host, store = socket.gethostname(), self._variables["MLFLOW_TRACKING_URI"] or "sqlite"
        if host != self._host and store.startswith("sqlite"):
            raise SettingsError(
                f"A worker on '{host}' cannot share a SQLite file safely. Start `mlflow server`, "
                "and set MLFLOW_TRACKING_URI to its address before `make up`."
            )
        if not self._root.is_dir():
            raise SettingsError(f"A worker on '{host}' has no '{self._root}'. Mount it there.")
        os.chdir(self._root)

    def _share_of_machine(self) -> AbstractContextManager[object]:
        """Only among our own workers: a cluster's owner has set its workers up."""
        if not self._local_workers:
            return nullcontext()
        from distributed import get_worker

        from ida.encoders.devices import on_gpu
        from ida.studies.workers import share_cores

        share_cores(self._local_workers)
        # Local workers are named 0, 1, ..., and one that is restarted keeps its name.
        return on_gpu(int(get_worker().name))


def run_request(planned: "PlannedRun", local_workers: int | None = None) -> Request:
    root = planned.task.loader.workspace.root
    return Request(planned.name, partial(_run, planned), root, local_workers)


def _run(planned: "PlannedRun") -> Outcome:
    from ida.studies.results import rows_of

    planned.execute(_links_to_prefect())
    rows, link = rows_of(planned), _page_of(planned)
    if link.startswith("http"):
        # Prefect's pages name an artifact by its key, which takes few kinds of character.
        key = re.sub("[^a-z0-9]+", "-", f"mlflow {planned.name}".lower())
        create_link_artifact(link, "The run in MLflow", key, "The run's metrics and settings")
    return Outcome(rows, link)


def _links_to_prefect() -> dict[str, str]:
    tags = {
        "prefect.flow_run_id": str(runtime.flow_run.id),
        "prefect.task_run_id": str(runtime.task_run.id),
    }
    if page := url_for("flow-run", runtime.flow_run.id):
        # MLflow shows this tag as the run's description, where the link can be clicked.
        tags |= {"prefect.url": page, "mlflow.note.content": f"[The flow run in Prefect]({page})"}
    return tags


def _page_of(planned: "PlannedRun") -> str:
    from ida.tracking.store import is_served, tracking_uri

    workspace, logged = planned.run.workspace, planned.entry.find()
    site = tracking_uri(workspace) if is_served(workspace) else os.environ.get(MLFLOW_UI)
    if not logged or not site:
        return logged.run_id if logged else ""
    scheme, _, rest = site.rstrip("/").partition("://")
    site = f"{scheme}://{rest.rpartition('@')[2]}"  # without any password
    return f"{site}/#/experiments/{logged.experiment_id}/runs/{logged.run_id}"


# The runs' own keys decide what is done: Prefect's cache would not notice a deleted file.
@task(name="run", task_run_name="{request.name}", cache_policy=NO_CACHE, **RETRIES)
def run_task(request: Request) -> Any:
    return request.execute()


def run_here(planned: "PlannedRun") -> Outcome:
    return run_task(run_request(planned))
