import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from ida.data.images import Picture
from ida.encoders.backbones import find_backbones
from ida.encoders.encoder import Encoder
from ida.encoders.extractor import Extractor, join
from ida.encoders.preprocessing import Normalise, Preprocessing
from ida.encoders.stages import split
from ida.errors import ModelError, SettingsError

PICTURES = [
    Picture(Image.fromarray(np.random.default_rng(n).integers(0, 255, (40, 60, 3), np.uint8)))
    for n in range(2)
]


def pixels_for(backbone):
    return backbone.spec.preprocessing.centre(Extractor(backbone, "pixels")(PICTURES))


def assert_every_cut_gives(expected, backbone, cuts=("pixels", "conv5", "fc6", "fc7")):
    for cut in cuts:
        cached = pixels_for(backbone) if cut == "pixels" else Extractor(backbone, cut)(PICTURES)
        found = split(backbone, cut)[1].eval()(cached)
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)


def floats_for(backbone):
    return Normalise(backbone.spec.preprocessing)(pixels_for(backbone))


def test_alexnet_is_torchvisions_at_every_cut(alexnet_weights):
    from torchvision.models import AlexNet

    (backbone,), model = find_backbones("alexnet", str(alexnet_weights)), AlexNet().eval()
    model.load_state_dict(torch.load(alexnet_weights))
    del model.classifier[6]
    assert_every_cut_gives(model(floats_for(backbone)), backbone, ("conv5", "fc6"))
    assert Extractor(backbone, "conv5")(PICTURES).shape == (2, 9216)


def test_alexnets_last_layer_takes_real_fc6_features(alexnet_weights, shared_data):
    from ida.data.inputs import read_domain

    fc6 = torch.from_numpy(read_domain(shared_data / "decaf6" / "dslr_decaf.mat").vectors[:3])
    suffix = split(find_backbones("alexnet", str(alexnet_weights))[0], "fc6")[1].eval()
    weights = torch.load(alexnet_weights)
    expected = (fc6 @ weights["classifier.4.weight"].T + weights["classifier.4.bias"]).relu()
    torch.testing.assert_close(suffix(fc6), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["resnet18", "timm:test_efficientnet"])
def test_a_timm_model_is_timms_with_batch_norm_folded(name, tmp_path):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name.removeprefix("timm:"), num_classes=0)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.normal_(std=0.1)
            layer.weight.data.uniform_(0.5, 1)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    (backbone,) = find_backbones(name, str(tmp_path))
    expected = model.eval()(floats_for(backbone))
    if name == "resnet18":
        assert_every_cut_gives(expected, backbone)
        trained = split(backbone, "pixels")[1]
        assert model.layer4[1].conv1.weight[0].norm() > 1.3
        assert trained.fc7[0].conv1.weight[0].norm().item() == pytest.approx(1)
        assert torch.equal(trained.conv5[-1].conv1.weight, model.layer3[1].conv1.weight)
    else:
        assert backbone.spec.preprocessing.size == 160
        assert_every_cut_gives(expected, backbone, ("pixels", "fc7"))
        with pytest.raises(SettingsError, match="Use fc7 or pixels"):
            split(backbone, "fc6")


