"""A pretrained backbone's BatchNorm: folded where it is frozen, made ready where it trains."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import cast

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

# Only in these does the order of declaration give the order of execution.
_RESNET_BLOCKS = ("Sequential", "BasicBlock", "Bottleneck")
_MOBILE_BLOCKS = ("MobileNetV3", "ConvBnAct", "DepthwiseSeparableConv", "InvertedResidual")


def fold_batch_norm(frozen: nn.Module) -> None:
    """Merge each BatchNorm into the convolution before it."""
    for parent, (name, convolution), (norm_name, norm) in _pairs(frozen, _MOBILE_BLOCKS):
        setattr(parent, name, fuse_conv_bn_eval(convolution, norm))
        setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))


def keep_statistics(pretrained: Iterable[nn.Module]) -> None:
    """Normalise as in pretraining: the statistics of our batches would undo what it learned."""
    for module in pretrained:
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()


@torch.no_grad()
def shorten_filters(trainable: nn.Module) -> None:
    """Scale long filters to length 1, and their BatchNorm's statistics with them.

    In front of BatchNorm, SGD turns a filter at its rate over the filter's squared length. Some
    published weights have filters of length 14, which would then hardly move.
    """
    for _, (_, convolution), (_, norm) in _pairs(trainable):
        length = convolution.weight.flatten(1).norm(dim=1).clamp(min=1)
        convolution.weight.div_(length.view(-1, 1, 1, 1))
        if convolution.bias is not None:
            convolution.bias.div_(length)
        if norm.running_mean is not None and norm.running_var is not None:
            norm.running_mean.div_(length)
            norm.running_var.div_(length**2).sub_(norm.eps * (1 - length**-2))


def _pairs(
    module: nn.Module, more_blocks: tuple[str, ...] = ()
) -> Iterator[tuple[nn.Module, tuple[str, nn.Conv2d], tuple[str, nn.BatchNorm2d]]]:
    for parent in list(module.modules()):
        if (block := type(parent).__name__) not in (*_RESNET_BLOCKS, *more_blocks):
            continue
        # timm's mobile blocks keep the activation inside their BatchNorm, as `act`.
        norm = "BatchNormAct2d" if block in more_blocks else "BatchNorm2d"
        for (name, first), (next_name, second) in pairwise(list(parent.named_children())):
            if type(first) is nn.Conv2d and type(second).__name__ == norm:
                yield parent, (name, first), (next_name, cast(nn.BatchNorm2d, second))
