import shutil
from dataclasses import replace

import numpy as np
import pytest

from ida.data.target_labels import TargetLabels
from ida.fitting.fitted import fit
from ida.fitting.record import RunFolder
from ida.fitting.run import Run
from ida.fitting.settings import RunSettings, run_settings
from ida.fitting.tracked import track
from ida.tracking.store import client
from ida.workspace import Workspace

QUICK = {"steps": 30, "batch_size": 16, "device": "cpu"}


@pytest.fixture
def run(blobs, tmp_path):
    workspace = Workspace(tmp_path / "project")
    return Run(blobs[0], blobs[1].unlabelled(), "ida", 0, run_settings(QUICK), workspace)


def changed(run, **settings):
    return replace(run, settings=run_settings(QUICK, settings))


def weights(run):
    fit(run)
    return (RunFolder.of(run).model / "network.safetensors").read_bytes()


def test_the_key_follows_the_data_the_answers_the_method_and_the_seed(run):
    key = run.target.samples[0].key
    others = [
        replace(run, seed=1),
        *(replace(run, method=name) for name in ("dann", "ida/kl", "auto")),
        *(run.with_labels(TargetLabels({key: name})) for name in ("ant", "bee", None)),
        replace(run, target=run.target.take(range(89))),
        replace(run, source=run.source.with_labels(s.label for s in run.source.samples[::-1])),
        replace(run, source=replace(run.source, declared=("dog",))),
        changed(run, ida={"margin": 8}),
    ]
    assert len({r.key for r in [run, *others]}) == len(others) + 1


def test_every_setting_is_in_the_key_or_changes_no_result(tiny_siglip, draw_domain, tmp_path):
    from safetensors.torch import load_file, save_file

    from ida.data.inputs import read_domain

    other = shutil.copytree(tiny_siglip, tmp_path / "other") / "model.safetensors"
    save_file({name: value + 1 for name, value in load_file(other).items()}, other)
    (tmp_path / "names.csv").write_text("flat,lying bar")
    for_all = {"precision": "int8", "backbone": "hf:own", "weights": str(other.parent)}
    for_all |= {"cut": "pixels", "holdout": 0.2, "about": "bars", "names": "names.csv"}
    for_all |= {"unknown": True, "unknown_threshold": 0.3, "thorough": True}
    for_trainer = {"steps": 7, "batch_size": 5, "learning_rate": 0.5, "pretrained_rate": 0.5}
    for_trainer |= {"bias_rate": 2, "momentum": 0.5, "nesterov": False, "weight_decay": 0}
    for_trainer |= {"augment": False, "compile": True, "bottleneck": "linear"}
    for_trainer |= {"by_method": {"ida": {"beta": 1}}}
    # An image that is skipped is not in the domain, and a plugin counts by its file's content.
    idle = {"device": "auto", "checkpoint_seconds": 1, "skip_unreadable": True, "plugins": ()}
    assert {*for_all, *for_trainer, *idle} == set(RunSettings.model_fields)

    source, target = (read_domain(draw_domain(tmp_path / f"{n}", n, 2)) for n in (0, 1))
    plain = run_settings({"weights": str(tiny_siglip), "precision": "float32", "device": "cpu"})
    for method, counted in (("auto", for_all), ("ida", for_all | for_trainer)):
        run = Run(source, target.unlabelled(), method, 0, plain, Workspace(tmp_path))
        moved = {
            name
            for name, value in (for_all | for_trainer | idle).items()
            if replace(run, settings=plain.model_copy(update={name: value})).key != run.key
        }
        assert moved == set(counted)


def test_the_key_ignores_order_place_and_other_methods(run, tmp_path):
    same = [
        replace(run, method="ida/fc7"),
        replace(run, target=run.target.take(range(89, -1, -1))),
        replace(run, source=run.source.take(range(89, -1, -1))),
        replace(run, workspace=Workspace(tmp_path)),
        changed(run, dann={"hidden": 3}),
    ]
    assert {r.key for r in same} == {run.key}


def test_shuffling_the_target_changes_no_weight_and_the_seed_does(run, tmp_path):
    order = np.random.default_rng(0).permutation(90)
    shuffled = replace(run, target=run.target.take(order), workspace=Workspace(tmp_path / "other"))
    assert weights(shuffled) == weights(run) != weights(replace(run, seed=1))
    assert fit(shuffled).decisions.labels == [fit(run).decisions.labels[row] for row in order]


def test_a_run_refuses_a_target_with_labels(run, blobs):
    with pytest.raises(ValueError, match="holds no labels"):
        replace(run, target=blobs[1])


def test_a_finished_run_is_not_trained_again_and_a_broken_one_resumes(run, tmp_path):
    def stop(history):
        if history.step == 20:
            raise KeyboardInterrupt

    run, steps = changed(run, checkpoint_seconds=0), []
    with pytest.raises(KeyboardInterrupt):
        fit(run, watch=stop)
    assert RunFolder.of(run).record() is None
    first, second = (fit(run, watch=lambda history: steps.append(history.step)) for _ in range(2))
    assert steps == list(range(21, 31))
    assert (first.model.digest, first.history) == (second.model.digest, second.history)
    assert weights(run) == weights(replace(run, workspace=Workspace(tmp_path / "unbroken")))


def test_a_run_that_lost_its_model_is_trained_again(run):
    before = weights(run)
    shutil.rmtree(RunFolder.of(run).model)
    assert weights(run) == before


def test_the_trainer_learns_answers_and_a_class_that_they_add(run, blobs):
    cats = {sample.key: "lynx" for sample in blobs[1].samples if sample.label == "cat"}
    two = run.source.take(row for row, s in enumerate(run.source.samples) if s.label != "cat")
    run = replace(changed(run, steps=60), source=two, method="self-training")
    fitted = fit(run.with_labels(TargetLabels(dict(list(cats.items())[:5]))))
    assert fitted.decisions.labels.count("lynx") == pytest.approx(30, abs=3)


def test_a_fit_is_tracked_once(run):
    fitted = fit(run)
    for metrics in ({"a": 1.0}, {"a": 2.0, "b": None}):
        track(fitted, "adapt", "lab->field", run.workspace, metrics)
    store = client(run.workspace)
    (logged,) = store.search_runs([store.get_experiment_by_name("adapt").experiment_id])
    assert (logged.info.status, logged.data.tags["run_key"]) == ("FINISHED", run.key)
    assert logged.data.metrics["a"] == 2 and "loss/intervention" in logged.data.metrics
