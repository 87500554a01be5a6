import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from ida.data.inputs import from_arrays, read_domain
from ida.data.target_labels import TargetLabels
from ida.errors import DataError, SettingsError
from ida.fitting.fitted import fit
from ida.fitting.parent import inherited, parent_source
from ida.fitting.run import Run, held_out
from ida.fitting.settings import run_settings
from ida.models.saved import load_model, write_model
from ida.training import attention_pooling
from ida.workspace import Workspace


@pytest.fixture
def clusters(write_features, tmp_path):
    """Gives a domain whose classes a, b, ... have these sizes."""

    def domain(seed, sizes, offset=0.0):
        return read_domain(write_features(tmp_path / f"{seed}.npz", seed, sizes, offset))

    return domain


@pytest.fixture
def run_of(tmp_path):
    def run(source, target, method="auto", parent=None, **settings):
        chosen = run_settings(inherited(parent, {"device": "cpu", **settings}))
        source = parent_source(parent, target) if parent else source
        workspace = Workspace(tmp_path / "project")
        return Run(source, target.unlabelled(), method, 0, chosen, workspace, parent=parent)

    return run


def answers(domain, rows, **renamed):
    return TargetLabels({s.key: renamed.get(s.label, s.label) for s in domain.take(rows).samples})


def labels_of(domain):
    return np.array([sample.label for sample in domain.samples])


def test_the_default_loads_no_trainer_and_writes_no_run(write_features, tmp_path):
    for seed in (1, 2):
        write_features(tmp_path / f"{seed}.npz", seed, [20, 20])
    script = """
import sys, torch
from ida.data.inputs import read_domain
from ida.fitting.fitted import fit
from ida.fitting.run import Run
from ida.fitting.settings import checked_settings
from ida.workspace import Workspace
before = torch.get_rng_state(), torch.get_num_threads()
source, target = read_domain("1.npz"), read_domain("2.npz").unlabelled()
done = fit(Run(source, target, "auto", 0, checked_settings({}, "auto", 0), Workspace()))
assert done.model.card.run_key and done.verdict and done.decisions.labels[0] == "a"
assert torch.get_rng_state().equal(before[0]) and torch.get_num_threads() == before[1]
print(*sys.modules)
"""
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    heavy = {"ida.studies", "ida.methods", "ida.training.trainer", "mlflow", "sklearn", "sympy"}
    assert not heavy.intersection(loaded)
    assert not (tmp_path / "data/runs").exists() and not (tmp_path / "data/backbones").exists()


def test_a_refit_equals_a_fresh_fit_whatever_came_between(clusters, run_of):
    source, target = clusters(1, [20] * 3), clusters(2, [20] * 5, 0.5)
    run, labels = run_of(source, target), answers(target, [0, 25, 61, 62, 81, 82], e=None)
    refit = fit(run).with_labels(answers(target, [1, 99])).with_labels(labels)
    fresh = fit(replace(run, labels=labels))
    assert refit.model.card == fresh.model.card and refit.model.digest == fresh.model.digest
    assert refit.model.classes == ("a", "b", "c", "d")
    held = refit.model.training_index.holds(sample.digest for sample in target.samples)
    assert np.flatnonzero(held).tolist() == [0, 25, 61, 62, 81, 82]


def test_none_of_these_is_learned_and_switches_unknown_on(clusters, run_of):
    target = clusters(2, [30] * 4, 0.3)
    plain = fit(run_of(clusters(1, [20] * 3), target))
    assert not plain.model.card.policy.unknown and "unknown" not in plain.decisions.labels
    taught = plain.with_labels(answers(target, [0, 30, 60, 90, 91, 92], d=None))
    assert taught.model.card.policy.unknown and taught.model.classes == ("a", "b", "c")
    expected = np.where(labels_of(target) == "d", "unknown", labels_of(target))
    assert (taught.model.predict(target.vectors) == expected).mean() > 0.95


