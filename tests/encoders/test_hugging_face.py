"""Each family against its own processor and model, tiny and random."""

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file

import ida
from ida.data.images import Picture
from ida.encoders.backbones import find_backbones
from ida.encoders.extractor import Extractor
from ida.encoders.preprocessing import Normalise
from ida.encoders.weights import save_tensors
from ida.errors import ModelError
from ida.models.saved import read_card, write_card

LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
VIT = {**LAYERS, "num_hidden_layers": 3, "image_size": 64, "patch_size": 16}
TEXT = {**LAYERS, "num_hidden_layers": 1, "vocab_size": 9}
SQUARE, LARGER = {"height": 64, "width": 64}, {"height": 80, "width": 80}
CONVNEXT = {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
MOBILE = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "image_size": 64}
FAMILIES = {
    "clip": (
        lambda: hf.CLIPModel(hf.CLIPConfig(text_config=TEXT, vision_config=VIT)),
        lambda: hf.CLIPImageProcessor(size={"shortest_edge": 64}, crop_size=SQUARE),
    ),
    "siglip": (
        lambda: hf.SiglipModel(hf.SiglipConfig(text_config=TEXT, vision_config=VIT)),
        lambda: hf.SiglipImageProcessor(size=SQUARE),
    ),
    "mae": (
        lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**VIT)),
        lambda: hf.ViTImageProcessor(size=SQUARE),
    ),
    "deit": (
        lambda: hf.DeiTForImageClassification(hf.DeiTConfig(**VIT)),
        lambda: hf.DeiTImageProcessor(size=LARGER, crop_size=SQUARE),
    ),
    "vit": (
        lambda: hf.ViTForImageClassification(hf.ViTConfig(**VIT)),
        lambda: hf.ViTImageProcessor(size=SQUARE),
    ),
    "dinov2": (
        lambda: hf.Dinov2Model(hf.Dinov2Config(**VIT)),
        lambda: hf.BitImageProcessor(size={"shortest_edge": 80}, crop_size=SQUARE),
    ),
    "mobilevit": (
        lambda: hf.MobileViTModel(hf.MobileViTConfig(**MOBILE, initializer_range=0.3)),
        lambda: hf.MobileViTImageProcessor(size={"shortest_edge": 80}, crop_size=SQUARE),
    ),
    "efficientnet": (
        lambda: hf.EfficientNetModel(hf.EfficientNetConfig(**EFFICIENT)),
        lambda: hf.EfficientNetImageProcessor(size=SQUARE, resample=0, image_std=[0.48] * 3),
    ),
    "convnext-224": (
        lambda: hf.ConvNextModel(hf.ConvNextConfig(**CONVNEXT)),
        lambda: hf.ConvNextImageProcessor(size={"shortest_edge": 224}),
    ),
    "convnext-384": (
        lambda: hf.ConvNextModel(hf.ConvNextConfig(**CONVNEXT)),
        lambda: hf.ConvNextImageProcessor(size={"shortest_edge": 384}),
    ),
}
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8)).resize(
    (640, 320), Image.Resampling.BICUBIC
)


def published(family, folder):
    torch.manual_seed(0)
    model, processor = (make() for make in FAMILIES[family])
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gets_its_publishers_pixels_and_vector(family, tmp_path):
    model, processor = published(family, tmp_path)
    (backbone,) = find_backbones(f"hf:tiny/{family}", str(tmp_path))
    way = backbone.spec.preprocessing
    pixels = Normalise(way)(way.centre(torch.tensor(way.to_canvas(PHOTO))[None]))
    gaps = (pixels - processor(PHOTO, return_tensors="pt")["pixel_values"]).abs()
    assert gaps.mean() * 255 * min(way.std) < (5 if way.interpolation == "nearest" else 1)

    model.config.mask_ratio = 0.0
    output = getattr(model, "vision_model", model.base_model)(pixel_values=pixels)
    pooled = getattr(output, "pooler_output", None)
    expected = output.last_hidden_state[:, 0] if pooled is None else pooled
    found = Extractor(backbone, "fc7")([Picture(PHOTO)])
    torch.testing.assert_close(found, expected.detach(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "processor",
    [hf.Siglip2ImageProcessor, lambda: hf.ViTImageProcessor(size={"height": 64, "width": 32})],
    ids=["NaFlex", "oblong"],
)
def test_preprocessing_that_cannot_be_matched_is_refused(processor, tmp_path):
    published("vit", tmp_path)
    processor().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="not one square of a fixed size"):
        find_backbones("hf:tiny/other", str(tmp_path))


@pytest.mark.parametrize(
    ("family", "cut"),
    [("vit", "fc6"), ("vit", "pixels"), ("dinov2", "conv5"), ("siglip", "fc6"), ("clip", "pixels")],
)
def test_a_fine_tuned_model_is_saved_under_the_publishers_names(
    family, cut, tmp_path, monkeypatch, draw_domain
):
    monkeypatch.chdir(tmp_path)
    published(family, tmp_path / "weights")
    places = draw_domain(tmp_path / "a", 0), draw_domain(tmp_path / "b", 1)
    settings = {"backbone": "hf:tiny/x", "weights": "weights", "cut": cut, "batch_size": 4}
    done = ida.adapt(*places, method="source", steps=5, **settings)
    (folder,) = tmp_path.glob("data/runs/*/model")
    before = load_file("weights/model.safetensors")
    before = {name.removeprefix("vit."): w for name, w in before.items()}
    trained = load_file(folder / "encoder.safetensors")
    if family == "siglip":
        before = {name.removeprefix("vision_model."): w for name, w in before.items()}
    assert trained.keys() <= before.keys()
    assert any(not torch.equal(w, before[name]) for name, w in trained.items())
    assert any("layer.0." in n or "layers.0." in n for n in trained) == (cut == "pixels")
    assert not any(name.startswith("encoder") for name in load_file(folder / "network.safetensors"))
    # The predictions are of the network as it was trained, before it was saved.
    found = ida.load(folder).predict_proba([row.path for row in done.predictions]).max(1)
    np.testing.assert_allclose(found, [row.confidence for row in done.predictions], atol=2e-4)

    if family == "siglip":
        return  # no model of format 1 cuts it at a block
    # Format 1 held the whole network in one file, under the library's own names.
    save_tensors(done.model.network.state_dict(), folder / "network.safetensors")
    (folder / "encoder.safetensors").unlink()
    write_card(read_card(folder).model_copy(update={"format": 1}), folder)
    migrated = ida.load(folder).predict_proba([row.path for row in done.predictions]).max(1)
    np.testing.assert_array_equal(migrated, found)
