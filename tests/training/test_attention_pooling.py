"""A small object among clutter, which a mean over the patches dilutes."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ida.data.inputs import read_domain
from ida.data.target_labels import TargetLabels
from ida.encoders.encoder import Encoder
from ida.encoders.extractor import Extractor
from ida.errors import SettingsError
from ida.fitting.fitted import fit
from ida.fitting.run import Run
from ida.fitting.settings import run_settings
from ida.fitting.thorough import learn_encoder
from ida.models.onnx_export import export_onnx
from ida.models.saved import load_model, write_model
from ida.training import attention_pooling
from ida.training.attention_pooling import Images, learn_queries
from ida.workspace import Workspace

WIDTH, CPU = 256, torch.device("cpu")


class NearestMean:
    """A head that reads only the answers, so that the queries alone are tested."""

    def __init__(self, _source, _labels, target):
        self.x = target - target.mean(0)

    def fit(self, given):
        means = torch.stack([self.x[given == number].mean(0) for number in (0, 1)])
        return SimpleNamespace(probabilities=(self.x @ means.T).softmax(1))


def scenes(count, seed, objects):
    """The first patches are objects: half the channels mark them, and the rest their class."""
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 2
    patches = torch.randn(count, 1, 32, WIDTH, generator=generator)
    patches[:, 0, :objects, ::2] += 3
    patches[:, 0, :objects, 1::2] += (labels[:, None, None] - 0.5) / 2
    output = torch.zeros(count, 4)
    return Images(torch.cat([output, patches.mean(2)[:, 0]], 1), patches.half(), labels)


def answered(images, count):
    given = images.labels.where(torch.arange(len(images.labels)) < count, -1)
    return Images(images.vectors, images.patches, given)


@pytest.mark.parametrize("source_size", [100, 0])
def test_a_small_object_is_found(source_size):
    source, target = scenes(source_size, 0, 1), scenes(240, 1, 1)
    taught = answered(target, 100)
    queries = learn_queries(source, taught, NearestMean, 4, CPU, 0)

    def accuracy(x):
        found = NearestMean(None, None, x).fit(taught.labels)
        return (found.probabilities.argmax(1) == target.labels)[100:].float().mean().item()

    assert accuracy(target.vectors) < 0.75 < 0.9 < accuracy(target.seen_through(queries, 4))


def test_queries_that_lose_on_answers_left_out_are_not_kept(monkeypatch):
    source, target, hidden = scenes(60, 0, 8), answered(scenes(60, 1, 8), 40), []

    def looks_away(_source, _target, given, *_):
        hidden.extend((given[:40] < 0).nonzero()[:, 0].tolist())
        return torch.tensor([-1.0, 0.0]).repeat(1, 8, WIDTH // 2)

    monkeypatch.setattr(attention_pooling, "_trained", looks_away)
    assert learn_queries(source, target, NearestMean, 4, CPU, 0) is None
    assert sorted(hidden) == list(range(40))


@pytest.fixture
def learn(draw_domain, tmp_path):
    source, target = (read_domain(draw_domain(tmp_path / f"{n}", n, 10)) for n in (0, 1))

    def call(encoder, answers=20, progress=None):
        labels = TargetLabels({sample.key: sample.label for sample in target.samples[:answers]})
        how = "auto", 0, run_settings(), Workspace(tmp_path)
        return learn_encoder(
            Run(source, target.unlabelled(), *how, labels, learned=encoder), progress
        )

    return call


def test_an_interruption_loses_no_patches_and_leaves_the_generator_alone(
    learn, tiny_siglip, monkeypatch
):
    encoder, read = Encoder.open("siglip2", str(tiny_siglip), precision="float32", depths=True), []

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(attention_pooling, "_trained", interrupt)
        learn(encoder, progress=lambda *told: read.append(told))
    assert read.count((20, 20)) == 2
    monkeypatch.setattr(Extractor, "rows", interrupt)
    verdicts = iter([(1, 0.0), (2, 0.0)] * 2)
    monkeypatch.setattr(attention_pooling, "_judged", lambda *_: next(verdicts))
    state = torch.get_rng_state()
    first = learn(encoder)
    assert first.adapter and first.key != encoder.key and first.groups == encoder.groups
    assert learn(encoder).key == first.key and torch.equal(state, torch.get_rng_state())


def test_it_says_what_it_lacks(learn, tiny_siglip, caplog):
    encoder = Encoder.open("siglip2", str(tiny_siglip), depths=True)
    logging.getLogger("ida").addHandler(caplog.handler)
    try:
        assert learn(encoder, answers=5).adapter is None
    finally:
        logging.getLogger("ida").removeHandler(caplog.handler)
    assert "needs 12 training answers" in caplog.text
    with pytest.raises(SettingsError, match="vision transformer"):
        learn(Encoder.open("small-cnn", cut="pixels", depths=True))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_thorough_model_is_saved_whole_and_exported(
    precision, tiny_siglip, draw_domain, tmp_path, monkeypatch
):
    source, target = (read_domain(draw_domain(tmp_path / f"{n}", n, 8)) for n in (0, 1))
    queries = torch.randn(2, 8, 16, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(attention_pooling, "learn_queries", lambda *_: queries)
    chosen = {"weights": str(tiny_siglip), "precision": precision, "thorough": True}
    answers = TargetLabels({sample.key: sample.label for sample in target.samples})
    settings = run_settings({"backbone": "siglip2", **chosen})
    fitted = fit(
        Run(source, target.unlabelled(), "auto", 0, settings, Workspace(tmp_path), answers)
    )
    write_model(fitted.model, tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert torch.equal(model.encoder.adapter["queries"], queries)
    np.testing.assert_allclose(model.predict_proba(target), fitted.scores.probabilities, atol=1e-4)
    assert export_onnx(model, tmp_path / "model.onnx") < 0.01
