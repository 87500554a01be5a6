"""Reading a vision transformer at earlier blocks, which keep detail that its output drops.

See Evci et al., "Head2Toe", 2022.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ida.encoders.backbones import BackboneSpec
from ida.encoders.names import FROZEN, Cut

EPSILON = 1e-6
_SHARES = (1 / 2, 3 / 4)
"""Of the way through the blocks."""


class Readout(NamedTuple):
    """What follows a backbone's output in a row."""

    blocks: tuple[int, ...] = ()
    """Counted from 1. The patches are read after each."""
    queries: Tensor | None = None
    """(blocks, heads, width): where to look in each block. Without them, everywhere alike."""
    unpooled: bool = False
    """Give the patches themselves, (blocks, patches, width), in place of the row."""


OUTPUT_ALONE = Readout()


def usual_readout(spec: BackboneSpec, cut: Cut) -> Readout:
    if cut != FROZEN or not spec.has_blocks:
        return OUTPUT_ALONE
    blocks = {int(share * spec.tower()["num_hidden_layers"]) for share in _SHARES}
    return Readout(tuple(sorted(blocks - {0})))


def attended(patches: Tensor, queries: Tensor) -> Tensor:
    """Attention pooling, from (images, blocks, patches, width) to a row for each image. Each head
    weighs the patches by its query and pools its own slice of the channels."""
    shares = (queries @ patches.mT).softmax(-1)
    pooled = (shares @ patches).unflatten(-1, (queries.shape[1], -1))
    return (pooled * torch.eye(queries.shape[1], device=pooled.device)[..., None]).sum(2).flatten(1)


class Tapped(nn.Module):
    """Canvases to rows: a frozen prefix's output, and then the pooled patches of each block."""

    queries: Tensor | None

    def __init__(self, prefix: nn.Sequential, spec: BackboneSpec, readout: Readout) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer for stage in prefix for layer in stage.children())
        self.crop = spec.preprocessing.centre
        self.first_patch = 0 if spec.is_siglip else 1
        self.blocks = readout.blocks
        self.unpooled = readout.unpooled
        self.register_buffer("queries", readout.queries)

    def forward(self, canvases: Tensor) -> Tensor:
        x = self.crop(canvases)
        kept = []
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
