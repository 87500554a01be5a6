import json
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from typer.testing import CliRunner

from ida.cli import app
from ida.data.inputs import from_arrays
from ida.errors import DataError, ModelError, SettingsError
from ida.evidence.scores import SELECTION_SCORE
from ida.evidence.verdict import Verdict
from ida.models.saved import load_model
from ida.project.fitting.execute import execute
from ida.project.fitting.registration import register
from ida.project.fitting.run import Run
from ida.project.fitting.settings import run_settings
from ida.tracking.promotion import decisions, promote, roll_back
from ida.tracking.registry import find_model, find_version, model_folder, model_name
from ida.tracking.store import client
from ida.workspace import Workspace

pytestmark = pytest.mark.xdist_group("registry")

GOOD, UNTRAINED = {"steps": 60}, {"steps": 1, "learning_rate": 1e-6}
_numbers = count()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("registry"))


@pytest.fixture
def name():
    return f"model-{next(_numbers)}"


@pytest.fixture
def add(blobs, workspace, name):
    """Registers a run. `holdout` and `score` replace the measured ones, to place it exactly."""
    seeds = count()

    def add(settings=GOOD, holdout=None, score=None, target=blobs[1], seed=None, **changes):
        chosen = run_settings({"holdout": 0.1, **settings})
        run = Run(
            blobs[0],
            target.unlabelled(),
            "source",
            next(seeds) if seed is None else seed,
            chosen,
            workspace,
        )
        result = execute(run, target, name, "task")
        if holdout is not None:
            changes |= {"holdout_accuracy": holdout, "scores": {SELECTION_SCORE: score}}
        placed = replace(result, record=result.record.model_copy(update=changes))
        return register(placed, name, "task", name)

    return add


def aliases(name, workspace):
    return {alias: int(number) for alias, number in find_model(name, workspace).aliases.items()}


def feature_file(path, vectors, domain):
    labels = [sample.label for sample in domain.samples]
    np.savez(path, features=vectors, labels=labels[: len(vectors)])
    return path


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("office31/amazon", "office31/dslr+office31/webcam", "office31-amazon-to-dslr-and-webcam"),
        ("my studio's @2", "phone: x", "my-studio-s-2-to-phone-x"),
    ],
)
def test_names_need_no_quotes(source, target, expected):
    assert model_name(source, target) == expected


def test_a_version_has_its_lineage_and_is_registered_once(add, blobs, name, workspace):
    assert [add(seed=0), add(seed=1), add(seed=0)] == [f"models:/{name}/{n}" for n in (1, 2, 1)]
    tags = find_version(f"models:/{name}@candidate", workspace).tags
    model = load_model(model_folder(f"models:/{name}/1", workspace))
    assert tags["run_key"] == model.card.run_key
    assert json.loads(tags["classes"]) == ["ant", "bee", "cat"]
    assert (tags["source_digest"], tags["target"]) == (blobs[0].digest, "field")
    assert "target_accuracy" not in tags
    assert find_version(f"models:/{name}/latest", workspace).tags["seed"] == "1"


def test_wrong_addresses_are_explained(add, name, workspace, tmp_path):
    add()
    for uri, message in {
        f"models:/{name}": "names no version",
        f"models:/{name}@champion": f"Run `ida promote {name}`",
        f"models:/{name}@candiate": "Did you mean 'candidate'",
        f"models:/{name}/7": "no version 7. Its versions: 1",
        f"models:/{name}x/1": f"Did you mean '{name}'",
    }.items():
        with pytest.raises(ModelError, match=message):
            model_folder(uri, workspace)
    with pytest.raises(ModelError, match="holds no model"):
        model_folder(f"models:/{name}/1", Workspace(tmp_path))
    assert not list(tmp_path.iterdir())


def test_the_gate_needs_both_the_holdout_and_the_score(add, name, workspace):
    for holdout, score, outcome in [
        (49.0, 9.0, "refused"),  # three classes: a quarter of the way from chance is 50 %
        (90.0, -1.0, "promoted"),
        (99.0, -1.1, "refused"),
        (86.9, 5.0, "refused"),
        (87.0, -0.9, "promoted"),
    ]:
        add(holdout=holdout, score=score)
        assert promote(name, workspace).outcome == outcome
    assert aliases(name, workspace) == {"champion": 5}
    assert [d.champion_before for d in decisions(name, workspace)] == [None, None, 2, 2, 2]
    with pytest.raises(ModelError, match="no candidate"):
        promote(name, workspace)


def test_each_rollback_goes_one_promotion_further_back(add, name, workspace):
    for score in (1.0, 2.0, 3.0):
        add(holdout=90.0, score=score)
        promote(name, workspace)
    assert roll_back(name, workspace).version == 2
    add(holdout=90.0, score=4.0)
    promote(name, workspace)
    assert [roll_back(name, workspace).version for _ in range(2)] == [2, 1]
    with pytest.raises(ModelError, match="no earlier champion"):
        roll_back(name, workspace)
    assert aliases(name, workspace) == {"champion": 1}


