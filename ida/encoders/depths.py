"""Reading a vision transformer at earlier blocks, which keep detail that its output drops.

See Evci et al., "Head2Toe", 2022.
"""

from typing import Any, NamedTuple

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


class Reading(NamedTuple):
    """What follows a backbone's output in a row."""

    blocks: tuple[int, ...] = ()
    queries: Tensor | None = None
    """(blocks, heads, width): where to look in each block. Without them, everywhere alike."""
    unpooled: bool = False
    """Give the patches themselves, (blocks, patches, width), in place of the row."""


def attended(patches: Tensor, queries: Tensor) -> Tensor:
    """Attention pooling, from (images, blocks, patches, width) to a row for each image. Each head
    weighs the patches by its query and pools its own slice of the channels."""
    shares = (queries @ patches.mT).softmax(-1)
    pooled = (shares @ patches).unflatten(-1, (queries.shape[1], -1))
    return (pooled * torch.eye(queries.shape[1], device=pooled.device)[..., None]).sum(2).flatten(1)


class Tapped(nn.Module):
    """Canvases to rows: a frozen prefix's output, and then the pooled patches of each block."""

    queries: Tensor | None

    def __init__(self, prefix: nn.Sequential, spec: BackboneSpec, reading: Reading) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer for stage in prefix for layer in stage.children())
        self.crop, self.first_patch = spec.preprocessing.centre, 0 if is_siglip(spec) else 1
        self.blocks, self.unpooled = reading.blocks, reading.unpooled
        self.register_buffer("queries", reading.queries)

    def forward(self, canvases: Tensor) -> Tensor:
        x, kept = self.crop(canvases), []
        # The normalisation and the patch embedding come before block 1.
        for block, layer in enumerate(self.layers, start=-1):
            x = layer(x)
            if block in self.blocks:
                kept.append(x[:, self.first_patch :].float())
        if not kept:
            return x.float()
        # A few patches are far longer than the rest, and would be all of their mean.
        patches = F.layer_norm(torch.stack(kept, 1), x.shape[-1:], eps=EPSILON)
        if self.unpooled:
            return patches
        pooled = patches.mean(2) if self.queries is None else attended(patches, self.queries)
        return torch.cat([x.float(), pooled.flatten(1).float()], dim=1)
