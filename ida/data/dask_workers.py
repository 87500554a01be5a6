"""Workers on Dask: processes on this machine, or a cluster that is already there.

A worker gets the job once, with its weights, and then pictures: an address for each that lies in a
bucket, and the bytes of each that lies on this machine's disk. It returns rows and stores nothing.
"""

import logging
import math
import pickle
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from typing import Any

from ida import storage
from ida.console import log
from ida.data.domain import Sample
from ida.data.images import Content, Picture, UnreadableImage
from ida.data.workers import Job, downloaded, in_this_process, using, with_content
from ida.errors import IdaError, SettingsError

SECONDS_TO_CONNECT = 20
LOCAL_CLUSTER = {
    "processes": True,
    "threads_per_worker": 1,
    "memory_limit": 0,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}
WORTH_WORKERS = 64
"""Fewer images are done here sooner than a worker could get the weights."""
_SECONDS_A_TASK = 1.0
_FEWEST_IN_A_TASK = 4
_MOST_IN_A_TASK = 256
_MOST_BYTES = 2**23
_TASKS_FOR_EACH_THREAD = 2
_DIED = "every worker that read it died, so it may be damaged or too large for their memory"


class WorkersLost(IdaError):
    """The cluster has gone in the middle of a job."""


@contextmanager
def on_workers(count: int | None, scheduler: str | None) -> Iterator[None]:
    """Images are read on `count` local processes, or on the cluster at `scheduler`."""
    if count is not None and scheduler:
        raise SettingsError("Give --workers or --scheduler, and not both: a cluster has its own.")
    if count is not None and count < 1:
        raise SettingsError(f"--workers cannot be {count}. Give 1 or more.")
    if not scheduler and count in (None, 1):
        yield
        return
    try:
        import distributed  # noqa: F401
    except ImportError:
        raise SettingsError(
            "Workers need Dask. Install it: pip install 'image-domain-adaptation[dask]'"
        ) from None
    with ExitStack() as lifetime:
        workers = DaskWorkers(lifetime, count, scheduler)
        if scheduler:
            _ = workers.client  # a wrong address shows before any work
        with using(workers):
            yield


def no_scheduler(address: str) -> SettingsError:
    return SettingsError(
        f"No Dask scheduler answers at '{address}'. Give the address that `dask scheduler` "
        "prints, such as tcp://10.0.0.1:8786, or leave it out to use local workers."
    )


class DaskWorkers:
    """Local ones start when there is first work for them. All end with `lifetime`."""

    def __init__(self, lifetime: ExitStack, count: int | None, scheduler: str | None) -> None:
        self._lifetime = lifetime
        self._count = count
        self._scheduler = scheduler
        self._client: Any = None
        self.done = Counter[str]()
        """The images that each worker has done."""

    @property
    def client(self) -> Any:
        if self._client is None:
            self._client = self._lifetime.enter_context(self._connect())
        return self._client

    def _connect(self) -> Any:
        from distributed import Client, LocalCluster

        if self._scheduler:
            try:
                return Client(self._scheduler, timeout=SECONDS_TO_CONNECT, set_as_default=False)
            except (OSError, ValueError) as error:
                raise no_scheduler(self._scheduler) from error
        cluster = LocalCluster(self._count, silence_logs=logging.CRITICAL, **LOCAL_CLUSTER)
        return Client(self._lifetime.enter_context(cluster), set_as_default=False)

    def __call__(self, job: Job, samples: Iterable[Sample]) -> Iterator[tuple[Sample, Any]]:
        from distributed.client import FutureCancelledError

        rest = iter(samples)
        first = list(islice(rest, WORTH_WORKERS))
        if len(first) < WORTH_WORKERS:
            yield from in_this_process(job, first)
            return
        try:
            with _installed(self.client, job) as name:
                yield from _Dispatch(self.client, name, self.done).results(chain(first, rest))
        except (FutureCancelledError, ConnectionError, TimeoutError) as error:
            raise WorkersLost(
                "The Dask scheduler no longer answers. Run the command again once it does: what "
                "was read so far is kept."
            ) from error


