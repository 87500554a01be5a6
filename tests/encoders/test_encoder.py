import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from ida.data.inputs import read_domain
from ida.encoders.encoder import Encoder, EncoderSpec
from ida.encoders.graph import compiled
from ida.errors import ModelError, SettingsError
from ida.workspace import Workspace


def canvases_of(encoder, pictures):
    ways = (backbone.spec.preprocessing for backbone in encoder.backbones)
    return [torch.tensor(np.stack([way.to_canvas(*p) for p in pictures])) for way in ways]


@pytest.fixture(scope="module")
def resnet_weights(tmp_path_factory):
    import timm

    file = tmp_path_factory.mktemp("resnet") / "model.safetensors"
    save_file(timm.create_model("resnet18", num_classes=0).state_dict(), file)
    return file


@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 1e-4), ("int8", 0.05), ("bfloat16", 0.05)]
)
def test_every_engine_gives_the_hidden_states_of_transformers(
    precision, error, tiny_siglip, pictures
):
    from transformers import SiglipModel

    encoder = Encoder.open("siglip2", str(tiny_siglip), "fc7", "cpu", precision, depths=True)
    (canvases,) = canvases_of(encoder, pictures)
    tower = SiglipModel.from_pretrained(tiny_siglip).vision_model
    with torch.no_grad():
        states = tower(canvases.permute(0, 3, 1, 2) / 127.5 - 1, output_hidden_states=True)
    means = [F.layer_norm(states.hidden_states[block], [16], eps=1e-6).mean(1) for block in (2, 3)]
    assert encoder.groups == (16, 16, 16) and encoder.spec == EncoderSpec(depths=((2, 3),))
    groups = encoder.run(pictures).split(16, 1)
    for found, expected in zip(groups, [states.pooler_output, *means], strict=True):
        assert (found - expected).norm() < error * (expected - expected.mean(0)).norm()
    exact = torch.cat([states.pooler_output, *means], 1)
    torch.testing.assert_close(encoder.module()([canvases]), exact, atol=1e-4, rtol=0)


@pytest.mark.parametrize("depths", [False, True])
def test_the_int8_graph_alone_gives_the_very_vector(depths, tiny_siglip, pictures):
    encoder = Encoder.open("siglip2", str(tiny_siglip), "fc7", "cpu", "int8", depths)
    row = compiled(encoder.int8_graph())(canvases_of(encoder, pictures[:1])[0])
    assert torch.equal(row, encoder.run(pictures[:1])) and row.shape == (1, sum(encoder.groups))


@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 1e-2), ("int8", 1e-2), ("bfloat16", 0.1)]
)
def test_a_learned_encoder_pools_the_patches_that_it_learned_on(
    precision, error, tiny_siglip, draw_domain, tmp_path
):
    domain, workspace = read_domain(draw_domain(tmp_path / "bars", 0, count=2)), Workspace(tmp_path)
    plain = Encoder.open("siglip2", str(tiny_siglip), "fc7", "cpu", precision, depths=True)
    queries = torch.randn(2, 8, 16, generator=torch.Generator().manual_seed(0))
    learned, patches = plain.with_queries(queries), plain.patches(domain, workspace, None).float()
    shares = torch.einsum("nbpc,bhc->nbhp", patches, queries).softmax(3)
    expected = torch.einsum("nbhp,nbphc->nbhc", shares, patches.unflatten(3, (8, 2))).flatten(1)
    before, after = plain.embed(domain, workspace), learned.embed(domain, workspace)
    assert torch.equal(after[:, :16], before[:, :16])
    assert (after[:, 16:] - expected).norm() < error * (before[:, 16:] - expected).norm()
    exact = learned.module()(canvases_of(learned, [sample.picture for sample in domain.samples]))
    assert (exact[:, 16:] - expected).norm() < 0.1 * (before[:, 16:] - expected).norm()


def test_a_saved_adapter_comes_back_and_no_other_passes_for_it(tiny_siglip, tmp_path):
    plain, file = Encoder.open("siglip2", str(tiny_siglip), depths=True), tmp_path / "a.safetensors"
    learned = plain.with_queries(torch.ones(2, 8, 16))
    saved = learned.backbones, "fc7", learned.precisions, learned.spec, "cpu", file
    save_file(learned.adapter, file)
    assert Encoder.of(*saved).key == learned.key != plain.key
    save_file(plain.with_queries(torch.zeros(2, 8, 16)).adapter, file)
    with pytest.raises(ModelError, match="not this model's adapter"):
        Encoder.of(*saved)


