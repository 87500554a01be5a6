import csv
from pathlib import Path

import numpy as np
import pytest
import torch

import ida
from ida.data.images import Picture
from ida.encoders.backbones import find_backbones
from ida.encoders.extractor import Extractor
from ida.encoders.graph import GraphBuilder, compiled
from ida.encoders.int8 import product
from tests.released.write_examples import command


def in_8_bits(x, weight):
    graph = GraphBuilder(x.shape)
    return compiled(graph.model(product(graph, graph.input, weight)))(x)


def error_of(x, weight):
    return ((in_8_bits(x, weight) - x @ weight.T).norm(dim=1) / (x @ weight.T).norm(dim=1)).mean()


def test_a_huge_token_spoils_no_other_and_rotation_tames_a_huge_channel(monkeypatch):
    torch.manual_seed(0)
    x, weight = torch.randn(20, 256), torch.randn(64, 256)
    x[0] *= 1000
    assert error_of(x, weight) < 0.02
    x[:, 3], weight[:, 3] = 40, 0
    rotated = error_of(x, weight)
    monkeypatch.setattr("ida.encoders.int8._ROTATED_TOGETHER", 1)
    assert rotated < error_of(x, weight) / 2


def test_no_sum_is_clipped_where_all_values_are_at_their_largest():
    one_channel = torch.eye(32)[:1]  # which the rotation makes 32 equal values
    assert in_8_bits(one_channel, one_channel).item() == pytest.approx(1, abs=0.02)


def test_the_tower_is_transformers_own_and_an_image_is_on_its_own(tiny_siglip, pictures):
    (backbone,) = find_backbones("siglip2", str(tiny_siglip))
    exact, coarse = (Extractor(backbone, "fc7", precision=p) for p in ("float32", "int8"))
    expected, found = exact(pictures), coarse(pictures)
    assert 0 < (found - expected).norm() < 0.05 * (expected - expected.mean(0)).norm()
    assert torch.equal(coarse(pictures[4:5])[0], found[4])


def test_a_model_predicts_on_the_engine_that_trained_it(
    tiny_siglip, draw_domain, tmp_path, monkeypatch
):
    def rows(path):
        return list(csv.reader(Path(path).read_text().splitlines()))

    monkeypatch.chdir(tmp_path)
    draw_domain(Path("a"), 0), draw_domain(Path("b"), 1, brightness=90)
    settings = {"backbone": "siglip2", "weights": tiny_siglip, "precision": "int8", "device": "cpu"}
    ida.adapt("a", "b", "out", steps=20, **settings)
    command("predict out b --out again.csv --device cpu")
    assert rows("again.csv") == rows("out/predictions.csv")
    model, files = ida.load("out"), sorted(Path("b").rglob("*.png"))
    expected = Extractor(model.backbones[0], "fc7", precision="int8")([Picture(f) for f in files])
    assert np.array_equal(model.embed(files), expected)
    assert "runs it in int8" in command("export out --out model.onnx")


def test_rounding_the_weights_once_gives_autocasts_vectors(tiny_siglip, draw_domain, tmp_path):
    (backbone,) = find_backbones("siglip2", tiny_siglip)
    extractor = Extractor(backbone, "fc7", precision="bfloat16")
    picture = Picture(next(draw_domain(tmp_path / "images", 0).rglob("*.png")))
    vectors, preprocessing = extractor([picture]), backbone.spec.preprocessing
    pixels = preprocessing.centre(torch.tensor(preprocessing.to_canvas(*picture))[None])
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        # Packed layers round at other steps, on a processor that has them.
        assert vectors.allclose(extractor.prefix(pixels).float(), atol=0.03)
    assert {weight.dtype for weight in extractor.prefix.parameters()} == {torch.float32}
