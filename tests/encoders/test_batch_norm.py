from copy import deepcopy

import pytest
import timm
import torch
from torch import nn

from ida.encoders.batch_norm import fold_batch_norm, shorten_filters


def block(lengths):
    """One filter for each length, with statistics and a shift as after training."""
    torch.manual_seed(0)
    convolution, norm = nn.Conv2d(3, len(lengths), 3), nn.BatchNorm2d(len(lengths))
    with torch.no_grad():
        scale = torch.tensor(lengths) / filter_lengths(convolution)
        convolution.weight.mul_(scale.view(-1, 1, 1, 1))
        norm.running_mean.normal_()
        norm.running_var.copy_(torch.tensor(lengths) ** 2 / 100)
        norm.bias.normal_()
    return nn.Sequential(convolution, norm)


def filter_lengths(convolution):
    return convolution.weight.detach().flatten(1).norm(dim=1)


@pytest.mark.parametrize("rewrite", [fold_batch_norm, shorten_filters])
def test_a_rewritten_block_computes_the_same(rewrite):
    original, images = block([14.0, 3.0, 0.5, 0.0]).eval(), torch.randn(4, 3, 6, 6)
    rewrite(rewritten := deepcopy(original))
    torch.testing.assert_close(rewritten(images), original(images), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_efficientnet", "test_resnet"])
def test_a_folded_timm_network_computes_the_same_with_fewer_layers(name):
    def norms(network):
        return sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())

    torch.manual_seed(0)
    original, images = timm.create_model(name, num_classes=0), torch.randn(16, 3, 64, 64)
    for layer in original.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.uniform_(0.5, 1.5)
            layer.bias.data.normal_(std=0.3)
    original(images)
    fold_batch_norm(folded := deepcopy(original.eval()))
    torch.testing.assert_close(folded(images), original(images), rtol=1e-3, atol=1e-3)
    assert norms(folded) < (1 if name.startswith("mobile") else norms(original))


def test_only_long_filters_are_shortened():
    shorten_filters(layers := block([14.0, 3.0, 0.5, 0.0]))
    assert filter_lengths(layers[0]).tolist() == pytest.approx([1, 1, 0.5, 0])


def test_a_shortened_filter_turns_faster_by_its_squared_length():
    def turn(layers):
        layers(images).mul(wanted).sum().backward()
        return (layers[0].weight.grad.norm() / layers[0].weight.norm()).item()

    original, images, wanted = block([14.0]), torch.randn(4, 3, 6, 6), torch.randn(4, 1, 4, 4)
    shorten_filters(shortened := deepcopy(original))
    assert turn(shortened) / turn(original) == pytest.approx(14**2, rel=1e-3)
