import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import save_file

from ida.data.inputs import read_domain
from ida.errors import ModelError
from ida.models.saved import bundle_model, load_model
from ida.project.fitting.evaluate import Result
from ida.project.fitting.run import Run
from ida.project.fitting.settings import run_settings
from ida.project.fitting.train import train
from ida.workspace import Workspace

FORMAT_1 = Path(__file__).parent / "format_1"


def test_a_model_of_format_1_still_opens():
    """The folder is never written again: it stands for the models that users have saved."""
    model = load_model(FORMAT_1)
    assert model.predict(np.array([[1, 0], [0, 1]])) == ["left", "right"]
    assert model.predict_proba(np.array([[0.6, 0.4]]))[0] == pytest.approx(
        [0.5515, 0.4485], abs=1e-3
    )


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.json", json.dumps({"format": 3}), "Upgrade ida"),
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
    trained = Result(run, train(run), target).probabilities
    assert len(list(run.workspace.backbones.glob("*"))) == (cut != "pixels")
    bundle_model(run.folder.model, tmp_path / "model", [run.workspace.backbones])
    shutil.rmtree(project)
    found = load_model(tmp_path / "model").predict_proba([s.path for s in target.samples])
    assert found == pytest.approx(trained, abs=1e-3)
