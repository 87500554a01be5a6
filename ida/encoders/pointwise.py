"""Pointwise convolutions, which are most of a MobileNet or a ResNet-50, on oneDNN's kernels.

On one thread, PyTorch gives them to MKL unless they are strided or dilated. A filter of one pixel
is the same at any dilation, so that is free to choose.
"""

import torch.nn.functional as F
from torch import Tensor, nn


class _Pointwise(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        # For a single image, a dilation would select a slower kernel than either.
        return F.conv2d(maps, self.weight, self.bias, dilation=2 if len(maps) > 1 else 1)


def give_pointwise_to_onednn(frozen: nn.Sequential) -> nn.Sequential:
    """The same module, changed in place."""
    for layer in frozen.modules():
        is_plain = type(layer) is nn.Conv2d and layer.padding == (0, 0) and layer.groups == 1
        if is_plain and layer.kernel_size == layer.stride == (1, 1):
            layer.__class__ = _Pointwise
    return frozen
