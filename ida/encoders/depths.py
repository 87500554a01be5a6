"""Reading a vision transformer at earlier blocks, which keep detail that its output drops.

See Evci et al., "Head2Toe", 2022.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ida.encoders.backbones import BackboneSpec

EPSILON = 1e-6
_SHARES = (1 / 2, 3 / 4)
"""Of the way through the blocks."""

_SIGLIP = ("siglip", "siglip_vision_model")
_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
    "vision_use_head": True,
    "max_position_embeddings": 64,
}


def tower_config(spec: BackboneSpec, tower: str = "vision") -> dict[str, Any]:
    """With SigLIP's defaults, which a published file leaves out. Needs no transformers."""
    return _DEFAULTS | spec.architecture.get(f"{tower}_config", spec.architecture)


def is_siglip(spec: BackboneSpec) -> bool:
    return spec.architecture.get("model_type") in _SIGLIP and tower_config(spec)["vision_use_head"]


def has_blocks(spec: BackboneSpec) -> bool:
    return is_siglip(spec) or spec.architecture.get("model_type") in ("vit", "dinov2")


def usual_depths(spec: BackboneSpec) -> tuple[int, ...]:
    """The blocks, counted from 1, after which the patches are read."""
    count = tower_config(spec)["num_hidden_layers"] if has_blocks(spec) else 0
    return tuple(sorted({int(share * count) for share in _SHARES} - {0}))


def normalised(patches: Tensor) -> Tensor:
    """A few patches are far longer than the rest, and would be all of their mean."""
    return F.layer_norm(patches.float(), patches.shape[-1:], eps=EPSILON)


class Tapped(nn.Module):
    """Canvases to rows: a frozen prefix's output, and then the mean patch at each depth."""

    def __init__(self, prefix: nn.Sequential, spec: BackboneSpec, depths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer for stage in prefix for layer in stage.children())
        self.crop, self.depths = spec.preprocessing.centre, depths
        self.first_patch = 0 if is_siglip(spec) else 1

    def forward(self, canvases: Tensor) -> Tensor:
        x, means = self.crop(canvases), []
        # The normalisation and the patch embedding come before block 1.
        for block, layer in enumerate(self.layers, start=-1):
            x = layer(x)
            if block in self.depths:
                means.append(normalised(x[:, self.first_patch :]).mean(1))
        return torch.cat([x.float(), *means], dim=1) if means else x.float()
