"""Which modules each term trains, and in which direction."""

import math

import pytest
import torch
from torch import nn

from ida.methods.base import Batch, TrainingSet
from ida.methods.parts import ramp
from ida.methods.registry import find_method
from ida.models.network import Network
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer

FEATURES = "encoder bottleneck"
NETWORK = "encoder bottleneck classifier"
GRAPH = f"{FEATURES} analyser convolution"
OPPOSED = {"class": NETWORK, "domain": f"{FEATURES} discriminator"}
ROUTES = {
    "dann": OPPOSED,
    "rtn": {"class": f"{NETWORK} residual", "mmd": NETWORK, "entropy": NETWORK},
    "jan": {"class": NETWORK, "joint_mmd": NETWORK},
    "cdan": {"class": NETWORK, "domain": f"{FEATURES} joint discriminator"},
    "cdan/entropy": {"class": NETWORK, "domain": f"{FEATURES} joint discriminator"},
    "mstn": {**OPPOSED, "semantic": FEATURES},
    "gcan": {
        "class": f"{GRAPH} classifier graph_classifier",
        "domain": f"{GRAPH} discriminator",
        "semantic": GRAPH,
        "triplet": "encoder analyser",
    },
    "bumda": {**OPPOSED, "uncertainty": FEATURES},
    "cada": {
        "class": NETWORK,
        "class_aleatoric": f"{NETWORK} class_variance",
        "domain": f"{FEATURES} discriminator domain_head",
        "domain_aleatoric": f"{FEATURES} discriminator domain_head domain_variance",
    },
    "alda": {
        "class": NETWORK,
        "adversarial": f"{FEATURES} discriminator",
        "discriminator_class": "discriminator",
        "self_training": NETWORK,
    },
    "dada": {
        **OPPOSED,
        "specific_class": "encoder branches specific_classifier",
        "identifier": "class_identifier",
        "confusion": "encoder branches",
        "information": f"{FEATURES} branches critics",
        "reconstruction": f"{FEATURES} branches reconstructor",
        "ring": "encoder",
    },
    "mcc": {"class": NETWORK, "confusion": NETWORK},
    "mdd": {"class": NETWORK, "disparity": f"{FEATURES} rival"},
}
# An untrained network is sure of nothing.
KEEP_ALL_ROWS = {"bumda": {"threshold": 1}, "alda": {"threshold": 0}}

INPUTS = torch.randn(16, 5, generator=torch.Generator().manual_seed(0))
BATCH = Batch(INPUTS, torch.arange(8) % 3, torch.arange(8))


def build(label, **settings):
    method, variant = find_method(label)
    torch.manual_seed(0)
    values = {**variant, **KEEP_ALL_ROWS.get(label, {}), **settings}
    return method(method.settings_type(**values), Network(nn.Sequential(nn.Linear(5, 6)), 6, 3))


def owners(names):
    return {name.removeprefix("network.").partition(".")[0] for name in names}


