import numpy as np
import pytest
import torch

from ida.encoders.encoder import Encoder
from ida.models.card import Card, Policy
from ida.models.model import Model
from ida.models.network import Network
from ida.models.summarising import summarise


def model_on(x, labels, classes, encoder=None):
    """Names the nearest class mean, less surely between two."""
    encoder = encoder or Encoder()
    means = torch.stack([x[labels == number].mean(0) for number in range(len(classes))])
    weight = means - means.mean(0)
    weight *= 2 / weight.square().sum(1).mean()
    network = Network.linear(weight, -(weight * (means + means.mean(0)) / 2).sum(1))
    p = network(x)[1].softmax(1).detach()
    summary, threshold = summarise(x, labels, x, p, groups=encoder.groups or None)
    card = Card(
        classes=classes,
        backbones=[backbone.spec for backbone in encoder.backbones],
        cut="fc7",
        width=x.shape[1],
        bottleneck="none",
        method="auto",
        run_key="key",
        precisions=encoder.precisions,
        encoder=encoder.spec,
        policy=Policy(unknown_threshold=threshold),
    )
    return Model(card, network, encoder, summary)


def certified(model, threshold):
    proof = {"model": model.digest, "threshold": threshold, "max_error": 5}
    return model.with_policy(defer_below=threshold, certificate=proof)


@pytest.fixture
def open_set(tmp_path, write_features):
    """A model that says `unknown`, and three rows: clear, of no class, and between two classes."""
    x = torch.tensor(np.load(write_features(tmp_path / "x.npz", 0, [30] * 5))["features"]).float()
    model = model_on(x[:120], torch.arange(120) // 30, tuple("abcd")).with_policy(unknown=True)
    a, b, middle = x[:30].mean(0), x[30:60].mean(0), x[:120].mean(0)
    stranger = x[120:].mean(0) - middle
    rows = torch.stack([a, a + 6 * stranger - 6 * _part(stranger, model), 0.51 * a + 0.49 * b])
    return model, rows.numpy()


def _part(vector, model):
    """That the head responds to."""
    weight = model.network.classifier.weight.detach()
    return vector @ torch.linalg.pinv(weight) @ weight
