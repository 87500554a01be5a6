import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from ida.errors import SettingsError
from ida.project.fitting.execute import entry_of, execute, is_done
from ida.project.fitting.registration import register
from ida.project.fitting.run import Run
from ida.project.fitting.settings import run_settings
from ida.tracking.entries import Entry, close_abandoned
from ida.tracking.registry import model_folder
from ida.tracking.store import client
from ida.workspace import Workspace

WHERE = "study", "lab->field"


@pytest.fixture
def target(blobs):
    return blobs[1]


@pytest.fixture
def run(blobs, target, tmp_path):
    settings, workspace = run_settings({"steps": 10}), Workspace(tmp_path / "before")
    return Run(blobs[0], target.unlabelled(), "source", 0, settings, workspace)


def logged(run, target):
    return client(run.workspace).get_run(entry_of(run, target, *WHERE).run_id)


def test_a_deleted_run_or_database_is_logged_again_without_training(run, target):
    accuracy = execute(run, target, *WHERE).metrics["target_accuracy"]
    for delete in (
        lambda: client(run.workspace).delete_run(logged(run, target).info.run_id),
        lambda: client(run.workspace).delete_experiment(logged(run, target).info.experiment_id),
        (run.workspace.mlruns / "mlflow.db").unlink,
    ):
        delete()
        assert not is_done(run, target, *WHERE)
        execute(run, target, *WHERE)
        assert is_done(run, target, *WHERE)
        again = logged(run, target)
        assert again.info.lifecycle_stage == "active"
        assert (again.info.status, again.data.tags["reused"]) == ("FINISHED", "true")
        assert again.data.metrics["target_accuracy"] == accuracy


def test_deletion_in_mid_run_or_in_another_store_stops_nothing(run, target, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
    entry = entry_of(run, target, *WHERE)
    with entry.lock(), entry.running("doomed", {}, {}):
        client(run.workspace).delete_run(entry.run_id)
        entry.log_metrics({"late": 1.0})
    assert not entry.is_finished()
    execute(run, target, *WHERE)
    client(run.workspace).delete_run(entry.run_id)
    execute(run, target, *WHERE, {"new": "tag"})
    assert (logged(run, target).info.lifecycle_stage, logged(run, target).data.tags["new"]) == (
        "active",
        "tag",
    )


def test_only_a_run_whose_lock_is_free_is_closed(run, target):
    entry = entry_of(run, target, *WHERE)
    never_left = entry.running("killed", {}, {})
    with entry.lock():
        never_left.__enter__()
        close_abandoned(run.workspace)
        assert logged(run, target).info.status == "RUNNING"
    execute(replace(run, seed=1), target, *WHERE)
    killed = logged(run, target).info
    assert killed.status == "KILLED"
    execute(run, target, *WHERE)
    assert (logged(run, target).info.run_id, logged(run, target).info.status) == (
        killed.run_id,
        "FINISHED",
    )
    assert "error" not in logged(run, target).data.tags


def test_a_resumed_entry_logs_no_loss_twice_and_keeps_its_tags(run):
    entry, curve = Entry(run.workspace, "study", "identity"), [(10, 3.0), (20, 2.0), (30, 1.0)]
    with pytest.raises(KeyboardInterrupt), entry.running("name", {"flow": "first"}, {}) as losses:
        losses.log({"class": curve[:2]}, now=True)
        raise KeyboardInterrupt
    with entry.running("name", {}, {}) as losses:
        losses.log({"class": curve}, now=True)
    entry.add_tags({"flow": "second", "new": "tag"})
    points = client(run.workspace).get_metric_history(entry.run_id, "loss/class")
    assert sorted((point.step, point.value) for point in points) == curve
    assert entry.find().tags.items() >= {"flow": "first", "new": "tag"}.items()


def test_a_finished_entry_answers_without_importing_mlflow(run):
    entry = Entry(run.workspace, "study", "identity")
    with entry.lock(), entry.running("name", {"a": "b"}, {}):
        entry.log_metrics({"accuracy": 1.0})
    script = (
        "import sys; from ida.tracking.entries import *\n"
        "entry = Entry(Workspace(), 'study', 'identity'); close_abandoned(Workspace())\n"
        "entry.log_metrics({'accuracy': 1.0}); entry.add_tags({'a': 'b'})\n"
        "print(entry.is_finished(), 'mlflow' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", script], cwd=run.workspace.root)
    assert said.split() == [b"True", b"False"]


def test_a_run_of_a_released_store_is_found_by_its_tag(run):
    entry, store = Entry(run.workspace, "study", "identity"), client(run.workspace)
    tags = {"receipt": "6654256821838e074eb6591b"}
    run_id = store.create_run(store.create_experiment("study"), tags=tags).info.run_id
    store.set_terminated(run_id)
    assert (entry.run_id, entry.is_finished()) == (run_id, True)


def test_a_moved_or_copied_project_keeps_its_runs_and_models(run, target, tmp_path):
    uri = register(execute(run, target, *WHERE), *WHERE)
    copy = Workspace(shutil.copytree(run.workspace.root, tmp_path / "copy", symlinks=True))
    assert model_folder(uri, copy).is_relative_to(copy.root)
    assert model_folder(uri, run.workspace).is_relative_to(run.workspace.root)

    moved = replace(run, workspace=Workspace(run.workspace.root.rename(tmp_path / "näher #2")))
    assert is_done(moved, target, *WHERE)
    assert (model_folder(uri, moved.workspace) / "network.safetensors").is_file()
    execute(later := replace(moved, seed=1), target, *WHERE)
    for each in (moved, later):
        assert logged(each, target).info.artifact_uri.startswith(moved.workspace.root.as_uri())
    assert len(list(moved.workspace.mlruns.glob("study/*/artifacts/model/model.json"))) == 2
    assert not run.workspace.root.exists()


def test_a_store_that_cannot_be_opened_is_named(run, target, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqllite:///typo.db")
    with pytest.raises(SettingsError, match="MLFLOW_TRACKING_URI names no store"):
        execute(run, target, *WHERE)