def trained_by(method, loss):
    names, parameters = zip(*method.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
    return owners(n for n, g in zip(names, gradients, strict=True) if g is not None and g.any())


def changed_by_step(method, progress):
    data = TrainingSet(INPUTS[:8], BATCH.source_labels, INPUTS[8:])
    method.before_step(data, progress)
    before = {name: value.clone() for name, value in method.state_dict().items()}
    Trainer(method, data, TrainingSettings(), 0).step(BATCH, progress)
    return owners(n for n, value in method.state_dict().items() if not value.equal(before[n]))


@pytest.mark.parametrize("label", ROUTES)
def test_each_term_trains_its_own_modules(label):
    method = build(label)
    routes = {name: trained_by(method, loss) for name, loss in method.losses(BATCH, 0.5).items()}
    assert routes == {name: set(modules.split()) for name, modules in ROUTES[label].items()}


@pytest.mark.parametrize(
    ("label", "term"),
    [
        *((label, "domain") for label in ("dann", "cdan", "mstn", "gcan", "bumda", "cada", "dada")),
        ("alda", "adversarial"),
        ("mdd", "disparity"),
    ],
)
def test_the_features_ascend_the_adversarys_loss_at_the_ramps_strength(label, term, monkeypatch):
    def gradient(progress):
        method = build(label, reversal=0.5)
        method.losses(BATCH, progress)[term].backward()
        return method.network.bottleneck[0].weight.grad

    at_start, opposed = gradient(0), gradient(0.2)
    module = "mstn" if label == "gcan" else label
    monkeypatch.setattr(f"ida.methods.{module}.reverse_gradient", lambda values, _: values)
    assert opposed.any() and not at_start.any()
    torch.testing.assert_close(opposed, -0.5 * ramp(0.2) * gradient(0.2))


def test_dann_by_hand():
    method = build("dann")
    with torch.no_grad():
        for layer in (method.network.classifier, method.discriminator[-1]):
            layer.weight.zero_()
            layer.bias.zero_()
        method.discriminator[-1].bias += math.log(3)
    losses = {name: loss.item() for name, loss in method.losses(BATCH, 0.5).items()}
    domain = (math.log(4 / 3) + math.log(4)) / 2
    assert losses == pytest.approx({"class": math.log(3), "domain": domain})


def test_rtn_without_a_residual_has_the_plain_class_loss():
    method = build("rtn")
    nn.init.zeros_(method.residual[-1].weight)
    assert method.losses(BATCH, 0)["class"] == build("dann").losses(BATCH, 0)["class"]


def test_no_kept_row_gives_zero():
    assert build("bumda", threshold=1e-9).losses(BATCH, 1)["domain"] == 0
    assert build("alda", threshold=0.9999).losses(BATCH, 1)["self_training"] == 0


def test_adda_trains_the_source_and_then_only_the_target_encoder():
    method = build("adda", source_share=0.5)
    assert changed_by_step(method, 0.4) == set(NETWORK.split())
    assert changed_by_step(method, 0.5) == {*FEATURES.split(), "discriminator"}
    assert [method.schedule(m) for m in (0.25, 0.5, 0.75)] == [0.5, 0, 0.5]


def test_adda_copies_the_source_model_once():
    method = build("adda", source_share=0.5)
    changed_by_step(method, 0.4)
    trained = method.network.eval()(INPUTS)[0]
    for progress in (0.5, 0.6):
        changed_by_step(method, progress)
    assert method.source_network(INPUTS)[0].equal(trained)
    assert not method.network.eval()(INPUTS)[0].equal(trained)


def test_dm_ada_gives_each_player_its_own_phase():
    method = build("dm-ada")
    players = ["discriminator", "decoder", NETWORK]
    for phase, player in zip(method.phases(0), players, strict=True):
        trains = {p for module in phase.trains for p in module.parameters()}
        assert owners(n for n, p in method.named_parameters() if p in trains) == set(player.split())
        assert trained_by(method, sum(phase.losses(BATCH, 0).values())) >= set(player.split())
    assert changed_by_step(method, 0) == set(" ".join(players).split())


def test_gcan_exports_the_graph_of_one_node():
    method = build("gcan").eval()
    features, logits = method.network(INPUTS)
    expected = logits + method.graph_classifier(method.convolution(features))
    method.export()  # folding must not touch the method's own classifier
    torch.testing.assert_close(method.export()(INPUTS)[1], expected)


def test_without_batch_norm_or_reversal_dann_has_the_gradient_of_source_only():
    def gradient(name, **settings):
        torch.manual_seed(0)
        network = Network(nn.Sequential(nn.Linear(6, 6)), 6, 2, "linear")
        batch = Batch(torch.randn(16, 6).double(), torch.arange(8) % 2, torch.arange(8))
        method, _ = find_method(name)
        losses = method(method.settings_type(**settings), network).double().losses(batch, 0.5)
        gradients = torch.autograd.grad(sum(losses.values()), list(network.parameters()))
        return torch.cat([part.flatten() for part in gradients])

    torch.testing.assert_close(gradient("dann", reversal=0), gradient("source"), atol=1e-12, rtol=0)
    assert (gradient("dann") - gradient("source")).abs().max() > 1e-4
