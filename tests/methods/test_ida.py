import math
from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.stages import split
from ida.errors import SettingsError
from ida.methods import Batch, TrainingSet, ramp
from ida.methods import ida as module
from ida.methods.ida import (
    Gate,
    Ida,
    IdaSettings,
    certainty,
    draw_partners,
    feature_distances,
    intervene,
    intervention_loss,
    probability_distances,
)
from ida.methods.parts import domain_losses
from ida.models.network import Network

T = torch.tensor


def test_eq_2_takes_each_value_from_one_parent_or_the_other():
    mixed = intervene(T([[4.0, 8.0, 2.0]]), T([[0.0, 4.0, 6.0]]), T([[1.0, 0.25, 0.0]]))
    assert mixed.tolist() == [[4.0, 5.0, 6.0]]


def test_the_gate_is_two_linear_layers_on_the_joined_pair():
    torch.manual_seed(0)
    gate, x, partners = Gate(3, 5), torch.randn(4, 3), T([[1, 0, 3, 2], [2, 3, 0, 0]])
    first = torch.cat([gate.own.weight, gate.partner.weight], dim=1)
    pairs = torch.cat([x.expand(2, 4, 3), x[partners]], dim=2)
    expected = gate.second((pairs @ first.T + gate.own.bias).relu()).sigmoid()
    torch.testing.assert_close(gate(x, partners), expected)


def test_eq_3_pulls_to_the_own_counterfactual_and_pushes_from_other_classes():
    features, labels = T([[0.0, 0.0], [6.0, 8.0]]), T([0, 1])
    mixed = T([[[3.0, 4.0], [6.0, 8.0]], [[0.0, 1.0], [0.0, 8.0]]])
    exists = torch.ones(2, 2, dtype=torch.bool)
    # Row 0 lies 10 and 8 from class 1's counterfactuals: shortfalls 0 and 1, mean 0.5.
    # Row 1 lies 5 and sqrt(85) from class 0's: shortfalls 4 and 0, mean 2.
    expected = T([[5 + 0.5, 0 + 2], [1 + 0.5, 6 + 2]])
    torch.testing.assert_close(feature_distances(features, mixed, labels, exists, 9.0), expected)


def test_eq_3_pushes_from_no_counterfactual_that_is_masked():
    features, labels = T([[0.0], [10.0]]), T([0, 1])
    mixed, exists = T([[[0.0], [7.0]], [[0.0], [1.0]]]), T([[True, True], [False, False]])
    assert feature_distances(features, mixed, labels, exists, 9.0)[0].tolist() == [2.0, 3.0]


def test_eq_3_has_a_finite_gradient_at_distance_zero():
    features = torch.zeros(2, 3, requires_grad=True)
    exists = torch.ones(2, 2, dtype=torch.bool)
    feature_distances(features, torch.zeros(2, 2, 3), T([0, 1]), exists, 9.0).sum().backward()
    assert features.grad.isfinite().all()


def test_eq_4_weights_by_certainty_masks_and_divides_by_the_batch_size():
    distances = T([[1.0, 2.0, 3.0, 4.0], [10.0, 20.0, 30.0, 40.0]])
    exists = T([[True] * 4, [True, False, True, False]])
    loss = intervention_loss(distances, T([1.0, 0.5, 0.1, 1.0]), exists)
    assert loss.item() == pytest.approx((1 + 1 + 0.3 + 4 + 10 + 3) / 2)


def test_certainty_is_one_when_sure_and_one_over_k_when_clueless():
    logits = T([[99.0, 0, 0, 0], [0.0, 0, 0, 0]], requires_grad=True)
    assert certainty(logits).tolist() == pytest.approx([1, 0.25])
    assert not certainty(logits).requires_grad


def test_eq_5_wants_one_for_the_source_and_zero_for_the_target():
    losses = domain_losses(T([[math.log(3)], [math.log(3)]]))
    assert losses.tolist() == pytest.approx([-math.log(0.75), -math.log(0.25)])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("l1p", 0.5), ("l2p", math.sqrt(0.125)), ("kl", 0.5 * math.log(2) + 0.5 * math.log(2 / 3))],
)
def test_consistency_on_probabilities(kind, expected):
    logits, mixed = T([[0.5, 0.5]]).log(), T([[[0.25, 0.75]]]).log()
    assert probability_distances(logits, mixed, kind).item() == pytest.approx(expected)


def test_the_ramp_is_the_papers_gamma():
    assert [ramp(m) for m in (0, 0.1, 1)] == pytest.approx([0, 0.4621, 0.9999], abs=1e-4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=8))
