"""`make up`: the Prefect server, the deployments and the MLflow UI on loopback, until Ctrl-C."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
from filelock import FileLock, Timeout

from ida.console import as_command, log
from ida.errors import IdaError, SettingsError
from ida.files import write_text
from ida.tracking.entries import close_abandoned
from ida.tracking.store import client, is_served, tracking_uri
from ida.workspace import Workspace

_HOST = "127.0.0.1"
_SECONDS_TO_START = 600
_SECONDS_TO_STOP = 20
_SECONDS_BETWEEN_ROUNDS = 2
_HEADER = "# Written by `make up`, so that `prefect` finds the server with no export.\n"


class Processes:
    """The services. They stay in this process's group, so whatever kills that leaves none."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._started: dict[str, subprocess.Popen[bytes]] = {}
        self._seen: set[psutil.Process] = set()

    def start(self, name: str, *arguments: object) -> None:
        self._logs.mkdir(parents=True, exist_ok=True)
        with (self._logs / f"{name}.log").open("wb") as output:
            command = [sys.executable, *map(str, arguments)]
            self._started[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def check(self) -> None:
        # Noted while they can be found: a process whose parent has died is no one's child.
        self._seen = {process for process in self._seen if process.is_running()}
        self._seen |= set(psutil.Process().children(recursive=True))
        for name, process in self._started.items():
            if process.poll() is not None:
                ending = "\n".join(self.log_of(name).strip().splitlines()[-5:])
                path = self._logs / f"{name}.log"
                raise IdaError(f"The service '{name}' stopped. {path} ends:\n{ending}")

    def log_of(self, name: str) -> str:
        return (self._logs / f"{name}.log").read_text("utf-8", "replace")

    def wait_until(self, ready: Callable[[], object], name: str) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise IdaError(f"The service '{name}' does not answer. See {self._logs}.")
            time.sleep(0.5)
        self.check()

    def stop(self) -> None:
        left = self._seen | set(psutil.Process().children(recursive=True))
        for ending in (psutil.Process.terminate, psutil.Process.kill):
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    ending(process)
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while (left := set(filter(_lives, left))) and time.monotonic() < deadline:
                time.sleep(0.1)


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise SettingsError(f"{variable} cannot be '{text}'. Give a number from 1 to 65535.")
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, int(text)))
        except OSError as error:
            raise SettingsError(
                f"Port {text} cannot be used ({error.strerror}). Stop what holds it, "
                f"or choose another: make up {variable}={default + 10}."
            ) from None
    return int(text)


def _answers(url: str) -> bool:
    """At a local address, past any proxy."""
    with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=10):
        return True
    return False


def _point_prefect_at(api: str, workspace: Workspace) -> None:
    """For other terminals through `prefect.toml`, and for our own processes directly."""
    config = workspace.root / "prefect.toml"
    if config.exists() and not config.read_bytes().startswith(_HEADER.encode()):
        log.warning("%s is your own and stays as it is. Set api.url to %s in it.", config, api)
    else:
        quiet = "[cloud]\nenable_orchestration_telemetry = false\n"
        write_text(config, f'{_HEADER}[api]\nurl = "{api}"\n\n{quiet}')
    if os.environ.get("PREFECT_API_URL", api) != api:
        log.warning("PREFECT_API_URL names another server. Unset it where you run `prefect`.")
    checkout = str(Path(__file__).resolve().parents[1])
    os.environ.update(
        PREFECT_API_URL=api,
        PREFECT_HOME=str(workspace.root / ".prefect"),
        PREFECT_LOGGING_EXTRA_LOGGERS="ida",
        PYTHONPATH=os.pathsep.join(filter(None, [checkout, os.environ.get("PYTHONPATH")])),
        no_proxy=",".join(
            filter(None, [_HOST, os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])
        ),
    )


def _start_mlflow(port: int, workspace: Workspace, processes: Processes) -> str:
    client(workspace)  # makes the database, or mends its paths after a move
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    processes.start(
        "mlflow",
        *("-m", "mlflow", "server", "--host", _HOST, "--port", port, "--workers", 1),
        *("--backend-store-uri", tracking_uri(workspace)),
        *("--artifacts-destination", workspace.mlruns / "served"),
    )
    return f"http://{_HOST}:{port}"


def _bring_up(workspace: Workspace, processes: Processes) -> None:
    prefect_port = free_port("PREFECT_PORT", 4200)
    mlflow_port = None if is_served(workspace) else free_port("MLFLOW_PORT", 5000)
    if prefect_port == mlflow_port:
        raise SettingsError(f"PREFECT_PORT and MLFLOW_PORT are both {prefect_port}. Change one.")
    prefect = f"http://{_HOST}:{prefect_port}"
    _point_prefect_at(f"{prefect}/api", workspace)
    log.info("Starting the services; their logs are in .prefect/logs.")
    processes.start(
        "prefect", "-m", "prefect", "server", "start", "--host", _HOST, "--port", prefect_port
    )
    # Prefect reads its settings when it is imported, so only now.
    from pipelines.flows import FLOWS, SERVING
    from pipelines.liveness import crash_dead_flow_runs
    from pipelines.tasks import MLFLOW_UI

    mlflow = "the server that MLFLOW_TRACKING_URI names"
    if mlflow_port:
        mlflow = os.environ[MLFLOW_UI] = _start_mlflow(mlflow_port, workspace, processes)
    processes.wait_until(lambda: _answers(f"{prefect}/api/health"), "prefect")
    crash_dead_flow_runs(workspace, runner_is_up=False)
    processes.start("deployments", "-c", "from pipelines.flows import serve_all; serve_all()")
    names = [f"ida/{flow.fn.__name__}" for flow in FLOWS]
    processes.wait_until(lambda: SERVING in processes.log_of("deployments"), "deployments")
    if mlflow_port:
        processes.wait_until(lambda: _answers(f"{mlflow}/health"), "mlflow")
    print(
        f"Prefect  {prefect}\nMLflow   {mlflow}\nDeployments: {', '.join(names)}\n\n"
        "MLflow shows the runs once you choose 'Model training' at its top left.\n"
        "In another terminal in this folder, with the virtual environment active:\n"
        "  prefect deployment run ida/train --watch\n\nReady. Ctrl-C stops all.",
        flush=True,
    )


def _watch(workspace: Workspace, processes: Processes) -> None:
    from pipelines.liveness import crash_dead_flow_runs

    while True:
        processes.check()
        for tidy in (close_abandoned, crash_dead_flow_runs):
            try:
                tidy(workspace)
            except Exception as error:  # a store that is busy or away is asked again
                log.debug("Could not close a dead run: %s", error)
        time.sleep(_SECONDS_BETWEEN_ROUNDS)


def main() -> None:
    workspace = Workspace()
    endings = [known for known in signal.Signals if known.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    for ending in endings:
        signal.signal(ending, signal.default_int_handler)
    lock = FileLock(workspace.root / ".prefect" / "services.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise SettingsError("`make up` is already running in this folder. Stop it first.") from None
    processes = Processes(workspace.root / ".prefect" / "logs")
    try:
        _bring_up(workspace, processes)
        _watch(workspace, processes)
    except KeyboardInterrupt:
        log.info("Stopping the services.")
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_IGN)
        processes.stop()
        with suppress(Exception):
            close_abandoned(workspace)


if __name__ == "__main__":
    with as_command():
        main()
