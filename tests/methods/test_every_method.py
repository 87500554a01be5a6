"""What every built-in method owes its users, through the real trainer."""

from dataclasses import fields
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from ida.encoders.backbones import find_backbones
from ida.encoders.encoder import Encoder
from ida.methods.base import Batch, TrainingSet
from ida.methods.registry import BUILT_IN, find_method
from ida.models.model import Card, Model
from ida.models.network import Network
from ida.models.saved import load_model, save_model, trainable_suffix
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer
from tests.methods.running import outputs

every_method = pytest.mark.parametrize("name", BUILT_IN)
WIDTH = 8


def shifted_problem(class_count=3, rows=60):
    """Clusters, and the same ones moved. The target's labels come apart from the training set."""
    torch.manual_seed(0)
    centres, labels = 2 * torch.randn(class_count, WIDTH), torch.arange(rows) % class_count
    target_labels = labels[torch.randperm(rows)]
    source = centres[labels] + 0.5 * torch.randn(rows, WIDTH)
    target = centres[target_labels] + 0.5 * torch.randn(rows, WIDTH) + 0.7
    return TrainingSet(source, labels, target), target_labels


def trainer(
    name, data, *, seed=0, encoder=nn.Sequential, width=WIDTH, bottleneck="batch-norm", **settings
):
    method, _ = find_method(name)
    torch.manual_seed(seed)
    network = Network(encoder(), width, int(data.source_labels.max()) + 1, bottleneck)
    training = TrainingSettings(**{"steps": 10, "batch_size": 8, **settings})
    return Trainer(method(method.settings_type(), network), data, training, seed)


def trained(name, data, **settings):
    run = trainer(name, data, **settings)
    run.fit()
    return run.method


def same(first, second):
    theirs = second.state_dict()
    return all(value.equal(theirs[key]) for key, value in first.state_dict().items())


@cache
def accuracy_across_the_boundary(name, shift, learning_rate):
    """Two classes at -2 and 2 on one axis. The target moves along it, and far along another."""
    torch.manual_seed(0)
    labels = torch.arange(200) % 2
    source, target = 0.3 * torch.randn(2, 200, WIDTH)
    source[:, 0] += 4 * labels - 2
    target[:, 0] += 4 * labels - 2 + shift
    target[:, 1] += 4
    # BatchNorm over both domains would undo this shift with no help from the method.
    settings = {"steps": 100, "batch_size": 16, "learning_rate": learning_rate}
    method = trained(name, TrainingSet(source, labels, target), bottleneck="linear", **settings)
    return (outputs(method.export(), target).logits.argmax(1) == labels).float().mean().item()


@every_method
def test_learns_the_classes(name):
    data, target_labels = shifted_problem()
    logits = outputs(trained(name, data, steps=40, batch_size=16).export(), data.target).logits
    assert (logits.argmax(1) == target_labels).float().mean() >= 0.95


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "source"])
def test_beats_source_only_on_a_shift_that_crosses_its_boundary(name):
    # No one rate suits every method's default weights.
    assert any(
        accuracy_across_the_boundary(name, *case)
        > accuracy_across_the_boundary("source", *case) + 0.035
        for case in ((1.8, 0.02), (2.0, 0.01))
    )


@every_method
def test_the_seed_fixes_the_result(name):
    data, _ = shifted_problem()
    first, again, other = (trained(name, data, seed=seed, steps=4) for seed in (0, 0, 1))
    assert same(first, again)
    assert not same(first, other)


@every_method
def test_an_interrupted_run_resumes_exactly(name, tmp_path):
    data, _ = shifted_problem()
    unbroken = trainer(name, data)
    history, checkpoint = unbroken.fit(), tmp_path / "checkpoint.pt"

    def interrupt(so_far):
        # Early and late, so that a method with stages is broken off in each.
        if so_far.step in (3, 8):
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            trainer(name, data, checkpoint_seconds=0).fit(checkpoint, interrupt)
    resumed, steps = trainer(name, data), []
    assert resumed.fit(checkpoint, lambda so_far: steps.append(so_far.step)) == history
    assert steps == [9, 10]
    assert same(resumed.method, unbroken.method)


