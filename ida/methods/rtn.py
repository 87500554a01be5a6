"""RTN: match fused features, and let the source classifier be the target's plus a residual.

The loss terms are `class` on z + R(z), where the residual R is not saved; `mmd`, the unbiased
estimate on f ⊗ z under five Gaussian kernels; and the target's `entropy`, ramped.

Notes, and departures from the paper:
- The outer product is not pooled. Its kernel comes exactly from the Gram matrices of f and z.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ida.methods.base import Batch, Losses, Method, MethodSettings
from ida.methods.parts import entropy, five_gaussians, mlp, ramp, squared_mmd
from ida.models.network import Network


class RtnSettings(MethodSettings):
    mmd: NonNegativeFloat = 1.0
    """The weight of the MMD between the domains' fused features."""
    entropy: NonNegativeFloat = 0.1
    """The weight of the target's entropy, as a share of the ramp."""


def fused_mmd(features: Tensor, logits: Tensor) -> Tensor:
    """The MMD on f outer z, never built: <f (x) z, f' (x) z'> = <f, f'> <z, z'>."""
    # In float32, as the distances are differences of these products.
    with torch.autocast(features.device.type, enabled=False):
        features_gram, logits_gram = (rows.float() @ rows.float().T for rows in (features, logits))
        products = features_gram * logits_gram
        lengths = products.diagonal()
        distances = (lengths[:, None] + lengths - 2 * products).clamp_min(0)
        return squared_mmd(five_gaussians(distances))


class Rtn(Method[RtnSettings]):
    name = "rtn"
    citation = (
        'Long et al., "Unsupervised Domain Adaptation with Residual Transfer Networks", '
        "NeurIPS 2016"
    )
    settings_type = RtnSettings

    def __init__(self, settings: RtnSettings, network: Network) -> None:
        super().__init__(settings, network)
        self.residual = mlp(*[network.class_count] * 3)
        for layer in self.residual:
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.01)
                nn.init.zeros_(layer.bias)

    def losses(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.network(batch.inputs)
        source, target = logits.float().chunk(2)
        return {
            "class": batch.class_loss(source + self.residual(source)),
            "mmd": self.settings.mmd * fused_mmd(features, logits),
            "entropy": self.settings.entropy * ramp(progress) * entropy(target).mean(),
        }
