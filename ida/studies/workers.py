"""Doing a study's runs: which are left, in what order, on how many workers, and what failed.

A back end only says where the work happens: it yields each run as it ends. One is here, and
`pipelines` has one for Dask.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from ida.console import log, progress_bar
from ida.encoders.devices import find_device, on_gpu
from ida.errors import IdaError, TrainingError
from ida.studies.analyses import is_analysed
from ida.studies.plan import Plan
from ida.studies.planned_run import PlannedRun

Work = Callable[[PlannedRun], object]
Ended = tuple[PlannedRun, Callable[[], object]]
"""A run, and what raises its error."""

_MOST_WORKERS = 8


def for_each(work: Work, runs: Sequence[PlannedRun], workers: int, label: str) -> None:
    ended = in_pool(work, runs, min(workers, len(runs)))
    raise_failures(failures_among(ended, label, len(runs)), len(runs))


def failures_among(ended: Iterable[Ended], label: str, count: int) -> dict[str, str]:
    """Each one's reason, by the run's name. One failure stops no other run."""
    failures = {}
    with progress_bar(label, count, "run") as bar:
        for planned, outcome in ended:
            try:
                outcome()
            except Exception as error:
                if not isinstance(error, IdaError):
                    log.exception("%s failed", planned.name)
                failures[planned.name] = str(error) or repr(error)
            bar.update()
    return failures


def raise_failures(failures: Mapping[str, str], total: int) -> None:
    if lines := [f"{name}: {reason}" for name, reason in failures.items()]:
        raise TrainingError(
            f"{len(lines)} of {total} runs failed; the others are kept.\n" + "\n".join(lines)
        )


def pending(runs: Iterable[PlannedRun], analyses: bool = True) -> list[PlannedRun]:
    """The runs not done yet. Selections and repeats of a key go last, when what they need is
    trained, so that no worker waits for another."""
    todo = [p for p in runs if not p.is_done() or (analyses and not is_analysed(p))]
    first = {planned.run.key: planned for planned in reversed(todo)}
    return sorted(todo, key=lambda p: (first[p.run.key] is not p, len(p.run.candidates)))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count(plan: Plan, runs_per_gpu: int = 4) -> int:
    """One for each core on a CPU. A GPU takes several runs on cached features, or one that
    fine-tunes; on a CPU, fine-tuning gets all the cores, as each worker would hold the images."""
    if plan.workers:
        return plan.workers
    settings = plan.settings
    device = find_device(plan.settings.device)
    light = settings.frozen or settings.from_scratch
    if device.type == "cuda":
        gpus = torch.cuda.device_count() if device.index is None else 1
        return min(cores(), gpus * (runs_per_gpu if light else 1))
    return min(cores(), _MOST_WORKERS) if light and device.type == "cpu" else 1


def share_cores(workers: int) -> None:
    """Give this process, one of `workers`, an even share."""
    threads = max(1, cores() // workers)
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    threadpool_limits(threads)
    torch.set_num_threads(threads)


def in_pool(work: Work, runs: Sequence[PlannedRun], workers: int) -> Iterator[Ended]:
    if workers <= 1:
        yield from ((planned, partial(work, planned)) for planned in runs)
        return
    pool = worker_pool(workers)
    try:
        futures = {pool.submit(work, planned): planned for planned in runs}
        for future in as_completed(futures):
            if isinstance(future.exception(), BrokenProcessPool):
                raise TrainingError(
                    "A worker process died, most often for lack of memory. Finished runs are "
                    "kept: start the study again, with workers=1 if it happens again."
                )
            yield futures[future], future.result
    finally:
        pool.shutdown(cancel_futures=True)


def worker_pool(workers: int) -> ProcessPoolExecutor:
    """Processes that share the machine, and end when their parent does."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(workers, context, _start_worker, (context.Value("i", 0), workers))


def _start_worker(started: Any, workers: int) -> None:
    log.setLevel("ERROR")  # the parent has already given each notice once
    with started.get_lock():
        share_cores(workers)
        on_gpu(started.value).__enter__()  # for good, as this process does nothing else
        started.value += 1
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
