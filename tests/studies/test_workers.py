import os

import numpy as np
import pytest

from ida.errors import TrainingError
from ida.studies.plan import plan_study
from ida.studies.stages import train
from ida.studies.workers import for_each, pending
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


def note_unless_dann(planned):
    if planned.method == "dann":
        raise ValueError("a bug")
    note = planned.run.workspace.root / f"{planned.experiment}-{planned.method}.txt"
    note.write_text(f"{len(planned.run.source)} {os.getpid()}")


def die(planned):
    os._exit(1)


def test_repeats_go_last_and_a_shared_run_is_done_once(workspace, notices):
    order = [(p.experiment, p.method) for p in pending(plan_study(workspace=workspace).runs)]
    assert order == [
        ("one-to-one", "auto"),
        ("one-to-one", "source"),
        ("agnostic", "dann"),
        ("agnostic", "source"),
    ]
    plan = plan_study(None, {"methods": "source"}, workspace)
    train(plan)
    assert not pending(plan.runs) and "2 runs, 1 of them new" in notices.text
    assert plan.runs[1].entry.find().tags["experiment"] == "one-to-one"


def test_a_selection_goes_after_its_candidates(workspace, draw_domain):
    for seed, name in enumerate("ab"):
        draw_domain(workspace.root / name, seed, count=2)
    workspace.params.write_text(PARAMS.replace(".npz", ""))
    plan = plan_study(None, {"backbone": "small-cnn", "experiments": "one-to-one"}, workspace)
    assert [planned.method for planned in pending(plan.runs)] == ["source", "auto"]


@pytest.mark.parametrize("workers", [1, 2])
def test_one_failure_stops_no_other_run(workspace, workers):
    with pytest.raises(TrainingError, match=r"1 of 4 runs failed.*\n.*dann seed 0: a bug"):
        for_each(note_unless_dann, plan_study(workspace=workspace).runs, workers, "")
    notes = [note.read_text().split() for note in workspace.root.glob("*.txt")]
    assert [(size, int(pid) == os.getpid()) for size, pid in notes] == [("90", workers == 1)] * 3


def test_a_dead_worker_is_named(workspace):
    with pytest.raises(TrainingError, match="A worker process died"):
        for_each(die, plan_study(workspace=workspace).runs, 2, "")
