"""What a study costs: many runs at once, and the bookkeeping round each."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.plain import plain_ida
from benchmarks.timing import Case, alternate, time_case
from ida.runs.execute import execute
from ida.runs.train import fit
from ida.runs.training_set import training_set
from ida.studies.plan import Plan, PlannedRun, plan_study
from ida.studies.preparation import fill_feature_cache
from ida.studies.workers import cores, worker_pool
from ida.training.devices import threads
from ida.workspace import Workspace

_CPU = torch.device("cpu")


def _office(**overrides: object) -> Plan:
    plan = plan_study("office", {"experiments": "one-to-one", "device": "cpu", **overrides})
    fill_feature_cache(plan)
    return plan


def _fit(planned: PlannedRun) -> None:
    fit(planned.run, training_set(planned.run), _CPU)


def seeds() -> list[Case]:
    """Runs are cut to 50 steps to keep the case short, so starting the workers is left out."""
    steps = 50
    runs = _office(methods="ida", steps=steps).runs
    data = {planned.task: training_set(planned.run) for planned in runs if planned.seed == 0}

    def reference() -> None:
        with threads(1):
            for planned in runs:
                plain_ida(data[planned.task], steps)

    with worker_pool(cores()) as pool:
        list(pool.map(_fit, runs[::3]))
        times = alternate(lambda: list(pool.map(_fit, runs)), reference, rounds=3, warm_up=False)
    return [time_case("seeds", *times, "s")]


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
