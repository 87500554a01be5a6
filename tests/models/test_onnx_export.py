import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from typer.testing import CliRunner

from ida.cli import app
from ida.encoders.backbones import find_backbones
from ida.encoders.encoder import Encoder
from ida.errors import ModelError, SettingsError
from ida.models import onnx_export
from ida.models.model import Card, Model
from ida.models.network import Network
from ida.models.onnx_export import export_onnx
from ida.models.saved import save_model, trainable_suffix

CLASSES = ("ant", "bée", "cat")
IMAGES = [
    Image.fromarray(np.random.default_rng(n).integers(0, 255, (5, 7, 3), np.uint8)).resize((90, 60))
    for n in range(5)
]


def model_of(backbones, cut, width):
    torch.manual_seed(0)
    network = Network(trainable_suffix(backbones, cut), width, len(CLASSES))
    network.bottleneck[1].running_mean.normal_(std=0.1)
    network.classifier.weight.data *= 10
    card = Card(
        classes=CLASSES,
        backbones=tuple(backbone.spec for backbone in backbones),
        cut=cut,
        width=width,
        bottleneck="batch-norm",
        temperature=1.7,
        method="source",
        run_key="key",
    )
    return Model(card, network.eval(), Encoder.of(backbones, cut))


def opened(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session, session.get_modelmeta().custom_metadata_map


def assert_agrees(path, model):
    """Reads the file as someone would who has nothing else: by its metadata."""
    session, metadata = opened(path)
    feed = {}
    for name, how in json.loads(metadata["preprocessing"]).items():
        assert not how["keep_aspect"]
        square, method = (how["canvas"],) * 2, Image.Resampling[how["interpolation"].upper()]
        feed[name] = np.stack([image.resize(square, method) for image in IMAGES])
    assert json.loads(metadata["classes"]) == list(CLASSES)
    expected = model.predict_proba(IMAGES)
    assert np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_allclose(session.run(["probabilities"], feed)[0], expected, atol=2e-5)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    import timm
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("weights")
    save_file(timm.create_model("resnet18", num_classes=0).state_dict(), folder / "r.safetensors")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
    # Trained at another size than it reads, as DINOv2 is, so its positions are interpolated.
    config = AutoConfig.for_model("dinov2", image_size=48, initializer_range=0.3, **sizes)
    AutoModel.from_config(config).save_pretrained(folder)
    processor = {"size": 32, "resample": 3, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return {"resnet18": str(folder / "r.safetensors"), "dinov2-small": str(folder)}


def test_the_command_writes_one_file_for_a_small_cnn(tmp_path):
    model, out = model_of(find_backbones("small-cnn"), "pixels", 128), tmp_path / "out"
    save_model(model, tmp_path / "model", tmp_path / "backbones")
    done = CliRunner().invoke(app, ["export", f"{tmp_path}/model", "--out", f"{out}/m.onnx"])
    assert done.exit_code == 0, done.exception
    assert [path.name for path in out.iterdir()] == ["m.onnx"]
    assert b"onnx_export.py" not in (out / "m.onnx").read_bytes()
    assert_agrees(out / "m.onnx", model)
    wrong = CliRunner().invoke(app, ["export", f"{tmp_path}/model", "--out", f"{tmp_path}/model"])
    assert isinstance(wrong.exception, SettingsError)


def test_joined_frozen_backbones_go_into_the_graph(weights, tmp_path):
    model = model_of(find_backbones("+".join(weights), "+".join(weights.values())), "fc7", 528)
    export_onnx(model, tmp_path / "m.onnx")
    assert_agrees(tmp_path / "m.onnx", model)


def test_a_partly_trained_transformer(weights, tmp_path):
    model = model_of(find_backbones("dinov2-small", weights["dinov2-small"]), "fc6", 16)
    export_onnx(model, tmp_path / "m.onnx")
    assert_agrees(tmp_path / "m.onnx", model)


def test_a_model_of_feature_files_takes_vectors_in_the_pinned_opset(tmp_path):
    import onnx

    model, vectors = model_of((), "fc7", 8), np.random.default_rng(1).random((7, 8), np.float32)
    export_onnx(model, tmp_path / "m.onnx")
    assert {o.domain: o.version for o in onnx.load(tmp_path / "m.onnx").opset_import}[""] == 20
    (found,) = opened(tmp_path / "m.onnx")[0].run(None, {"features": vectors})
    np.testing.assert_allclose(found, model.predict_proba(vectors), atol=1e-5)


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    def uncalibrated(whole, inputs):
        return (whole.network(inputs[0])[1].softmax(1),)

    monkeypatch.setattr(onnx_export._Graph, "forward", uncalibrated)
    with pytest.raises(ModelError, match="differ from the model's"):
        export_onnx(model_of((), "fc7", 8), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_past_the_limit_is_refused(tmp_path, monkeypatch):
    model = model_of((), "fc7", 8)
    monkeypatch.setattr(onnx_export, "_MOST_BYTES", 8 * 256 * 4)
    with pytest.raises(ModelError, match="one ONNX file holds 2 GB"):
        export_onnx(model, tmp_path / "large.onnx")