def test_results_and_questions_follow_the_rows_and_not_their_order(clusters, run_of):
    source, target = clusters(1, [20] * 3), clusters(2, [20] * 3, 1.0)
    order, allowed = np.random.default_rng(0).permutation(60), np.arange(60) % 2 == 0
    first, second = (fit(run_of(source, one)) for one in (target, target.take(order)))
    assert first.model.digest == second.model.digest
    np.testing.assert_allclose(
        first.scores.probabilities[order], second.scores.probabilities, atol=1e-6
    )
    np.testing.assert_allclose(second.probabilities, second.scores.probabilities, atol=1e-6)
    asked = first.questions(6, allowed, ~allowed, 0)
    assert len(set(asked)) == 6 and allowed[asked].all()
    assert order[second.questions(6, allowed[order], ~allowed[order], 0)].tolist() == asked


def test_a_holdout_takes_twins_together_and_leaves_half_of_each_class():
    labels, groups = np.repeat([0, 1, 2], 20), np.r_[np.arange(40) // 2, [99] * 20]
    held = held_out(labels, groups, 0.2, seed=0)
    assert np.bincount(labels[held], minlength=3).tolist() == [4, 4, 0]
    assert not set(groups[held]) & set(groups[~held])
    assert not np.array_equal(held, held_out(labels, groups, 0.2, seed=1))


def test_copies_in_the_holdout_neither_train_nor_count_twice(clusters, run_of):
    source = clusters(1, [20] * 3).take([*range(60), *range(60)])
    fitted = fit(run_of(source, clusters(2, [9] * 3), holdout=0.1))
    trained, held = ({source.samples[i].key for i in rows} for rows in fitted.run.split[:2])
    assert not trained & held and len(fitted.embeddings.source[0]) == 108
    assert (fitted.holdout.images, fitted.metrics["holdout_accuracy"]) == (6, 100)


def test_a_line_of_models_forgets_no_class_and_no_policy(clusters, run_of, tmp_path):
    source, first = clusters(1, [20] * 3), clusters(2, [20] * 4, 0.3)
    model = (
        fit(run_of(source, first, unknown=True)).with_labels(answers(first, range(60, 66))).model
    )
    model = model.with_policy(defer_below=0.5, certificate={"max_error": 5})
    for seed in (3, 4, 5):
        child = fit(run_of(None, clusters(seed, [30, 30], 0.3), parent=model)).model
        assert child.card.policy.unknown and child.card.policy.certificate is None
        assert child.card.policy.defer_below is None
        assert child.training_index.holds(
            [source.samples[0].digest, first.samples[60].digest]
        ).all()
        write_model(child, tmp_path / f"model-{seed}")
        model = replace(load_model(tmp_path / f"model-{seed}"), training_index=child.training_index)
    later = clusters(6, [20] * 4, 0.3)
    assert (model.predict(later.vectors, unknown=False) == labels_of(later)).mean() > 0.95
    with pytest.raises(DataError, match="takes vectors of 32 values"):
        parent_source(model, from_arrays("narrow", later.vectors[:, :8]))


def test_a_taught_head_is_kept_until_answers_or_drift_call_for_another(clusters, run_of):
    first = clusters(2, [40] * 3, 0.3)
    taught = (
        fit(run_of(clusters(1, [20] * 3), first)).with_labels(answers(first, [0, 40, 80])).model
    )
    alike = clusters(3, [40] * 3, 0.3)
    kept = fit(run_of(None, alike, parent=taught))
    assert kept.network is taught.network
    assert kept.with_labels(answers(alike, [0])).network is not taught.network
    assert fit(run_of(None, clusters(4, [40] * 3, 2), parent=taught)).network is not taught.network


@pytest.fixture
def bars(tiny_siglip, draw_domain, tmp_path):
    """A source, a target, and the settings of a small backbone that reads names."""
    source, target = (read_domain(draw_domain(tmp_path / f"{n}", n)) for n in (0, 1))
    return source, target, {"weights": str(tiny_siglip), "precision": "float32"}


def test_names_alone_need_the_default_and_a_text_tower(bars, run_of):
    source, target, tiny = bars
    names = replace(source.take([]), declared=source.classes, descriptions={"flat": "lying bar"})
    fitted = fit(run_of(names, target, **tiny))
    assert fitted.run.phrases == ("a photo of a lying bar.", "a photo of a upright.")
    assert fitted.model.classes == source.classes and fitted.metrics["source_accuracy"] is None
    taught = fitted.with_labels(answers(target, [0, 1, 6, 7]))
    assert (taught.decisions.labels == labels_of(target)).mean() > 0.9
    with pytest.raises(DataError, match="method dann learns from source images"):
        fit(run_of(names, target, "dann", **tiny))
    with pytest.raises(DataError, match="cannot read class names"):
        fit(run_of(names, target, backbone="small-cnn"))
    partly = run_of(replace(source, declared=("round",)), target, backbone="small-cnn")
    assert "has no image of 'round'" in partly.warnings[0]


def test_an_added_class_gets_its_name_and_the_words_are_in_the_key(bars, run_of, tmp_path):
    source, target, tiny = bars
    fitted = fit(run_of(source, target, **tiny)).with_labels(answers(target, [0], flat="bar"))
    expected = fitted.run.encoder.name_vectors(["a photo of a bar."], fitted.run.workspace)
    torch.testing.assert_close(fitted.run.name_vectors[2:], expected)
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("flat,lying bar")
    changes = {}, {"about": "bars"}, *({"names": str(tmp_path / n)} for n in ("a.csv", "b.csv"))
    *keys, same = (run_of(source, target, **tiny, **change).key for change in changes)
    assert len(set(keys)) == 3 and same == keys[2]


def test_a_saved_model_keeps_its_encoder_its_engine_and_its_names(bars, run_of, tmp_path):
    source, target, tiny = bars
    first = fit(run_of(source, target, **tiny))
    write_model(first.model, tmp_path / "model")
    parent = load_model(tmp_path / "model")
    again = fit(run_of(None, target, parent=parent, about="bars"))
    assert "--about and --names are ignored" in again.warnings[0]
    torch.testing.assert_close(again.target_x, first.target_x)
    torch.testing.assert_close(again.model.summary.names, first.model.summary.names)
    with pytest.raises(SettingsError, match="adapted in float32"):
        fit(run_of(None, target, parent=parent, precision="int8"))
    with pytest.raises(SettingsError, match="Leave 'backbone' unset"):
        inherited(parent, {"backbone": "resnet18"})


def test_a_named_method_reads_the_usual_output_and_auto_selects_where_a_backbone_trains(
    bars, run_of
):
    source, target, tiny = bars
    default, named = (fit(run_of(source, target, m, steps=5, **tiny)) for m in ("auto", "dann"))
    torch.testing.assert_close(named.target_x, default.target_x[:, :16])
    selected = fit(run_of(source, target, backbone="small-cnn", steps=5, batch_size=4))
    assert selected.reason.startswith(f"auto chose {selected.method}")
    assert selected.model.card.run_key == selected.run.key and selected.history.step == 5
    assert selected.model.predict(target) == selected.decisions.labels


def test_what_a_thorough_fit_has_learned_stays_for_the_refits(bars, run_of, monkeypatch):
    source, target, tiny = bars
    taught = []

    def always_pays(source, target, *_):
        taught.append((len(source.labels), target.labels.bincount().tolist()))
        return torch.randn(2, 8, 16)

    monkeypatch.setattr(attention_pooling, "learn_queries", always_pays)
    monkeypatch.setattr(attention_pooling, "FEWEST_ANSWERS", 4)
    labels = TargetLabels({**answers(target, range(11)).classes, target.samples[11].key: None})
    run = run_of(source, target, thorough=True, holdout=0.2, **tiny).with_labels(labels)
    fitted = fit(run)
    refit = fitted.with_labels(answers(target, [0, 6]))
    again = fit(replace(refit.run, learned=fitted.model.encoder))
    assert taught == [(len(run.split.trained), [6, 5])]
    assert refit.model.card.encoder.adapter and refit.model.digest == again.model.digest
    assert not fitted.target_x.equal(run.inputs(target))
    with pytest.raises(SettingsError, match="Leave --thorough out"):
        run_of(None, target, parent=fitted.model, thorough=True)
