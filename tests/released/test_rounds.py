"""A folder that was labelled in rounds before there were projects opens as one."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import ida
from ida.actions.learning import Learner
from ida.encoders.backbones import find_backbones
from ida.encoders.weights import store_frozen
from ida.project.intake import take_in
from ida.project.project import Project
from ida.workspace import Workspace
from tests.released.write_examples import command
from tests.released.write_rounds import truth_of

pytestmark = pytest.mark.xdist_group("released")

STORED = Path(__file__).parent / "5f46a1e"
EXPECTED = json.loads((STORED / "rounds.json").read_text())


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    with tarfile.open(STORED / "rounds.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _with_weights(_unpacked):
    (backbone,) = find_backbones("resnet18")
    store_frozen(backbone, Path(f"pictures/model/{backbone.spec.digest}.safetensors"))


def by_role(folder):
    found = {"train": {}, "check": {}}
    for answer in ida.answers(folder):
        found[answer.role][answer.path] = answer.label
    return found


@pytest.mark.usefixtures("_with_weights")
@pytest.mark.parametrize("folder", ["pictures", "rows"])
def test_it_opens_with_the_answers_of_its_tables_and_adapts_again(folder):
    assert by_role(folder) == EXPECTED[folder]
    before = ida.evaluate(folder)
    assert (before.images + before.twins + before.twins_of_trained, before.accuracy) == (12, 100)
    done = ida.adapt(folder)
    assert np.mean([row.label == truth_of(row.path) for row in done.predictions]) > 0.95
    assert not Path(folder, "predictions-1.csv").exists()
    assert by_role(folder) == EXPECTED[folder]
    # The source's images are found again; a feature file is not named, so the model stands in.
    assert bool(Project(folder, Workspace()).settings.sources) == (folder == "pictures")
    asked = {*EXPECTED[folder]["train"], *EXPECTED[folder]["check"]}
    assert asked.isdisjoint(ida.label(folder, 5).paths)


@pytest.mark.usefixtures("_with_weights")
def test_an_image_that_was_replaced_before_the_upgrade_gets_no_old_answer():
    first, *_, last = EXPECTED["pictures"]["train"]
    shutil.move(first, "away.png")
    shutil.copy(f"studio/{truth_of(last)}/{Path(last).name}", first)
    Path(first).write_bytes(Path(first).read_bytes() + b"\0")
    project = Project("pictures", Workspace())
    take_in(project)
    assert (
        len(Learner(project).latest().fitted.run.labels) == len(EXPECTED["pictures"]["train"]) - 1
    )


def test_its_model_and_its_champion_predict_and_watch_as_before():
    probes = np.load("field.npz")["features"][:6] / 2
    for model in ("rows", "models:/shop@champion"):
        found = ida.load(model).predict_proba(probes)
        np.testing.assert_allclose(found, EXPECTED["probabilities"], rtol=5e-3)
    assert ida.monitor("rows", "night.npz", "drift").drift
    assert not ida.monitor("rows", "field.npz", "drift").drift
    command("evaluate rows rows/to-check.csv --out evaluation.json")
    command("adapt lab.npz field.npz --out rows --register --name shop")
    assert "Promoted version 3" in command("promote shop")
