import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ida.actions.monitor import drift_of
from ida.data.inputs import read_domain
from ida.errors import ModelError
from ida.fitting.fitted import fit
from ida.fitting.run import Run
from ida.fitting.settings import run_settings
from ida.models.saved import load_model, write_model
from ida.workspace import Workspace

FORMAT_1 = Path(__file__).parent / "format_1"


def test_a_model_of_format_1_still_opens():
    """The folder is never written again: it stands for the models that users have saved."""
    model = load_model(FORMAT_1)
    assert model.predict(np.array([[1, 0], [0, 1]])) == ["left", "right"]
    assert model.predict_proba(np.array([[0.6, 0.4]]))[0] == pytest.approx(
        [0.5515, 0.4485], abs=1e-3
    )


def test_a_model_of_format_2_works_as_it_did_and_is_saved_without_its_images(
    tmp_path, write_features
):
    def rows(seed, sizes, offset=0.3):
        file = write_features(tmp_path / "rows.npz", seed, sizes, offset)
        return np.load(file)["features"].astype(np.float32)

    model = load_model(FORMAT_1.with_name("format_2"))
    assert model.predict_proba(rows(2, [1] * 4))[3] == pytest.approx(
        [0.909, 0.0572, 0.0338], abs=1e-3
    )
    assert model.predict(rows(2, [1] * 4)) == ["a", "b", "c", "a"]
    said = model.predict(rows(2, [1] * 26), unknown=True)
    assert said[:3] == ["a", "b", "c"] and said.count("unknown") >= 15
    for offset, drift in ((0.3, False), (-0.3, True)):
        assert drift_of(model, torch.from_numpy(rows(3, [20] * 3, offset)))[0].drift == drift
    vectors, classes = model.summary.stand_in_source(0)
    assert model.predict(vectors.numpy()) == [model.classes[number] for number in classes]
    assert model.training_index.trained.sum() == 60

    write_model(model, tmp_path / "again")
    files = sorted(file.name for file in (tmp_path / "again").iterdir())
    assert files == ["model.json", "network.safetensors", "summary.safetensors"]
    assert load_model(tmp_path / "again").digest == model.digest
    (tmp_path / "again" / "summary.safetensors").unlink()
    with pytest.raises(ModelError, match="missing or damaged"):
        load_model(tmp_path / "again")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.json", json.dumps({"format": 5}), "Upgrade ida"),
        ("model.json", "{", "model.json' is damaged"),
        ("network.safetensors", "cut", "missing or damaged"),
    ],
)
def test_a_model_that_cannot_be_read_says_why(file, content, message, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "model")
    (tmp_path / "model" / file).write_text(content)
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("backbone", "cut", "method"),
    [
        ("resnet18+resnet18", "fc7", "dann"),
        ("resnet18", "fc6", "ida/fc6"),
        ("resnet18", "pixels", "ida/conv5"),
        ("dinov2-small", "conv5", "ida/conv5"),
    ],
)
def test_a_bundled_model_needs_nothing_else(backbone, cut, method, tmp_path, draw_domain):
    project = tmp_path / "project"
    project.mkdir()
    if backbone == "dinov2-small":
        from transformers import Dinov2Config, Dinov2Model

        sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
        Dinov2Model(Dinov2Config(image_size=28, **sizes)).save_pretrained(project)
        processor = {"size": 28, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        (project / "preprocessor_config.json").write_text(json.dumps(processor))
    else:
        import timm

        save_file(timm.create_model("resnet18").state_dict(), project / "model.safetensors")
    weights = "+".join(str(project) for _ in backbone.split("+"))
    settings = run_settings(
        {"backbone": backbone, "weights": weights, "cut": cut, "steps": 2, "batch_size": 2},
        {"precision": "float32", "device": "cpu"},
    )
    source, target = (read_domain(draw_domain(tmp_path / f"{n}", n, count=2)) for n in (0, 1))
    run = Run(source, target.unlabelled(), method, 0, settings, Workspace(project))
    fitted = fit(run)
    trained = fitted.scores.probabilities
    for _ in range(2):
        write_model(fitted.model, tmp_path / "model", run.workspace.backbones)
    links = [file.stat().st_nlink for file in run.workspace.backbones.glob("*.safetensors")]
    assert links == [2] * (cut != "pixels")
    shutil.rmtree(project)
    found = load_model(tmp_path / "model").predict_proba([s.path for s in target.samples])
    assert found == pytest.approx(trained, abs=1e-3)
