"""Adapt, label, evaluate, ship, monitor and adapt again, on feature files."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import ida
from ida.actions.refresh import refresh_registered as refresh
from ida.cli import app
from ida.errors import DataError, SettingsError
from ida.tracking.registry import find_version
from ida.workspace import Workspace
from tests.projects import fill_in, read_rows

pytestmark = pytest.mark.xdist_group("loop")


@pytest.fixture(scope="module")
def home(tmp_path_factory, write_features):
    folder = tmp_path_factory.mktemp("loop")
    write_features(folder / "lab.npz", 1, [40] * 4)
    write_features(folder / "field.npz", 2, [40] * 4, 0.5)
    write_features(folder / "swapped.npz", 3, [40] * 5, 0.5, named="bacde")
    write_features(folder / "open.npz", 4, [40] * 6, 0.5)
    write_features(folder / "today.npz", 5, [60, 30, 10, 0], 0.5)
    for name, seed in (("night", 6), ("night-check", 7)):
        write_features(folder / f"{name}.npz", seed, [30] * 4, -1.0)
    return folder


@pytest.fixture(autouse=True)
def _at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def run(command, code=0):
    done = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.stdout


def answer_from(table, features):
    truth = np.load(features)["labels"]
    return list(fill_in(table, lambda path: truth[int(path.partition("#")[2])]))


def test_the_verdict_comes_last_and_a_measure_outranks_the_estimate(write_features):
    printed = run("adapt lab.npz field.npz --out plain")
    metrics = json.loads(Path("plain/metrics.json").read_text())
    assert (metrics["verdict"], metrics["balanced_accuracy"]) == ("likely-good", 100)
    assert printed.endswith("ida label plain --count 30\n")
    assert metrics["reasons"][0] in printed

    write_features("renamed.npz", 2, [40] * 4, 0.5, named="bcad")
    printed = run("adapt lab.npz renamed.npz --out wrong")
    metrics = json.loads(Path("wrong/metrics.json").read_text())
    assert metrics["estimated_accuracy"] > 80 and metrics["target_accuracy"] == 25
    assert metrics["verdict"] == "likely-bad" and "estimated" not in printed
    assert "likely-good" not in Path("wrong/report.html").read_text(encoding="utf-8")


def test_a_few_labels_overrule_the_source_add_a_class_and_are_never_scored():
    unlabelled = np.load("swapped.npz")["features"]
    np.savez("blind.npz", features=unlabelled)
    run("adapt lab.npz blind.npz --out few")
    run("label few --count 15")
    asked = answer_from("few/to-label.csv", "swapped.npz")
    run("label few --count 50 --check")
    checked = answer_from("few/to-check.csv", "swapped.npz")
    run("label few --count 5")
    more = [row["path"] for row in read_rows("few/to-label.csv")]
    assert len({*asked, *checked, *more}) == 70
    assert [row["path"] for row in read_rows("few/to-label-1.csv")] == asked

    Path("few/to-label.csv").write_text(f"path,label\n{more[0]},unknown\n{more[1]},\n")
    labels = ["few/to-label-1.csv", "few/to-label.csv"]
    done = ida.adapt("lab.npz", "swapped.npz", "few", labels=labels)
    assert done.model.classes == tuple("abcde")
    run("evaluate few swapped.npz --out all.json")
    found = json.loads(Path("all.json").read_text())
    assert (found["images"], found["left_out"]) == (184, 16)
    assert found["accuracy"] == pytest.approx(done.metrics["target_accuracy"])
    assert ida.evaluate("few", "few/to-check.csv").images == 50
    with pytest.raises(DataError, match="trained on"):
        ida.evaluate("few", "few/to-label-1.csv")
    # One answer may be a slip, so swapped classes take a second round.
    run("label few --count 15")
    answer_from("few/to-label.csv", "swapped.npz")
    assert ida.adapt("few").metrics["target_accuracy"] > 97


def test_unknown_images_are_set_apart_unless_the_caller_says_no():
    run("adapt lab.npz open.npz --out open --unknown")
    metrics = json.loads(Path("open/metrics.json").read_text())
    assert metrics["auroc"] > 99 and metrics["harmonic_mean"] > 95
    run("predict open open.npz --out plain.csv --no-unknown")
    run("predict open open.npz --out all.csv --threshold -9")
    run("predict open open.npz --out details.csv --details")
    assert {row["label"] for row in read_rows("plain.csv")} == set("abcd")
    assert {row["label"] for row in read_rows("all.csv")} == {"unknown"}
    details, model = read_rows("details.csv"), ida.load("open")
    assert [row["label"] for row in details] == [
        r["label"] for r in read_rows("open/predictions.csv")
    ]
    assert list(details[0])[3:] == ["runner_up", "unfamiliarity", "p:a", "p:b", "p:c", "p:d"]
    assert details[-1]["runner_up"] == read_rows("plain.csv")[-1]["label"]
    last = np.load("open.npz")["features"][-1:]
    assert model.unfamiliarity(last) == pytest.approx(float(details[-1]["unfamiliarity"]), abs=1e-3)
    assert np.allclose(model.embed(last), last)


def test_a_class_named_unknown_cannot_be_used_with_the_option(write_features):
    write_features("odd.npz", 1, [10] * 2, named=["a", "Unknown"])
    with pytest.raises(DataError, match="'Unknown' could not be told"):
        ida.adapt("odd.npz", "odd.npz", unknown=True)


def test_monitor_tells_drift_from_another_mix(write_features):
    run("adapt lab.npz field.npz --out plain")
    assert "class mix has changed" in run("monitor plain today.npz --out seen")
    run("monitor plain night.npz --out seen", code=1)
    assert json.loads(Path("seen/drift.json").read_text())["drift"] is True
    with pytest.raises(DataError, match="too few to judge"):
        ida.monitor("plain", write_features("three.npz", 8, [3]))
    with pytest.raises(DataError, match="did not write it"):
        ida.monitor("plain", "today.npz", "plain")


def test_a_refresh_adapts_the_champion_and_promotes_only_with_a_check_set():
    def version(alias):
        return find_version(f"models:/shop@{alias}", Workspace())

    run("adapt lab.npz field.npz --out shop --register --name shop")
    with pytest.raises(ida.IdaError, match="--unmeasured"):
        run("promote shop")
    run("promote shop --unmeasured")
    assert refresh("shop", "today.npz", "day").adaptation is None
    unchecked = refresh("shop", "night.npz", "day")
    assert unchecked.adaptation.metrics["target_accuracy"] == 100 and unchecked.decision is None
    assert (int(version("champion").version), int(version("candidate").version)) == (1, 2)
    assert version("candidate").tags["parent"] == "models:/shop/1"
    checked = refresh("shop", "night.npz", "day", check_set="night-check.npz")
    assert checked.decision.outcome == "promoted" and int(version("champion").version) == 2
    # The source's images stay out of any check, also a generation later.
    with pytest.raises(DataError, match="trained on"):
        ida.evaluate("models:/shop@champion", "lab.npz")


def test_an_unrelated_job_of_the_same_folder_names_is_refused(write_features):
    run("adapt lab.npz field.npz --out first --register")
    Path("other").mkdir()
    pair = [
        write_features(f"other/{n}.npz", len(n) + 20, [9] * 2, named="xy") for n in ("lab", "field")
    ]
    with pytest.raises(SettingsError, match="--name NAME"):
        ida.adapt(*pair, register=True)


def test_check_lists_a_wrong_label(write_features):
    stored = dict(np.load("lab.npz"))
    stored["labels"][0] = "c"
    np.savez("noisy.npz", **stored)
    assert "noisy.npz#0: c, but looks like a" in run("check noisy.npz field.npz --out wrong.csv")
    assert [row["path"] for row in read_rows("wrong.csv")] == ["noisy.npz#0"]


@pytest.mark.parametrize("method", ["auto", "source"])
def test_features_in_any_unit_give_the_same_labels(method):
    source, target = np.load("lab.npz"), np.load("field.npz")["features"]

    def labels(scale, offset):
        classifier = ida.AdaptiveClassifier(method, settings={"steps": 60})
        X, X_target = (scale * x + offset for x in (source["features"], target))
        return classifier.fit(X, source["labels"], X_target).predict(X_target).tolist()

    assert labels(1e-4, 0) == labels(1, 100) == labels(1, 0) == source["labels"].tolist()