@pytest.mark.parametrize(("name", "kind"), [("dinov2-small", "dinov2"), ("vit-base", "vit")])
def test_a_transformer_gives_its_class_token_at_every_cut(name, kind, tmp_path):
    from transformers import AutoConfig, AutoModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
    model = AutoModel.from_config(AutoConfig.for_model(kind, image_size=32, **sizes)).eval()
    model.save_pretrained(tmp_path)
    processor = {"size": 32, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    (backbone,) = find_backbones(name, str(tmp_path))
    assert backbone.spec.preprocessing.mean == (0.1, 0.2, 0.3)
    states = model(floats_for(backbone), output_hidden_states=True)
    assert_every_cut_gives(states.last_hidden_state[:, 0], backbone)
    patches = torch.stack(states.hidden_states[1:3], 1)[:, :, 1:]
    expected = torch.layer_norm(patches, [16], eps=1e-6).mean(2).flatten(1)
    rows = Encoder.open(name, str(tmp_path), device="cpu", depths=True).run(PICTURES)
    torch.testing.assert_close(rows[:, 16:], expected, atol=2e-4, rtol=1e-3)


def test_siglip_gives_its_pooled_output_at_every_cut(tiny_siglip):
    from transformers import SiglipModel

    (backbone,) = find_backbones("siglip2", str(tiny_siglip))
    tower = SiglipModel.from_pretrained(tiny_siglip).vision_model
    assert_every_cut_gives(tower(floats_for(backbone)).pooler_output, backbone)


def test_the_cache_key_follows_weights_cut_precision_and_preprocessing(tmp_path):
    def backbone(file, value):
        save_file({"w": torch.tensor(value)}, tmp_path / file)
        return find_backbones("resnet18", str(tmp_path / file))[0]

    first = backbone("a.safetensors", 1.0)
    cropped = first.spec.model_copy(update={"preprocessing": Preprocessing(size=200)})
    extractors = [
        Extractor(first, "fc7"),
        Extractor(first, "fc6"),
        Extractor(first, "fc7", precision="bfloat16"),
        Extractor(first, "fc7", precision="int8"),
        Extractor(backbone("b.safetensors", 2.0), "fc7"),
        Extractor(type(first)(cropped, first.weights), "fc7"),
    ]
    assert len({extractor.key for extractor in extractors}) == len(extractors)
    assert Extractor(backbone("copy.safetensors", 1.0), "fc7").key == extractors[0].key


@pytest.mark.parametrize("file", ["other.safetensors", "page.pth", "page.safetensors"])
def test_weights_of_something_else_are_refused(file, tmp_path):
    (tmp_path / file).write_text("<html>Not found</html>")
    save_file({"w": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(ModelError, match="does not hold the weights of resnet18"):
        split(find_backbones("resnet18", str(tmp_path / file))[0], "fc7")


def test_joined_vectors_count_alike_whatever_their_scale():
    joined = join([torch.tensor([[300.0, 400.0]]), torch.tensor([[0.0, 0.01]])])
    torch.testing.assert_close(joined, 2**0.5 * torch.tensor([[0.6, 0.8, 0.0, 1.0]]))


def test_augmentation_gives_every_crop_and_its_mirror_and_nothing_else():
    torch.manual_seed(0)
    canvas = torch.arange(9, dtype=torch.uint8).view(1, 3, 3, 1).expand(200, 3, 3, 3)
    seen = {
        tuple(c[..., 0].flatten().tolist()) for c in Preprocessing(canvas=3, size=2).augment(canvas)
    }
    crops = {(0, 1, 3, 4), (1, 2, 4, 5), (3, 4, 6, 7), (4, 5, 7, 8)}
    assert seen == crops | {(b, a, d, c) for a, b, c, d in crops}


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "alexnet", "timm:resnet18.a1_in1k"])
def test_the_documented_crop_is_the_codes(name, tmp_path):
    save_file({"w": torch.zeros(1)}, tmp_path / "model.safetensors")
    way = find_backbones(name, str(tmp_path))[0].spec.preprocessing
    docs = Path(__file__).parents[2] / "docs"
    assert "keeps its publisher's crop" not in (docs / "data.md").read_text(encoding="utf-8")
    if name.startswith("timm:"):
        assert (way.canvas, way.keep_aspect, way.interpolation) == (235, True, "bicubic")
    else:
        lines = (docs / "design.md").read_text(encoding="utf-8").splitlines()
        row = next(line for line in lines if line.startswith("| `") and f"`{name}`" in line)
        assert not way.keep_aspect and f"squeezed to {way.canvas}, centre {way.size}" in row