def test_partners_share_the_class_and_come_from_the_right_domain(pairs):
    size, labels = len(pairs), T(pairs).T.flatten()
    (own, other), exists = draw_partners(labels)
    for row, label in enumerate(labels.tolist()):
        mine, theirs = labels.view(2, size).roll(row // size, 0).tolist()
        assert labels[own[row]] == labels[other[row]] == label
        assert exists[0, row] and own[row] // size == row // size
        assert (own[row] == row) == (mine.count(label) == 1)
        assert exists[1, row] == (label in theirs) == (other[row] // size != row // size)


def test_partners_are_drawn_evenly():
    torch.manual_seed(0)
    drawn = torch.stack([draw_partners(torch.zeros(8))[0][0, 0] for _ in range(900)])
    assert drawn.bincount().tolist() == pytest.approx([0, 300, 300, 300], abs=45)


def build(**changes):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(6, 6))
    method = Ida(IdaSettings(**changes), Network(encoder, 6, 2))
    batch = Batch(torch.randn(16, 6), torch.arange(8) % 2, torch.arange(8))
    method.prepare(TrainingSet(batch.inputs[:8], batch.source_labels, batch.inputs[8:]))
    return method.double(), batch._replace(inputs=batch.inputs.double())


def term(method, batch, name):
    torch.manual_seed(1)
    return method.losses(batch, 0.5)[name]


def change_after_descending(method, batch, name, part):
    before = term(method, batch, name)
    gradients = torch.autograd.grad(before, list(part.parameters()))
    length = torch.cat([g.flatten() for g in gradients]).norm()
    with torch.no_grad():
        for parameter, gradient in zip(part.parameters(), gradients, strict=True):
            parameter -= 1e-3 * gradient / length
    return (term(method, batch, name) - before).item()


@pytest.mark.parametrize(
    ("name", "part", "rises"),
    [
        ("intervention", "gate", True),
        ("intervention", "network.bottleneck", False),
        ("intervention", "network.encoder", False),
        ("domain", "discriminator", False),
        ("domain", "network.bottleneck", True),
    ],
)
def test_who_ascends_and_who_descends(name, part, rises):
    method, batch = build(certainty=False)
    change = change_after_descending(method, batch, name, method.get_submodule(part))
    assert change > 0 if rises else change < 0


@pytest.mark.parametrize("name", ["class", "counterfactual_class", "domain"])
def test_the_gate_plays_in_the_intervention_loss_only(name):
    method, batch = build()
    term(method, batch, name).backward()
    assert all(parameter.grad is None for parameter in method.gate.parameters())


def test_eq_5_judges_the_counterfactuals_within_each_domain(monkeypatch):
    method, batch = build(learn_gate=False)
    own = T([2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13])
    partners = torch.stack([own, (own + 8) % 16])
    monkeypatch.setattr(module, "draw_partners", lambda _: (partners, partners >= 0))
    x = method.network.encoder(batch.inputs)
    judged = method.discriminator(method.network.bottleneck((x + x[own]) / 2)).sigmoid()
    expected = -(judged[:8].log().mean() + (1 - judged[8:]).log().mean()) / 2
    assert term(method, batch, "domain").item() == pytest.approx(expected.item())


def test_the_intervention_is_weighted_by_a_tenth_of_gamma():
    whole = term(*build(beta=1.0), "intervention")
    assert term(*build(), "intervention").item() == pytest.approx(0.1 * whole.item())
    method, batch = build()
    assert method.losses(batch, 0.0)["intervention"] == 0


@pytest.mark.parametrize(("layer", "cut"), [("fc7", "fc7"), ("fc7", "conv5"), ("conv5", "conv5")])
def test_only_real_samples_update_the_running_statistics(layer, cut):
    torch.manual_seed(0)
    encoder = split(Backbone(BackboneSpec(name="", family="small-cnn")), cut)[1]
    inputs = torch.randn(16, 128) if cut == "fc7" else torch.randn(16, 16, 8, 8)
    batch = Batch(inputs, torch.arange(8) % 2, torch.arange(8))
    method = Ida(IdaSettings(layer=layer), Network(encoder, 128, 2))
    method.prepare(TrainingSet(inputs[:8], batch.source_labels, inputs[8:]))
    plain = deepcopy(method.network)
    for _ in range(2):
        sum(method.losses(batch, 0.5).values()).backward()
        plain(inputs)
    torch.testing.assert_close(method.network.state_dict(), plain.state_dict())


@pytest.mark.parametrize("layer", ["conv5", "fc6"])
def test_a_layer_that_the_backbone_lacks_is_refused(layer):
    def network(name):
        spec = BackboneSpec(name=name, family="timm", architecture={"model_name": name})
        return Network(split(Backbone(spec), "pixels")[1], 8, 2)

    whole = network("test_efficientnet")
    with pytest.raises(SettingsError, match=f"cannot intervene at {layer}.*Intervene at fc7"):
        Ida(IdaSettings(layer=layer), whole)
    Ida(IdaSettings(layer="fc7"), whole)
    Ida(IdaSettings(layer=layer), network("test_resnet"))
