"""What a study costs: many runs at once, and the bookkeeping round each."""

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.plain import plain_ida
from benchmarks.timing import Case, alternate, time_case
from ida.encoders.devices import fast_products, threads
from ida.project.fitting.execute import execute
from ida.project.fitting.train import fit
from ida.project.fitting.training_set import training_set
from ida.studies.plan import Plan, PlannedRun, plan_study
from ida.studies.preparation import fill_feature_cache
from ida.studies.workers import cores, worker_pool
from ida.workspace import Workspace

_CPU = torch.device("cpu")


def _office(**overrides: object) -> Plan:
    plan = plan_study("office", {"experiments": "one-to-one", "device": "cpu", **overrides})
    fill_feature_cache(plan)
    return plan


def _fit(planned: PlannedRun) -> None:
    fit(planned.run, training_set(planned.run), _CPU)


def _fit_plainly(planned: PlannedRun) -> None:
    with threads(1), fast_products():
        plain_ida(training_set(planned.run), planned.run.settings.steps)


def seeds() -> list[Case]:
    """Both sides get the same workers. Runs are cut to 50 steps to keep the case short."""
    runs = _office(methods="ida", steps=50).runs
    with worker_pool(cores()) as pool:
        ours, reference = (partial(_all, pool, work, runs) for work in (_fit, _fit_plainly))
        return [time_case("seeds", *alternate(ours, reference, rounds=3), "s")]


def _all(pool: Executor, work: Callable[[PlannedRun], None], runs: Sequence[PlannedRun]) -> None:
    list(pool.map(work, runs))


def overhead() -> list[Case]:
    plan = _office(methods="source,dann,ida", tasks="amazon->webcam", seeds=[0])
    data, names = training_set(plan.runs[0].run), count()
    with TemporaryDirectory() as scratch, threads(1):
        workspace = Workspace(Path(scratch))
        if workspace.features != plan.workspace.features:
            workspace.features.parent.mkdir()
            workspace.features.symlink_to(plan.workspace.features)
        runs = [replace(planned.run, workspace=workspace) for planned in plan.runs]

        def tracked(how_many: int) -> None:
            study = f"round-{next(names)}"
            for run in runs[:how_many]:
                execute(run, run.target, study, "amazon->webcam")
            shutil.rmtree(workspace.runs)

        tracked(1)  # imports MLflow and creates its database, which a study does once
        times = alternate(
            partial(tracked, len(runs)),
            lambda: [fit(run, data, _CPU) for run in runs],
            rounds=3,
            warm_up=False,
        )
    return [time_case("overhead", *times, "s")]
