"""A project in git and in DVC."""

import json
import os
from contextlib import chdir
from pathlib import Path

import pytest

import ida
from ida.errors import DataError
from tests.projects import animals, commit, dvc, fill_in, git, predicted

pytestmark = pytest.mark.xdist_group("copies")


@pytest.fixture
def clone(zoo):
    """Commits the work so far, and returns the folder of a new clone."""
    git(".", "init", "--initial-branch", "main")
    Path(".gitignore").write_text("/data/\n/mlruns/\n")

    def cloned():
        commit(".")
        git(".", "clone", ".", "../elsewhere/clone")
        return Path("../elsewhere/clone").resolve()

    return cloned


def test_a_clone_holds_only_the_records_and_rebuilds_the_model_and_its_proof(zoo, clone):
    ida.adapt(os.path.abspath("src.npz"), os.path.abspath("tgt.npz"), "p")
    for count, check in ((8, False), (110, True)):
        fill_in(ida.label("p", count, check=check).table, lambda p: zoo[Path(p).name])
    ida.adapt("p")
    assert ida.certify("p", 5).proven
    ida.refresh("p", "week.npz")
    model, home = ida.load("p"), os.getcwd()
    with chdir(clone()):
        kept = {file.name for file in Path("p").iterdir()}
        assert kept == {"project.json", "log", ".gitignore", ".gitattributes"}
        assert not any(home in file.read_text() for file in Path("p").rglob("*.json*"))
        Path(home).rename(f"{home}-gone")
        rebuilt = ida.adapt("p").model
        assert (rebuilt.digest, rebuilt.policy) == (model.digest, model.policy)
        assert not git(".", "status", "--porcelain")
        Path(f"{home}-gone").rename(home)


def test_git_merges_the_answers_the_classes_and_the_batches_of_two_copies(zoo, clone):
    ida.refresh("p", "more.npz")
    with chdir(other := clone()):
        theirs = fill_in(ida.label("p", 4, seed=1).table, zoo.get)
        ida.refresh("p", "week.npz", tag="site=north", retire="more")
        ida.classes("p", rename={"ant": "wasp"})
        ida.adapt("p", seed=2)
        commit(".")
    animals("june", 80, 4)
    ours = fill_in(ida.label("p", 7).table, zoo.get)
    ida.adapt("p", more_targets=["june.npz", "week.npz"], about="animals")
    commit(".")
    git(".", "pull", "--no-rebase", other, "main")
    assert ida.status("p").model == "behind"
    assert ida.evaluate("p", {"more.npz#0": "ant", "more.npz#1": "bee"}).accuracy == 100
    ida.adapt("p")
    found = {b.name: (b.retired, b.tags) for b in ida.status("p").batches}
    live = {"tgt": (False, {}), "june": (False, {}), "week": (False, {"site": "north"})}
    assert found == live | {"more": (True, {})}
    given = {path: name.replace("ant", "wasp") for path, name in (ours | theirs).items()}
    assert {os.path.relpath(a.path): a.label for a in ida.answers("p")} == given
    commit(".")
    merged = predicted("p")
    with chdir(other):
        git(".", "pull", "--no-rebase")
        ida.adapt("p")
        assert predicted("p") == merged


def test_a_setting_that_two_copies_have_changed_is_left_to_the_person(zoo, clone):
    with chdir(other := clone()):
        ida.adapt("p", seed=1), commit(".")
    ida.adapt("p", seed=2), commit(".")
    git(".", "pull", "--no-rebase", other, "main")
    with pytest.raises(DataError, match="two values for 'seed'"):
        ida.adapt("p")


def test_a_clone_with_committed_outputs_and_a_users_own_ignore_file(zoo, clone):
    Path("p/.gitignore").write_text("notes.txt\n")
    git(".", "add", "p/metrics.json", "p/predictions.csv")
    ida.adapt("p")
    assert Path("p/.gitignore").read_text().startswith("notes.txt\n# ida")
    with chdir(clone()):
        assert Path("p/metrics.json").exists() and not Path("p/model").exists()
        assert len(ida.adapt("p").predictions) == 600


def test_the_documented_dvc_stage_rebuilds_a_clone_and_shows_what_answers_gain(zoo, clone, example):
    stage = example("docs/keeping.md", "stage").replace("adapted", "p")
    Path("dvc.yaml").write_text(stage.replace("studio", "src.npz").replace("street", "tgt.npz"))
    dvc(".", "init")

    def swapped(path):
        return {"ant": "bee", "bee": "ant"}.get(zoo[path], zoo[path])

    fill_in(ida.label("p", 110, check=True).table, swapped)
    dvc(".", "repro"), commit(".")
    fill_in(ida.label("p", 16).table, swapped)
    ida.answers("p")
    dvc(".", "repro")
    gained = json.loads(dvc(".", "metrics diff --json"))["metrics.json"]["target_accuracy"]
    assert gained["old"] < 60 and gained["new"] > 98
    assert ida.certify("p", 10).proven
    dvc(".", "repro")
    assert "Running stage" not in dvc(".", "repro")
    model = ida.load("p")
    with chdir(clone()):
        dvc(".", "repro")
        assert (ida.load("p").digest, ida.load("p").policy) == (model.digest, model.policy)
        assert not git(".", "status", "--porcelain")
