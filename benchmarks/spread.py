"""`ida predict` with the images in a bucket, and with the work on Dask workers."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks import bucket as servers
from benchmarks.office import copied, office
from benchmarks.processes import IDA, cost_of, own_environment
from benchmarks.timing import Case, rate_case
from ida.console import log

_DELAY = 0.03
_FROM_THE_BUCKET = 800
_FOR_WORKERS = 2000
_WITH_A_KILL = 400
_HUB = "ida-bench-hub"
_SCHEDULER = "tcp://10.213.0.1:8786"


def _adapt(folder: Path) -> None:
    for name in ("dslr", "webcam"):
        copied(office(name, count=62), folder / name)
    cost_of(folder, *IDA, "adapt", "dslr", "webcam", "--out", "adapted", "--set", "device=cpu")
    (folder / "adapted" / "model").rename(folder / "model")


def _predict(
    folder: Path, *words: object, within: tuple[str, ...] = (), **env: str
) -> tuple[float, list[str]]:
    """With no cache. Return the seconds, and the label and the confidence of each row."""
    own = Path(mkdtemp(dir=folder))
    seconds = cost_of(own, *within, *IDA, "predict", folder / "model", *words, **env).seconds
    rows = (own / "predictions.csv").read_text().splitlines()[1:]
    return seconds, [row.rpartition("/")[2] for row in rows]


def bucket() -> Iterator[Case]:
    """The S3 server and the relay that delays each request share the cores with the command."""
    if not servers.has_server():
        log.warning("The bucket is not measured: there is no `weed` (SeaweedFS) on PATH.")
        return
    with TemporaryDirectory() as scratch, servers.s3_server(Path(scratch, "s3")) as port:
        _adapt(folder := Path(scratch))
        files = copied(office("amazon", count=_FROM_THE_BUCKET), folder / "new")
        servers.client(port).put(str(files), f"{servers.BUCKET}/new", recursive=True)
        variables = servers.environment(servers.Relay(port, _DELAY).port)
        remote, theirs = _predict(folder, f"s3://{servers.BUCKET}/new", within=(), **variables)
        local, ours = _predict(folder, files)
    assert theirs == ours, "The predictions differ."
    yield rate_case("bucket", len(ours) / remote, len(ours) / local, "images/s")


def workers() -> Iterator[Case]:
    """Two workers of one core against one, for the whole command. It needs Linux and root."""
    if not shutil.which("ip") or os.geteuid():
        log.warning("The workers are not measured: network namespaces need `ip` and root.")
        return
    with TemporaryDirectory() as scratch:
        _adapt(folder := Path(scratch))
        files = copied(office("amazon", count=_FOR_WORKERS), folder / "new")
        few = copied(office("amazon", count=_WITH_A_KILL), folder / "few")
        how = "--scheduler", _SCHEDULER
        with _cluster(folder, 1):
            alone, expected = _predict(folder, files, *how, within=_inside(_HUB))
        with _cluster(folder, 2):
            together, found = _predict(folder, files, *how, within=_inside(_HUB))
        assert found == expected, "The predictions of two workers differ."
        yield rate_case("workers", len(found) / together, len(found) / alone, "images/s")
        unbroken = _predict(folder, few)[1]
        with _cluster(folder, 2) as (doomed, _):
            killing = threading.Timer(together / 7, os.killpg, [doomed.pid, signal.SIGKILL])
            killing.start()
            seconds, found = _predict(folder, few, *how, within=_inside(_HUB))
            assert killing.finished.is_set(), "The run ended before the worker was killed."
        assert found == unbroken, "The predictions differ after a worker was killed."
        yield rate_case(
            "workers-one-killed", len(found) / seconds, len(expected) / alone, "images/s"
        )


def _inside(namespace: str) -> tuple[str, ...]:
    return "ip", "netns", "exec", namespace


@contextmanager
def _cluster(folder: Path, count: int) -> Iterator[list["subprocess.Popen[bytes]"]]:
    """The scheduler and each worker have a network of their own, joined by a bridge and to nothing
    else. For the workers, the images, the model and the downloaded weights are hidden."""

    def ip(line: str) -> None:
        subprocess.run(["ip", *line.split()], check=True)

    def add_namespace(name: str) -> None:
        ip(f"netns add {name}")
        stack.callback(ip, f"netns delete {name}")
        ip(f"-n {name} link set lo up")

    def start(*command: object) -> "subprocess.Popen[bytes]":
        variables = own_environment() | {"OMP_NUM_THREADS": "1", "HF_HOME": str(folder / "none")}
        process = subprocess.Popen(
            list(map(str, command)),
            env=variables,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    dask = sys.executable, "-m", "dask"
    with ExitStack() as stack:
        add_namespace(_HUB)
        ip(f"-n {_HUB} link add bridge0 type bridge")
        ip(f"-n {_HUB} address add 10.213.0.1/24 dev bridge0")
        ip(f"-n {_HUB} link set bridge0 up")
        start(*_inside(_HUB), *dask, "scheduler", "--host", "10.213.0.1", "--no-dashboard")
        started = []
        for number, core in enumerate(sorted(os.sched_getaffinity(0))[:count]):
            add_namespace(name := f"ida-bench-{number}")
            ip(f"-n {_HUB} link add wire{number} type veth peer name wire netns {name}")
            ip(f"-n {_HUB} link set wire{number} master bridge0 up")
            ip(f"-n {name} address add 10.213.0.{number + 2}/24 dev wire")
            ip(f"-n {name} link set wire up")
            # `ip netns exec` gives each its own mounts, so this hides the folder from it alone.
            hiding = "sh", "-c", 'mount -t tmpfs none "$0" && TMPDIR="$0" exec "$@"', folder
            worker = *dask, "worker", _SCHEDULER, "--nthreads", 1, "--no-nanny", "--no-dashboard"
            started.append(start(*_inside(name), *hiding, "taskset", "-c", core, *worker))
        yield started