class _Dispatch:
    """Keeps a few tasks under way for each thread of the cluster, as its workers come and go."""

    def __init__(self, client: Any, job: str, done: Counter[str]) -> None:
        self._client = client
        self._job = job
        self._done = done
        self._size = _FEWEST_IN_A_TASK
        self._threads = 0
        self._counted = -math.inf

    def results(self, samples: Iterator[Sample]) -> Iterator[tuple[Sample, Any]]:
        from distributed import KilledWorker, as_completed

        under_way: dict[Any, list[Sample]] = {}
        ending = as_completed(loop=self._client.loop)
        suspects = []
        while True:
            while len(under_way) < self._capacity() and (task := self._next_task(samples)):
                future = self._submit([picture for _, picture in task])
                under_way[future] = [sample for sample, _ in task]
                ending.add(future)
            if not under_way:
                break
            held = under_way.pop(future := next(ending))
            try:
                yield from zip(held, self._results_of(future), strict=True)
            except KilledWorker:
                suspects += held
        # Dask blames every task that a dying worker held, so each image is tried alone.
        for sample in suspects:
            try:
                yield sample, self._results_of(self._submit([_portable(sample)]))[0]
            except KilledWorker:
                yield sample, UnreadableImage(f"'{sample.path}'", _DIED)

    def _capacity(self) -> int:
        if time.monotonic() > self._counted + 2:
            threads = sum(self._client.nthreads().values())
            is_first = self._counted < 0
            if not threads and (self._threads or is_first):
                log.warning("The Dask scheduler has no workers. Waiting for some.")
            self._threads = threads
            self._counted = time.monotonic()
        return _TASKS_FOR_EACH_THREAD * max(1, self._threads)

    def _next_task(self, samples: Iterator[Sample]) -> list[tuple[Sample, Picture]]:
        task = []
        size = 0
        for sample in islice(samples, self._size):
            task.append((sample, picture := _portable(sample)))
            if isinstance(picture.source, Content) and isinstance(picture.source.data, bytes):
                size += len(picture.source.data)
            if size > _MOST_BYTES:
                break
        return task

    def _submit(self, pictures: list[Picture]) -> Any:
        with warnings.catch_warnings():
            # The bytes travel in the task, as scattered ones would be lost with their worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(_work, self._job, pickle.dumps(pictures), pure=False)

    def _results_of(self, future: Any) -> list[Any]:
        outcome = future.result()
        if isinstance(outcome, IdaError):
            raise outcome
        results, seconds, worker = outcome
        self._done[worker] += len(results)
        # Short tasks end together and lose little. Long ones spare the scheduler.
        steps = round(_SECONDS_A_TASK * len(results) / max(seconds, 1e-3) / _FEWEST_IN_A_TASK)
        self._size = min(max(1, steps) * _FEWEST_IN_A_TASK, _MOST_IN_A_TASK)
        return list(results)


def _portable(sample: Sample) -> Picture:
    return sample.picture if storage.is_remote(sample.path) else with_content(sample.picture)


@contextmanager
def _installed(client: Any, job: Job) -> Iterator[str]:
    """The scheduler keeps the job, and hands it to each worker, also to one that comes later."""
    from distributed import WorkerPlugin

    class Installed(WorkerPlugin):
        def __init__(self, pickled: bytes) -> None:
            self.pickled = pickled
            self.job = None

    name = f"ida-{uuid.uuid4().hex}"
    client.register_plugin(Installed(pickle.dumps(job)), name=name)
    try:
        yield name
    finally:
        with suppress(Exception):  # the cluster may be gone, and that has been said
            client.unregister_worker_plugin(name)


_unpacking = threading.Lock()


def _work(name: str, pictures: bytes) -> tuple[list[Any], float, str] | IdaError:
    """On a worker: the results, the seconds that they took, and the worker's address."""
    from distributed import get_worker

    worker = get_worker()
    installed: Any = worker.plugins[name]
    try:
        with _unpacking:
            if installed.job is None:
                installed.job = pickle.loads(installed.pickled)
                installed.pickled = b""
        started = time.perf_counter()
        results = list(installed.job(downloaded(pickle.loads(pictures))))
    except IdaError as error:
        return error  # raised, it would fill the worker's log with the task's bytes
    return results, time.perf_counter() - started, worker.address
