"""The back end for Dask: local workers, or a cluster that is already there."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, Queue
from typing import Any

from ida.data.dask_workers import (
    LOCAL_CLUSTER,
    SECONDS_TO_CONNECT,
    WORTH_WORKERS,
    DaskWorkers,
    no_scheduler,
)
from ida.data.workers import using
from ida.encoders.devices import on_gpu
from ida.errors import TrainingError
from ida.studies.plan import Plan
from ida.studies.planned_run import PlannedRun
from ida.studies.stages import count_missing, features
from ida.studies.workers import Ended, Work, share_cores
from pipelines.liveness import crash_task_run
from pipelines.tasks import Request, run_task

_SECONDS_BETWEEN_COUNTS = 2


def in_the_flow(work: Work, runs: Sequence[PlannedRun]) -> Iterator[Ended]:
    return ((p, partial(run_task, Request(p.name, partial(work, p)))) for p in runs)


class Cluster:
    """Starts when there is first work for it, and ends with `lifetime`."""

    def __init__(self, workers: int, scheduler: str | None, lifetime: ExitStack) -> None:
        self._workers = workers
        self._scheduler = scheduler
        self._lifetime = lifetime
        self._runner: Any = None

    def run(self, work: Work, runs: Sequence[PlannedRun]) -> Iterator[Ended]:
        if not self._is_up_for(len(runs)):
            yield from in_the_flow(work, runs)
            return
        # Given all at once, Dask queues runs behind long ones while other workers stand idle.
        waiting = deque(runs)
        under_way = 0
        ended: Queue[Ended] = Queue()
        while waiting or under_way:
            while waiting and under_way < max(1, len(self._runner.client.nthreads())):
                planned = waiting.popleft()
                future = self._submit(planned.name, partial(work, planned))
                ending = planned, partial(_outcome_of, future)
                future.wrapped_future.add_done_callback(lambda _, item=ending: ended.put(item))
                under_way += 1
            with suppress(Empty):
                yield ended.get(timeout=_SECONDS_BETWEEN_COUNTS)
                under_way -= 1

    def extract(self, plan: Plan) -> list[int]:
        """The study's features, as `ida adapt --scheduler` gets them. Return each worker's part."""
        if not self._is_up_for(count_missing(plan) // WORTH_WORKERS * self._workers):
            return []
        self._runner.client.wait_for_workers(1 if self._scheduler else self._workers)
        with ExitStack() as lifetime:
            workers = DaskWorkers(lifetime, None, self._runner.client.scheduler.address)
            with using(workers):
                features(plan)
        return list(workers.done.values())

    def _submit(self, name: str, work: Callable[[], object]) -> Any:
        # A cluster's owner has set its workers up.
        shared = work if self._scheduler else partial(_on_share_of_machine, self._workers, work)
        return self._runner.submit(run_task, {"request": Request(name, shared)})

    def _is_up_for(self, jobs: int) -> bool:
        """Start it, unless a lone worker would gain nothing over the flow's own process."""
        if not self._runner and jobs and (self._scheduler or min(self._workers, jobs) > 1):
            self._workers = min(self._workers, jobs)
            self._start()
        return self._runner is not None

    def _start(self) -> None:
        from prefect_dask.task_runners import DaskTaskRunner

        if not (address := self._scheduler):
            runner = DaskTaskRunner(cluster_kwargs={"n_workers": self._workers, **LOCAL_CLUSTER})
            self._runner = self._lifetime.enter_context(runner)
            return
        runner = DaskTaskRunner(address=address, client_kwargs={"timeout": SECONDS_TO_CONNECT})
        self._runner = self._lifetime.enter_context(runner)
        try:
            _ = runner.client
        except (OSError, ValueError) as error:
            raise no_scheduler(address) from error


def _on_share_of_machine(workers: int, work: Callable[[], object]) -> object:
    from distributed import get_worker

    share_cores(workers)
    # Local workers are named 0, 1, ..., and one that is restarted keeps its name.
    with on_gpu(int(get_worker().name)):
        return work()


def _outcome_of(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        reason = "Every worker that took it died, most often for lack of memory. Use fewer workers."
        crash_task_run(future.task_run_id, reason)
        raise TrainingError(reason) from None
