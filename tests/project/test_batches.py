"""Additions to the target, their tags, and what `ida status` says of them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import ida
from ida.actions import refresh
from ida.errors import DataError, SettingsError
from ida.project.project import Project
from ida.workspace import Workspace
from tests.projects import animals, fill_in, predicted, write_rows
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("zoo")


def batches():
    return {batch.name: batch.images for batch in ida.status("p").batches if not batch.retired}


def test_tags_come_from_the_command_the_folder_and_a_tables_columns(
    draw_domain, tiny_siglip, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a", "first", "second"]):
        draw_domain(Path(name), seed, classes=("flat", "upright") if name == "a" else ("x", "y"))
    rows = [("second/x/0.png", "left", ""), ("second/y/1.png", "right", "south")]
    write_rows("june.csv", rows, ("path", "camera", "site"))
    ida.adapt("a", "first", "p", weights=tiny_siglip)
    command("refresh p june.csv --tag site=north --tag 'shift=a=b'")
    state = Project("p", Workspace()).state()
    tags = {state.path_of(image): state.tags_of(image) for image in state.inputs.rows}
    assert tags["first/y/2.png"] == {"batch": "first", "folder": "y"}
    shared = {"batch": "june", "shift": "a=b"}
    assert tags["second/x/0.png"] == shared | {"folder": "x", "camera": "left", "site": "north"}
    assert tags["second/y/1.png"] == shared | {"folder": "y", "camera": "right", "site": "south"}
    assert "june: 2 images, 0 check answers, site=north, shift=a=b" in command("status p")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("week.npz --tag north", "KEY=VALUE"),
        ("week.npz --tag batch=3", "has the tag 'batch' already"),
        ("--tag site=north", "there are none"),
        ("week.npz --retire tg", "Did you mean 'tgt'"),
        ("--retire tgt", "every batch"),
    ],
)
def test_a_mistaken_refresh_changes_nothing(zoo, words, message):
    before = Path("p/project.json").read_text()
    with pytest.raises(SettingsError, match=message):
        command(f"refresh p {words}")
    assert Path("p/project.json").read_text() == before


def test_a_place_that_is_named_again_is_a_new_batch_only_if_it_was_overwritten(zoo):
    ida.refresh("p", "week.npz"), ida.refresh("p", "week.npz", tag={"site": 1})
    assert batches() == {"tgt": 600, "week": 200}
    animals("week", 40, 9)
    ida.refresh("p", "week.npz")
    assert batches() == {"tgt": 600, "week-2": 40}


def test_a_retired_batch_leaves_the_target_and_its_training_answers_stay(zoo):
    fill_in(ida.label("p", 6).table, zoo.get)
    fill_in(ida.label("p", 30, check=True).table, zoo.get)
    ida.refresh("p", "week.npz", retire="tgt")
    assert len(predicted("p")) == 200 and ida.status("p").measure is None
    answers = ida.answers("p")
    trained = ida.load("p").training_index.holds([answer.id for answer in answers]).tolist()
    assert trained == [answer.origin == "teach" for answer in answers] and sum(trained) == 6


def test_a_command_that_ends_meanwhile_keeps_its_images(zoo, monkeypatch):
    def after_the_other(*arguments):
        subprocess.run(
            [sys.executable, "-m", "ida", "adapt", "p", "--target", "more.npz"], check=True
        )
        return compare(*arguments)

    compare = refresh._compare
    monkeypatch.setattr(refresh, "_compare", after_the_other)
    ida.refresh("p", "week.npz")
    assert batches() == {"tgt": 600, "more": 200, "week": 200}
    assert len(predicted("p")) == 1000 and ida.status("p").model == "current"


def test_a_failed_refresh_leaves_the_servers_sample(
    draw_domain, tiny_siglip, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    ida.adapt(draw_domain(Path("a"), 0), draw_domain(Path("b"), 1), "p", weights=tiny_siglip)
    monkeypatch.setattr("ida.project.inbox.SAMPLED_ONE_IN", 1)
    inbox = Project("p", Workspace()).inbox
    for file in draw_domain(Path("c"), 2).rglob("*.png"):
        inbox.keep(file.read_bytes(), deferred=False)
    with pytest.raises(DataError, match="does not exist"):
        ida.refresh("p", labels="typo.csv")
    assert len(inbox.images("sample")) == 12 and not list(inbox.folder.glob("batches/*"))
    ida.refresh("p")
    assert list(batches().values()) == [12, 12] and not inbox.images("sample")


def test_status_shows_no_figure_that_the_answers_have_overtaken(zoo):
    fill_in(table := ida.label("p", 100, check=True).table, zoo.get)
    assert ida.status("p").next_step.endswith("ida certify p --max-error 5")
    assert ida.certify("p", 5).proven
    printed = command("status p --out status.json")
    assert "Accuracy: 100.0 % of 100 images" in printed and "Proven for 'tgt'" in printed
    stored = json.loads(Path("status.json").read_text())
    assert stored["state"] == json.loads(Path("p/metrics.json").read_text())["state"]
    assert (stored["model"], stored["answers"]) == ("current", {"train": 0, "check": 100})

    fill_in(table, lambda path: zoo[path].replace("ant", "bee"))
    ida.answers("p")
    assert ida.load("p").policy.certificate is None
    found = ida.status("p")
    assert (found.model, found.certificate) == ("current", None) and found.measure.accuracy < 80
    fill_in(ida.label("p", 1).table, zoo.get)
    assert ida.status("p").model == "behind" and ida.status("p").next_step.endswith("ida adapt p")


def test_a_model_that_is_behind_its_project_says_so(zoo, notices):
    fill_in(ida.label("p", 1).table, zoo.get)
    ida.answers("p"), ida.load("p")
    assert "lacks its project's latest answers" in notices.text
    ida.adapt("p"), notices.clear(), ida.load("p")
    assert not notices.text


def test_an_unchanged_warning_is_said_once_and_stays_in_the_status(zoo, notices):
    write_rows("twice.csv", [("week.npz#0",), ("week.npz#0",)], ["path"])
    ida.adapt("p", more_targets="twice.csv")
    assert any("duplicate" in warning for warning in ida.adapt("p").warnings)
    assert notices.text.count("1 duplicate row") == 1
    assert "1 duplicate row" in command("status p")


def test_registering_ships_the_very_model_that_was_certified(zoo):
    week = write_rows("week.csv", [row for row in zoo.items() if "week" in row[0]])
    certificate = ida.certify("p", 5, check_set=week).certificate.model_dump()
    shipped = ida.load(ida.adapt("p", register=True).registered)
    assert shipped.policy.certificate == certificate and shipped.digest == certificate["model"]
