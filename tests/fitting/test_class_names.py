from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import ida
from ida.data.inputs import read_domain
from ida.project.fitting.run import Run
from ida.project.fitting.settings import run_settings
from ida.project.fitting.training_set import training_set
from ida.workspace import Workspace


@pytest.fixture
def run(tiny_siglip, draw_domain, tmp_path):
    source, target = (read_domain(draw_domain(tmp_path / f"{n}", n)) for n in (0, 1))
    settings = run_settings({"backbone": "siglip2", "weights": str(tiny_siglip), "steps": 5})
    return Run(source, target.unlabelled(), "auto", 0, settings, Workspace(tmp_path))


def changed(run, **settings):
    return replace(run, settings=run.settings.model_copy(update=settings))


def test_weights_or_a_cut_alone_still_mean_dinov2():
    layers = {}, {"weights": "x"}, {"cut": "fc6"}, {"cut": "fc7", "backbone": "siglip2"}
    found = [run_settings(layer).backbone for layer in layers]
    assert found == ["siglip2", "dinov2-small", "dinov2-small", "siglip2"]


def test_both_towers_are_the_librarys_own(run, tiny_siglip):
    from transformers import SiglipModel

    run = changed(run, precision="float32")
    model, data = SiglipModel.from_pretrained(tiny_siglip).eval(), training_set(run)
    ids = torch.tensor([[1, 2, 3, 1, word] + [0] * 7 for word in (4, 5)])
    canvas = run.backbones[0].spec.preprocessing.to_canvas(run.source.samples[0].path)
    pixels = torch.tensor(canvas).permute(2, 0, 1)[None] / 127.5 - 1
    with torch.no_grad():
        expected = model(input_ids=ids, pixel_values=pixels)
    torch.testing.assert_close(data.hints.names, expected.text_embeds, atol=1e-5, rtol=0)
    image = torch.nn.functional.normalize(run.inputs(run.source.take([0])))
    torch.testing.assert_close(image, expected.image_embeds, atol=1e-4, rtol=0)


def test_the_words_are_part_of_the_key_and_the_file_is_not(run, tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("flat,lying bar")
    about, first, second = (
        changed(run, **one) for one in ({"about": "bars"}, {"names": "a.csv"}, {"names": "b.csv"})
    )
    assert len({run.key, about.key, first.key}) == 3 and first.key == second.key
    plain, described = (training_set(one).hints.names for one in (run, first))
    assert not plain[0].equal(described[0]) and plain[1].equal(described[1])


def test_a_saved_model_holds_no_text_tower_and_a_bare_one_says_so(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quick = {"backbone": "siglip2", "steps": 5, "about": "bars", "method": "source"}
    done = ida.adapt("0", "1", "out", weights=run.settings.weights, **quick)
    assert not any("ignored" in warning for warning in done.warnings)
    frozen = tmp_path / "out/model" / done.model.card.frozen_files[0]
    assert not any("text" in name for name in load_file(frozen))
    paths = [prediction.path for prediction in done.predictions]
    confidence = [prediction.confidence for prediction in done.predictions]
    assert np.allclose(ida.load("out").predict_proba(paths).max(1), confidence, atol=1e-3)
    again = ida.adapt("out", "1", about="bars", steps=5, method="source")
    assert "--about and --names are ignored" in again.warnings[0]
    assert again.model.reference.names.equal(done.model.reference.names)
