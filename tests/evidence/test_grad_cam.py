import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from ida.data.images import Picture
from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.encoder import Encoder
from ida.encoders.extractor import Extractor, join
from ida.encoders.preprocessing import Preprocessing
from ida.errors import ModelError
from ida.evidence.grad_cam import grad_cam
from ida.models.inference import encodings
from ida.models.model import Card, Model
from ida.models.network import Network
from ida.models.saved import trainable_suffix

SMALL = Preprocessing(canvas=64, size=64)
TINY = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
TINY |= {"intermediate_size": 16, "image_size": 64, "patch_size": 16}
SPECS = {
    "alexnet": {"family": "alexnet"},
    "resnet": {"family": "timm", "architecture": {"model_name": "resnet10t"}},
    "vit": {"family": "transformers", "architecture": {"model_type": "vit", **TINY}},
    "dinov2": {"family": "transformers", "architecture": {"model_type": "dinov2", **TINY}},
}
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8))


@pytest.fixture(autouse=True)
def _one_prefix(monkeypatch):
    """A second copy of a backbone without weights would have other random ones."""
    monkeypatch.setattr("ida.encoders.devices.is_mkl_slow", lambda: False)


def model_of(network, backbones=(), cut="pixels"):
    specs = [backbone.spec for backbone in backbones]
    shape = {"width": network.width, "bottleneck": network.bottleneck_kind}
    card = Card(classes=("red", "green"), backbones=specs, cut=cut, method="", run_key="", **shape)
    return Model(card, network.eval(), Encoder.of(backbones, cut))


def untrained(names, cut):
    torch.manual_seed(0)
    preprocessing = Preprocessing() if names == "alexnet" else SMALL
    specs = [
        BackboneSpec(name=n, preprocessing=preprocessing, **SPECS[n]) for n in names.split("+")
    ]
    backbones = [Backbone(spec) for spec in specs]
    extractors = [Extractor(backbone, cut) for backbone in backbones]
    suffix, inputs = (
        trainable_suffix(backbones, cut),
        join([e([Picture(NOISE)]) for e in extractors]),
    )
    x = encodings(Network(suffix, 1, 2), inputs, preprocessing if cut == "pixels" else None)
    network = Network(suffix, x.shape[1], 2)
    # With opposite classes, what speaks against one speaks for the other, so one map is not empty.
    network.classifier.weight.data[1] = -network.classifier.weight.data[0]
    return model_of(network, backbones, cut)


def colour_counter(preprocessing):
    """Its logits are the image's mean red and mean green, read from a 4 by 4 map."""

    class Channels(nn.Module):
        def forward(self, pixels):
            return pixels.permute(0, 3, 1, 2) / 255

    layers = Channels(), nn.AdaptiveAvgPool2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = Network(nn.Sequential(*layers), 3, 2, "linear")
    for layer in network.bottleneck[0], network.classifier:
        nn.init.eye_(layer.weight)
        nn.init.zeros_(layer.bias)
    spec = BackboneSpec(name="", family="small-cnn", preprocessing=preprocessing)
    return model_of(network, [Backbone(spec)])


def test_the_map_lies_on_the_class_that_is_asked_for():
    image = Image.new("RGB", (128, 64))
    image.paste((255, 0, 0), (0, 0, 64, 32))
    image.paste((0, 100, 0), (64, 32, 128, 64))
    model = colour_counter(SMALL)
    red, green = grad_cam(model, image, side=128), grad_cam(model, image, "green", side=128)
    corners = ([4, 4, 60, 60], [4, 124, 4, 124])
    assert red.heat[corners] == pytest.approx([1, 0, 0, 0], abs=0.01)
    assert green.heat[corners] == pytest.approx([0, 0, 0, 1], abs=0.01)
    assert (red.label, green.label) == ("red", "green")
    assert red.probability == pytest.approx(1 / (1 + np.exp((100 / 255 - 1) / 4)), abs=1e-3)
    hot, cold = red.overlay().getpixel((124, 4)), green.overlay().getpixel((124, 60))
    assert cold[0] > hot[0]


def test_the_map_covers_only_what_the_crop_shows_the_backbone():
    model = colour_counter(Preprocessing(canvas=64, size=32, keep_aspect=True))
    expected = np.zeros((64, 128))
    expected[16:48, 48:80] = 1
    heat = grad_cam(model, Image.new("RGB", (128, 64), "red"), side=128).heat
    np.testing.assert_allclose(heat, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("names", "cut", "side"),
    [
        ("alexnet", "conv5", 6),
        ("resnet", "fc7", 2),
        ("resnet", "pixels", 2),
        ("vit", "fc6", 4),
        ("dinov2", "fc7", 4),
        ("dinov2", "pixels", 4),
        ("resnet+dinov2", "fc7", None),
    ],
)
def test_every_kind_of_backbone_is_mapped_at_its_last_grid(names, cut, side):
    model = untrained(names, cut)
    found = [grad_cam(model, NOISE, label, side=256) for label in model.classes]
    assert [f.probability for f in found] == pytest.approx(model.predict_proba(NOISE)[0], abs=1e-4)
    heat = max((f.heat for f in found), key=np.count_nonzero)
    assert heat.max() == 1
    assert not np.allclose(found[0].heat, found[1].heat)
    if side:
        # A grid of that side, however it is stretched, has at most that rank.
        assert 1 < np.linalg.matrix_rank(heat, tol=1e-3) <= side
    assert all(parameter.grad is None for parameter in model.network.parameters())


def test_a_model_of_feature_files_is_refused():
    with pytest.raises(ModelError, match="trained on feature files"):
        grad_cam(model_of(Network(nn.Sequential(), 4, 2), cut="fc7"), NOISE)
