import shutil
import sqlite3
from contextlib import closing

import pytest

from ida.errors import DataError, SettingsError
from ida.fitting.tracked import track
from ida.tracking import database
from ida.tracking.entries import Entry, close_abandoned
from ida.tracking.registry import load_version, model_folder
from ida.tracking.store import client
from ida.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "before")


@pytest.fixture
def fitted(blobs, workspace, fitted_on):
    return fitted_on(*blobs, workspace)


def tracked(fitted, workspace, tags=None):
    entry = track(fitted, "study", "task", workspace, {"accuracy": 1.0}, tags)
    return entry, client(workspace).get_run(entry.run_id)


def test_a_deleted_run_or_database_is_logged_again(fitted, workspace):
    (entry, run), store = tracked(fitted, workspace), client(workspace)
    for delete in (
        lambda: store.delete_run(entry.run_id),
        lambda: store.delete_experiment(entry.find().experiment_id),
        (workspace.mlruns / "mlflow.db").unlink,
    ):
        delete()
        assert not entry.is_finished()
        _, run = tracked(fitted, workspace)
        assert (run.info.lifecycle_stage, run.info.status) == ("active", "FINISHED")
        assert run.data.metrics["accuracy"] == 1


def test_deletion_in_mid_run_stops_nothing(workspace):
    entry = Entry(workspace, "study", "identity")
    with entry.lock(), entry.running("doomed", {}, {}):
        client(workspace).delete_run(entry.run_id)
        entry.log_metrics({"late": 1.0})
    assert not entry.is_finished()


def test_only_a_run_whose_lock_is_free_is_closed(workspace):
    entry = Entry(workspace, "study", "identity")
    never_left = entry.running("killed", {}, {})
    with entry.lock():
        never_left.__enter__()
        close_abandoned(workspace)
        assert entry.find().status == "RUNNING"
    close_abandoned(workspace)
    assert (killed := entry.find()).status == "KILLED"
    with entry.lock(), entry.running("again", {}, {}):
        pass
    assert (entry.run_id, entry.find().status) == (killed.run_id, "FINISHED")
    assert "error" not in entry.find().tags


def test_a_resumed_entry_logs_no_loss_twice_and_keeps_its_tags(workspace):
    entry, curve = Entry(workspace, "study", "identity"), [(10, 3.0), (20, 2.0), (30, 1.0)]
    with pytest.raises(KeyboardInterrupt), entry.running("name", {"flow": "first"}, {}) as losses:
        losses.log({"class": curve[:2]}, now=True)
        raise KeyboardInterrupt
    with entry.running("name", {}, {}) as losses:
        losses.log({"class": curve}, now=True)
    entry.add_tags({"flow": "second", "new": "tag"})
    points = client(workspace).get_metric_history(entry.run_id, "loss/class")
    assert sorted((point.step, point.value) for point in points) == curve
    assert entry.find().tags.items() >= {"flow": "first", "new": "tag"}.items()


def test_a_run_of_a_released_store_is_found_by_its_tag(workspace):
    entry, store = Entry(workspace, "study", "identity"), client(workspace)
    tags = {"receipt": "6654256821838e074eb6591b"}
    run_id = store.create_run(store.create_experiment("study"), tags=tags).info.run_id
    store.set_terminated(run_id)
    assert (entry.run_id, entry.is_finished()) == (run_id, True)


def test_a_moved_or_copied_project_keeps_its_runs_and_models(fitted, workspace, offer, tmp_path):
    uri = offer(fitted, "moving")
    copy = Workspace(shutil.copytree(workspace.root, tmp_path / "copy", symlinks=True))
    assert model_folder(uri, copy).is_relative_to(copy.root)
    assert model_folder(uri, workspace).is_relative_to(workspace.root)

    moved = Workspace(workspace.root.rename(tmp_path / "näher #2"))
    assert load_version(uri, moved).training_index.trained.sum() == 90
    assert tracked(fitted, moved)[1].info.artifact_uri.startswith(moved.root.as_uri())
    assert not workspace.root.exists()


def test_a_store_that_cannot_be_opened_is_named(workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqllite:///typo.db")
    with pytest.raises(SettingsError, match="MLFLOW_TRACKING_URI names no store"):
        client(workspace)


def test_a_busy_store_is_named_and_worth_another_try(workspace, monkeypatch):
    from pipelines.tasks import is_transient

    client(workspace)
    monkeypatch.setattr(database, "BUSY_SECONDS", 0)
    with closing(sqlite3.connect(database.database(workspace))) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(DataError, match="Another program") as busy:
            client(workspace)
    assert is_transient(busy.value)
    database.database(workspace).write_bytes(b"damaged" * 100)
    with pytest.raises(DataError, match="damaged") as damaged:
        client(workspace)
    assert not is_transient(damaged.value)
