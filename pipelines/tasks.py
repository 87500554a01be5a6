"""The Prefect task that does one run or extracts features, in the flow or on a Dask worker."""

import errno
import logging
import os
import pickle
import socket
import sqlite3
import threading
from collections.abc import Callable
from http.client import IncompleteRead
from pathlib import Path
from typing import Any, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import FailedRun

from ida.console import turn_telemetry_off
from ida.errors import IdaError, SettingsError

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
        record.msg = str(error)
        record.args = ()
        record.exc_info = None
    return True


_OPTIONS: dict[str, Any] = {
    # The runs' own keys decide what is done: Prefect's cache would not notice a deleted file.
    "cache_policy": NO_CACHE,
    "retries": 3,
    "retry_delay_seconds": [2, 20, 60],
    "retry_condition_fn": lambda _task, _task_run, state: is_transient(state.data),
}


def as_task(name: str, work: Callable[[], T]) -> T:
    """It takes no argument, as Prefect would walk through every run of a plan given as one."""
    return task(name=name, **_OPTIONS)(lambda: work())()


class Request:
    """Work, and all that a worker must take over from the flow to do it alike.

    The work is packed, so that Prefect and Dask's scheduler pass it on without loading torch.
    """

    def __init__(self, name: str, work: Callable[[], Any]) -> None:
        self.name = name
        self._packed = pickle.dumps(work)
        self._root = Path.cwd()
        self._host = socket.gethostname()
        self._variables = {name: os.environ.get(name) for name in _SHARED_VARIABLES}

    def execute(self) -> Any:
        with _ONE_AT_A_TIME:
            self._adopt_environment()
            return pickle.loads(self._packed)()

    def _adopt_environment(self) -> None:
        turn_telemetry_off()
        hide_tracebacks_of_mistakes()
        for name, value in self._variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        host = socket.gethostname()
        store = self._variables["MLFLOW_TRACKING_URI"] or "sqlite"
        if host != self._host and store.startswith("sqlite"):
            raise SettingsError(
                f"A worker on '{host}' cannot share a SQLite file safely. Start `mlflow server`, "
                "and set MLFLOW_TRACKING_URI to its address before `make up`."
            )
        if not self._root.is_dir():
            raise SettingsError(f"A worker on '{host}' has no '{self._root}'. Mount it there.")
        os.chdir(self._root)


@task(name="run", task_run_name="{request.name}", **_OPTIONS)
def run_task(request: Request) -> Any:
    return request.execute()
