import os

import numpy as np
import pytest

from ida.errors import TrainingError
from ida.studies.plan import plan_study
from ida.studies.results import train_all
from ida.studies.workers import Executor, in_pool, pending
from ida.workspace import Workspace

PARAMS = """
study: blobs
studies:
  blobs:
    domains: {a: a.npz, b: b.npz}
    settings: {steps: 1, workers: 1}
    experiments:
      - {tasks: [a->b], methods: [auto, source], seeds: [0]}
      - {name: agnostic, tasks: [a->b], methods: [source, dann], seeds: [0]}
"""


@pytest.fixture
def workspace(tmp_path, blobs):
    for name, domain in zip("ab", blobs, strict=True):
        labels = domain.class_numbers(domain.classes)
        np.savez(tmp_path / name, features=domain.vectors, labels=labels)
    (tmp_path / "params.yaml").write_text(PARAMS)
    return Workspace(tmp_path)


def size_unless_dann(planned):
    if planned.method == "dann":
        raise ValueError("a bug")
    return len(planned.run.source), os.getpid()


def die(planned):
    os._exit(1)


def test_repeats_go_last_and_a_shared_run_is_done_once(workspace):
    order = [(p.experiment, p.method) for p in pending(plan_study(workspace=workspace).runs)]
    assert order == [
        ("one-to-one", "auto"),
        ("one-to-one", "source"),
        ("agnostic", "dann"),
        ("agnostic", "source"),
    ]
    plan = plan_study(None, {"methods": "source"}, workspace)
    assert (train_all(plan), pending(plan.runs)) == (1, [])
    assert plan.runs[1].entry.find().tags["experiment"] == "one-to-one"


def test_a_selection_goes_after_its_candidates(workspace, draw_domain):
    for seed, name in enumerate("ab"):
        draw_domain(workspace.root / name, seed, count=2)
    workspace.params.write_text(PARAMS.replace(".npz", ""))
    plan = plan_study(None, {"backbone": "small-cnn", "experiments": "one-to-one"}, workspace)
    assert [planned.method for planned in pending(plan.runs)] == ["source", "auto"]


@pytest.mark.parametrize("workers", [1, 2])
def test_one_failure_stops_no_other_run(workspace, workers):
    runs, executor = plan_study(workspace=workspace).runs, Executor()
    executor.run(in_pool(size_unless_dann, runs, workers), "", len(runs))
    outcomes = [(size, pid == os.getpid()) for size, pid in executor.outcomes.values()]
    assert outcomes == [(90, workers == 1)] * 3
    with pytest.raises(TrainingError, match=r"1 of 4 runs failed.*\n.*dann seed 0: a bug"):
        executor.raise_failures()


def test_a_dead_worker_is_named(workspace):
    with pytest.raises(TrainingError, match="A worker process died"):
        list(in_pool(die, plan_study(workspace=workspace).runs, 2))
