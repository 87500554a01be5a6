import shutil
from dataclasses import replace

import numpy as np
import pytest

from ida.errors import TrainingError
from ida.project.fitting import calibrate
from ida.project.fitting import train as training
from ida.project.fitting.evaluate import Result, load_result
from ida.project.fitting.execute import entry_of, execute
from ida.project.fitting.run import Run
from ida.project.fitting.settings import run_settings
from ida.project.fitting.train import train
from ida.project.fitting.training_set import training_set
from ida.tracking.store import client
from ida.workspace import Workspace

QUICK = {"steps": 30, "batch_size": 16, "device": "cpu"}


@pytest.fixture
def run(blobs, tmp_path):
    return Run(
        blobs[0],
        blobs[1].unlabelled(),
        "ida",
        0,
        run_settings(QUICK),
        Workspace(tmp_path / "project"),
    )


def changed(run, **settings):
    return replace(run, settings=run_settings(QUICK, settings))


def weights(run):
    train(run)
    return (run.folder.model / "network.safetensors").read_bytes()


def test_the_key_follows_all_that_bears_on_the_result(run):
    others = [
        replace(run, seed=1),
        replace(run, method="dann"),
        replace(run, method="ida/kl"),
        replace(run, target=run.target.take(range(89))),
        replace(run, source=run.source.with_labels(s.label for s in run.source.samples[::-1])),
        changed(run, steps=31),
        changed(run, holdout=0.1),
        changed(run, ida={"margin": 8}),
    ]
    assert len({r.key for r in [run, *others]}) == len(others) + 1


def test_the_key_ignores_the_rest(run, tmp_path):
    same = [
        replace(run, method="ida/fc7"),
        replace(run, target=run.target.take(range(89, -1, -1))),
        replace(run, source=run.source.take(range(89, -1, -1))),
        replace(run, workspace=Workspace(tmp_path)),
        changed(run, checkpoint_seconds=1, dann={"hidden": 3}),
    ]
    assert {r.key for r in same} == {run.key}


@pytest.mark.parametrize("method", ["ida", "auto"])
def test_shuffling_the_target_changes_no_weight(run, blobs, tmp_path, method):
    run, order = replace(run, method=method), np.random.default_rng(0).permutation(90)
    target = run.target.take(order)
    shuffled = replace(run, target=target, workspace=Workspace(tmp_path / "other"))
    assert weights(shuffled) == weights(run)
    true, scrambled = (Result(r, train(r), blobs[1]) for r in (run, shuffled))
    assert np.array_equal(scrambled.probabilities, true.probabilities[order])
    assert true.metrics["target_accuracy"] > 90 > 60 > scrambled.metrics["target_accuracy"]


def test_a_run_refuses_a_target_with_labels(run, blobs):
    with pytest.raises(ValueError, match="holds no labels"):
        replace(run, target=blobs[1])


def test_loading_a_result_never_trains(run):
    with pytest.raises(TrainingError, match="no result of ida on lab->field, seed 0"):
        load_result(run, run.target)
    assert not run.workspace.root.exists()


def test_frozen_features_are_pseudo_labelled_once_for_all_candidates(run):
    train(run)
    (file,) = (run.workspace.runs / "pseudo-labels").iterdir()
    written = file.stat().st_ino
    train(replace(run, method="auto"))
    assert [path.stat().st_ino for path in file.parent.iterdir()] == [written]


def test_another_seed_gives_other_weights(run):
    assert weights(replace(run, seed=1)) != weights(run)


def test_a_finished_run_is_not_trained_again_and_a_broken_one_resumes(run, tmp_path):
    def stop(history):
        if history.step == 20:
            raise KeyboardInterrupt

    run, steps = changed(run, checkpoint_seconds=0), []
    with pytest.raises(KeyboardInterrupt):
        train(run, stop)
    assert run.folder.record() is None
    for _ in range(2):
        train(run, lambda history: steps.append(history.step))
    assert steps == list(range(21, 31))
    assert weights(run) == weights(replace(run, workspace=Workspace(tmp_path / "unbroken")))


def test_a_run_that_lost_its_model_is_trained_again(run):
    before = weights(run)
    shutil.rmtree(run.folder.model)
    assert weights(run) == before


def test_new_scores_need_no_new_training(run, monkeypatch):
    before, steps = train(run), []
    for module in (training, calibrate):
        monkeypatch.setattr(module, "SCORING_VERSION", before.scoring_version + 1)
    after = train(run, steps.append)
    assert (steps, after.scoring_version) == ([], before.scoring_version + 1)
    assert after.scores == pytest.approx(before.scores)


def test_the_holdout_is_stratified_seeded_and_kept_out_of_training(run):
    run = changed(run, holdout=0.1)
    kept, held = run.split_source()
    assert np.bincount(held.class_numbers(run.classes)).tolist() == [3, 3, 3]
    assert len(training_set(run).source) == 81
    assert not set(kept.samples) & set(held.samples)
    assert held.samples != replace(run, seed=1).split_source()[1].samples
    assert train(run).holdout_accuracy == 100


def test_accuracy_counts_the_labelled_rows_only(run):
    labels = ["bee" if row == 0 else "bee" if row == 1 else None for row in range(90)]
    assert Result(run, train(run), run.target.with_labels(labels)).metrics["target_accuracy"] == 50


def test_mlflow_holds_the_run_once_and_a_failed_one_as_failed(run, blobs):
    for _ in range(2):
        result = execute(run, blobs[1], "trial", "lab->field")
    store = client(run.workspace)
    experiment = store.get_experiment_by_name("trial").experiment_id
    (logged,) = store.search_runs([experiment])
    tags = {"study": "trial", "task": "lab->field", "method": "ida", "seed": "0"}
    assert logged.info.status == "FINISHED"
    assert logged.data.tags.items() >= {**tags, "source_digest": run.source.digest}.items()
    assert logged.data.params.items() >= {"steps": "30", "ida.margin": "9.0"}.items()
    assert logged.data.metrics["target_accuracy"] == result.metrics["target_accuracy"]
    for term in ("class", "counterfactual_class", "intervention", "domain"):
        points = store.get_metric_history(logged.info.run_id, f"loss/{term}")
        assert sorted((p.step, p.value) for p in points) == result.record.history.losses[term]
    files = {file.path for file in store.list_artifacts(logged.info.run_id, "model")}
    assert files == {"model/model.json", "model/network.safetensors"}
    (weights,) = run.workspace.mlruns.glob("trial/*/artifacts/model/network.safetensors")
    assert weights.samefile(run.folder.model / weights.name)

    wild = changed(run, learning_rate=1e30)
    with pytest.raises(TrainingError, match="The loss term"):
        execute(wild, blobs[1], "trial", "lab->field")
    assert (
        store.get_run(entry_of(wild, blobs[1], "trial", "lab->field").run_id).info.status
        == "FAILED"
    )