def test_training_has_no_place_for_a_target_label():
    # These two are all that the trainer and a method are handed; a new field needs a look.
    assert Batch._fields == ("inputs", "source_labels", "target_rows")
    known = {"source", "source_labels", "target", "pixels", "pretrained", "given", "pseudo_labels"}
    assert {field.name for field in fields(TrainingSet)} == known


@every_method
def test_every_method_but_source_only_learns_from_the_target(name):
    data, _ = shifted_problem()
    moved = TrainingSet(data.source, data.source_labels, data.target.flip(1))
    # Without BatchNorm, the target can reach the weights only through the method's losses.
    # Some methods read only confident target samples, so the classifier needs time to get there.
    settings = {"steps": 40, "learning_rate": 0.04, "bottleneck": "linear"}
    first, second = (trained(name, d, **settings).export() for d in (data, moved))
    assert same(first, second) == (name == "source")


@every_method
@pytest.mark.parametrize("class_count", [2, 65])
def test_batches_of_two_stay_finite(name, class_count):
    data, _ = shifted_problem(class_count, rows=65)
    network = trained(name, data, steps=4, batch_size=2).export()
    assert outputs(network, data.target).logits.isfinite().all()


@every_method
def test_trains_in_bfloat16(name):
    data, _ = shifted_problem()
    seen = set()

    def encoder():
        # The trainer keeps small encoders in float32.
        layers = nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, WIDTH))
        layers[0].ballast = nn.Parameter(torch.zeros(600_000), requires_grad=False)
        layers[2].register_forward_hook(lambda _layer, _inputs, x: seen.add(x.dtype))
        return layers

    network = trained(name, data, encoder=encoder, steps=4, precision="bfloat16").export()
    assert torch.bfloat16 in seen
    assert outputs(network, data.target).logits.isfinite().all()


@every_method
def test_fine_tunes_and_gives_a_model_that_predicts(name, tmp_path):
    torch.manual_seed(0)
    labels = torch.arange(16) % 2
    source, target = torch.randint(60, (2, 16, 16, 16, 3), dtype=torch.uint8)
    for canvases, brightness in ((source, 180), (target, 150)):
        canvases[labels == 0, :8] += brightness
        canvases[labels == 1, 8:] += brightness
    backbones = find_backbones("small-cnn")
    spec = backbones[0].spec
    data = TrainingSet(source, labels, target, spec.preprocessing, pretrained=False)
    run = trainer(
        name, data, encoder=lambda: trainable_suffix(backbones, "pixels"), width=128, steps=20
    )
    first_filters = next(run.method.network.encoder.parameters())
    untrained = first_filters.detach().clone()
    run.fit()
    # The cosine, which weight decay alone would leave at 1.
    assert torch.cosine_similarity(first_filters.flatten(), untrained.flatten(), 0) < 1 - 1e-5

    network = run.method.export()
    assert type(network) is Network
    card = Card(
        classes=("top", "bottom"),
        backbones=(spec,),
        cut="pixels",
        width=128,
        bottleneck=network.bottleneck_kind,
        method=name,
        run_key="test",
    )
    encoder = Encoder.of(backbones, "pixels")
    save_model(Model(card, network, encoder), tmp_path / "model", tmp_path / "backbones")
    model = load_model(tmp_path / "model")
    images = [Image.fromarray(canvas.numpy()) for canvas in target]
    expected = outputs(network, target, spec.preprocessing).logits.softmax(1)
    np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-5)
    assert [model.predict(image) for image in images[:2]] == [["top"], ["bottom"]]


@every_method
def test_describes_itself(name):
    method, _ = find_method(name)
    assert method.name == name and method.citation
    assert all(field.description for field in method.settings_type.model_fields.values())
    for variant in method.variants.values():
        method.settings_type(**variant)