def test_joined_backbones_come_first_and_the_depths_after(
    tiny_siglip, resnet_weights, pictures, tmp_path
):
    plain, deep = (
        Encoder.open("resnet18+siglip2", f"{resnet_weights}+{tiny_siglip}", depths=depths)
        for depths in (False, True)
    )
    assert (plain.groups, deep.groups) == ((528,), (528, 16, 16)) and plain.key != deep.key
    vectors = deep.run(pictures[:2])
    assert torch.equal(vectors[:, :528], plain.run(pictures[:2]))
    names = deep.name_vectors(["flat"], Workspace(tmp_path))
    assert names.shape == (1, 528) and not names[:, :512].any()
    again = Encoder.of(deep.backbones, "fc7", deep.precisions, deep.spec)
    assert again.key == deep.key and torch.equal(again.run(pictures[:2]), vectors)


def test_a_saved_encoder_keeps_its_own_depths(tiny_siglip, pictures):
    usual = Encoder.open("siglip2", str(tiny_siglip), precision="float32", depths=True)
    saved = Encoder.of(usual.backbones, "fc7", (), EncoderSpec(depths=((3,),)))
    assert torch.equal(saved.run(pictures)[:, 16:], usual.run(pictures)[:, 32:])
    assert saved.extractors[0].key != usual.extractors[0].key


def test_one_cache_serves_with_depths_and_without_and_loads_no_library(
    tiny_siglip, resnet_weights, draw_domain, tmp_path
):
    domain, told = read_domain(draw_domain(tmp_path / "bars", 0, count=1)), []
    chosen = "resnet18+siglip2", f"{resnet_weights}+{tiny_siglip}"
    encoder = Encoder.open(*chosen)
    encoder.cache(domain.samples, Workspace(tmp_path), lambda *progress: told.append(progress))
    vectors = encoder.embed(domain, Workspace(tmp_path))
    assert told[-1] == (2, 2) and torch.equal(
        vectors, encoder.run([s.picture for s in domain.samples])
    )
    assert encoder.embed(domain.take([]), Workspace(tmp_path)).shape == (0, 528)
    script = f"""
import sys
from ida.data.inputs import read_domain
from ida.encoders.encoder import Encoder, Workspace
encoder = Encoder.open(*{chosen}, depths=True)
width = encoder.embed(read_domain("bars"), Workspace()).shape[1]
encoder.name_vectors(["flat"], Workspace())
print(width, encoder.groups, {{"transformers", "timm", "onnxruntime"}} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "560 (528, 16, 16) set()"


@pytest.mark.parametrize(
    ("features", "settings", "precision"),
    [
        ("avx2", {}, "int8"),
        ("avx512_bf16", {}, "int8"),
        ("avx512_bf16 amx_bf16", {}, "bfloat16"),
        ("avx512_bf16", {"cut": "fc6"}, "float32"),
        ("avx512_bf16", {"cut": "pixels", "precision": "bfloat16"}, "float32"),
        ("avx2", {"precision": "float32"}, "float32"),
        ("avx512_bf16", {"backbone": "vit-base"}, "float32"),
        ("avx2", {"backbone": "vit-base", "precision": "int8"}, "int8"),
    ],
)
def test_the_processor_decides_the_engine(features, settings, precision, tiny_siglip, monkeypatch):
    capabilities = dict.fromkeys(features.split(), True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    chosen = {"backbone": "siglip2", "weights": str(tiny_siglip), "device": "cpu", **settings}
    assert Encoder.open(**chosen).precisions == (precision,)


def test_int8_is_refused_where_there_is_none():
    with pytest.raises(SettingsError, match="wholly frozen SigLIP"):
        Encoder.open("small-cnn", cut="pixels", precision="int8")


def test_a_saved_model_predicts_on_a_near_engine_but_adapts_on_its_own(tiny_siglip, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    backbones = Encoder.open("siglip2", str(tiny_siglip)).backbones
    saved = Encoder.of(backbones, "fc7", ["bfloat16"])
    assert saved.precisions == ("float32",)
    assert saved.as_trained().precisions == saved.as_trained("bfloat16").precisions == ("bfloat16",)
    with pytest.raises(SettingsError, match="was adapted in bfloat16"):
        saved.as_trained("float32")
    (on_a_gpu,) = Encoder.of(backbones, "fc7", ["int8"], device="cuda").as_trained().extractors
    assert (on_a_gpu.precision, on_a_gpu.device.type) == ("int8", "cpu")