def test_scores_are_compared_only_like_with_like(add, blobs, name, workspace):
    add(holdout=90.0, score=1.0, seed=0, scoring_version=0)
    promote(name, workspace)
    add(holdout=90.0, score=2.0, seed=1, target=blobs[1].take(range(60)))
    with pytest.raises(ModelError, match=r"different target images.*--check-set"):
        promote(name, workspace)
    add({**GOOD, "holdout": 0}, seed=2)
    with pytest.raises(ModelError, match="no holdout"):
        promote(name, workspace)
    add(holdout=90.0, score=2.0, seed=3)
    with pytest.raises(ModelError, match="Different releases"):
        promote(name, workspace)
    add(holdout=90.0, score=1.5, seed=0)
    assert "the champion's 1.5000" in promote(name, workspace).why[-1]


def test_scores_of_different_backbones_are_not_compared(add, name, workspace):
    add(holdout=90.0, score=1.0)
    promote(name, workspace)
    add(holdout=90.0, score=2.0)
    client(workspace).set_model_version_tag(name, "1", "backbone", "resnet18")
    with pytest.raises(ModelError, match=r"different backbones.*--check-set"):
        promote(name, workspace)


def test_other_target_labels_make_no_new_version(add, blobs, name, workspace):
    wrong = blobs[1].with_labels(np.roll([s.label for s in blobs[1].samples], 1).tolist())
    assert add(seed=0, target=wrong) == add(seed=0)


def test_a_check_set_decides_unless_its_labels_were_trained_on(
    add, blobs, name, workspace, tmp_path
):
    source, target = blobs
    add()
    with pytest.raises(DataError, match="90 of the 90 labelled samples"):
        promote(name, workspace, feature_file(tmp_path / "renamed.npz", source.vectors, source))
    other = from_arrays("other", target.vectors, ["ant", "dog"] * 45)
    with pytest.raises(DataError, match="lacks: 'dog'"):
        promote(name, workspace, feature_file(tmp_path / "other.npz", target.vectors, other))
    assert not decisions(name, workspace)

    mixed = np.concatenate([source.vectors[:9], target.vectors[9:]])
    check_set = feature_file(tmp_path / "check.npz", mixed, target)
    first = promote(name, workspace, check_set)
    assert first.outcome == "promoted"
    assert "81 samples" in first.why[0]
    add(UNTRAINED, holdout=100.0, score=99.0)
    why = promote(name, workspace, check_set).why
    assert why[1].startswith("FAIL") and why[2].startswith("note: recall fell for '")


def test_a_check_must_clearly_beat_the_commonest_class_and_the_users_floor(
    add, blobs, name, workspace, tmp_path
):
    def decision(rows, wrong=0, **options):
        chosen = blobs[1].take(rows)
        labels = ["bee"] * wrong + [sample.label for sample in chosen.samples[wrong:]]
        file = feature_file(tmp_path / "check.npz", chosen.vectors, chosen.with_labels(labels))
        return promote(name, workspace, file, **options)

    add()
    # All right, but so is naming `ant` nine times in ten.
    refused = decision([*range(0, 27, 3), 1])
    assert refused.outcome == "refused" and "More check images" in refused.why[0]
    assert refused.why[-1] == "note: the check set lacks 'cat'"
    assert decision(range(90), wrong=15, min_accuracy=95).why[1].startswith("FAIL: accuracy is 8")
    assert decision(range(90), wrong=15, min_accuracy=80).outcome == "promoted"
    with pytest.raises(SettingsError, match="needs labelled images"):
        promote(name, workspace, min_accuracy=80)


def test_without_a_check_set_a_bad_verdict_is_refused(add, name, workspace):
    bad = Verdict(name="likely-bad", estimated_accuracy=40, reasons=[], signs={})
    add(verdict=bad)
    decision = promote(name, workspace)
    assert decision.outcome == "refused"
    assert (
        decision.why[0].startswith("FAIL: its verdict is likely-bad")
        and "--check" in decision.why[0]
    )


def test_the_command_says_why_and_exits_with_one_on_a_refusal(add, name, workspace, monkeypatch):
    def ida(*arguments):
        done = CliRunner().invoke(app, ["promote", name, *arguments], catch_exceptions=False)
        return done.exit_code, done.output

    monkeypatch.chdir(workspace.root)
    add(holdout=90.0, score=1.0)
    assert ida()[0] == 0
    add(holdout=90.0, score=0.5)
    code, said = ida()
    assert code == 1
    assert f"FAIL: {SELECTION_SCORE} on the target is 0.5000" in said
    add(holdout=90.0, score=2.0)
    assert ida()[1].startswith(f"Promoted version 3 of {name}.")
    assert ida("--rollback", "--note", "too slow")[1].startswith("Rolled back to version 1")
    assert ida("--history")[1].endswith("version 1 was the champion before\n  too slow\n")
