"""A frozen transformer's linear layers in bfloat16, on oneDNN's kernels.

PyTorch lays each weight out anew for every product, and its GELU costs as much again as the
product before it. Here the weights are laid out once, and the GELU is a part of the product.
"""

import torch
from torch import Tensor, nn

_GELUS = {"GELUTanh": "tanh", "GELUActivation": "none"}
"""The activations of `transformers` that oneDNN has, with its name for each one's formula."""


class _Packed(nn.Module):
    def __init__(self, layer: nn.Linear, gelu: str | None = None) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach())
        self._bias = None if layer.bias is None else layer.bias.detach()
        self._after: tuple[str, list[float], str] = (
            ("none", [], "") if gelu is None else ("gelu", [], gelu)
        )

    def forward(self, x: Tensor) -> Tensor:
        product = torch.ops.mkldnn._linear_pointwise
        return product(x.bfloat16(), self._weight, self._bias, *self._after)


def pack_linear_layers(frozen: nn.Module) -> None:
    """In place. Their weights must be in bfloat16."""
    for parent in list(frozen.modules()):
        activation = type(getattr(parent, "activation_fn", None)).__name__
        for name, layer in list(parent.named_children()):
            if type(layer) is not nn.Linear:
                continue
            if name == "fc1" and activation in _GELUS:
                parent.fc1 = _Packed(layer, _GELUS[activation])
                parent.activation_fn = nn.Identity()
            else:
                setattr(parent, name, _Packed(layer))
