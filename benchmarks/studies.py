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
from ida.fitting.run import Run
from ida.fitting.trained import train
from ida.methods import TrainingSet
from ida.studies.plan import Plan, plan_study
from ida.studies.planned_run import PlannedRun
from ida.studies.stages import features
from ida.studies.workers import cores, worker_pool
from ida.workspace import Workspace


def _office(**overrides: object) -> Plan:
    plan = plan_study("office", {"experiments": "one-to-one", "device": "cpu", **overrides})
    features(plan)
    return plan


def _data(run: Run) -> TrainingSet:
    labels = torch.from_numpy(run.source.class_numbers(run.classes))
    return TrainingSet(run.inputs(run.source), labels, run.inputs(run.target))


def _fit(planned: PlannedRun) -> None:
    train(planned.run, _data(planned.run))


def _fit_plainly(planned: PlannedRun) -> None:
    with threads(1), fast_products():
        plain_ida(_data(planned.run), planned.run.settings.steps)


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
    data = _data(plan.runs[0].run)
    names = count()
    with TemporaryDirectory() as scratch, threads(1):
        workspace = Workspace(Path(scratch))
        if workspace.features != plan.workspace.features:
            workspace.features.parent.mkdir()
            workspace.features.symlink_to(plan.workspace.features)
        runs = [replace(planned.run, workspace=workspace) for planned in plan.runs]

        def tracked(how_many: int) -> None:
            study = f"round-{next(names)}"
            for planned, run in zip(plan.runs, runs[:how_many], strict=False):
                moved = replace(planned, study=study)
                vars(moved)["run"] = run  # in the scratch workspace
                moved.execute()
            shutil.rmtree(workspace.runs)

        tracked(1)  # imports MLflow and creates its database, which a study does once
        times = alternate(
            partial(tracked, len(runs)),
            lambda: [train(run, data) for run in runs],
            rounds=3,
            warm_up=False,
        )
    return [time_case("overhead", *times, "s")]
