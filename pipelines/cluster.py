"""The executor's back end for Dask: local workers, or a cluster that is already there."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, Queue
from typing import Any

from ida.console import log
from ida.errors import SettingsError, TrainingError
from ida.studies.plan import PlannedRun
from ida.studies.preparation import Extraction
from ida.studies.workers import Ended, in_this_process
from pipelines.liveness import crash_task_run
from pipelines.tasks import Outcome, Request, run_here, run_request, run_task

_SECONDS_TO_CONNECT = 20
_SECONDS_BETWEEN_COUNTS = 2
_LOCAL_CLUSTER = {
    "processes": True,
    "threads_per_worker": 1,
    "memory_limit": 0,  # Dask would count the mapped feature cache, and kill the worker
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


class Cluster:
    """Starts when there is first work for it, and ends with `lifetime`."""

    def __init__(self, workers: int, scheduler: str | None, lifetime: ExitStack) -> None:
        self._workers, self._scheduler, self._lifetime = workers, scheduler, lifetime
        self._runner: Any = None
        self._local: int | None = None

    def run(self, runs: Sequence[PlannedRun]) -> Iterator[Ended[Outcome]]:
        """Where a lone worker would gain nothing, this process does the runs."""
        count = min(self._workers, len(runs))
        if not self._runner and runs and (self._scheduler or count > 1):
            self._start(count)
        return self._metered(runs) if self._runner else in_this_process(run_here, runs)

    def extract(self, job: Extraction) -> list[int]:
        """Every worker gets the whole job, and takes from it what no other has claimed.

        Return how many images each took; none where this process would do as well.
        """
        if len(job.samples) <= job.at_once or not (self._scheduler or self._workers > 1):
            return []
        if not self._runner:
            self._start(self._workers)
        client = self._runner.client
        client.wait_for_workers(self._local or 1)
        request = Request("features", job.fill, job.workspace.root, self._local)
        futures = [self._runner.submit(run_task, {"request": request}) for _ in client.nthreads()]
        counts = [_outcome_of(future) for future in futures]
        log.info("The workers extracted %s images.", " + ".join(map(str, counts)))
        return counts

    def _metered(self, runs: Sequence[PlannedRun]) -> Iterator[Ended[Outcome]]:
        # Given all at once, Dask queues runs behind long ones while other workers stand idle.
        waiting, under_way = deque(runs), 0
        ended: Queue[Ended[Outcome]] = Queue()
        while waiting or under_way:
            while waiting and under_way < max(1, len(self._runner.client.nthreads())):
                self._submit(waiting.popleft(), ended)
                under_way += 1
            with suppress(Empty):
                yield ended.get(timeout=_SECONDS_BETWEEN_COUNTS)
                under_way -= 1

    def _submit(self, planned: PlannedRun, ended: "Queue[Ended[Outcome]]") -> None:
        future = self._runner.submit(run_task, {"request": run_request(planned, self._local)})
        finished = planned, partial(_outcome_of, future)
        future.wrapped_future.add_done_callback(lambda _: ended.put(finished))

    def _start(self, count: int) -> None:
        from prefect_dask.task_runners import DaskTaskRunner

        if not (address := self._scheduler):
            runner = DaskTaskRunner(cluster_kwargs={"n_workers": count, **_LOCAL_CLUSTER})
            self._runner, self._local = self._lifetime.enter_context(runner), count
            return
        runner = DaskTaskRunner(address=address, client_kwargs={"timeout": _SECONDS_TO_CONNECT})
        self._runner = self._lifetime.enter_context(runner)
        try:
            _ = runner.client
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"No Dask scheduler answers at '{address}'. Give the address that `dask scheduler` "
                "prints, such as tcp://10.0.0.1:8786, or leave it out to use local workers."
            ) from error


def _outcome_of(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        reason = "Every worker that took it died, most often for lack of memory. Use fewer workers."
        crash_task_run(future.task_run_id, reason)
        raise TrainingError(reason) from None
