"""Running a network over a whole domain, in evaluation mode and in batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ida.encoders.preprocessing import Preprocessing
from ida.models.network import Network

_FEWEST_AT_ONCE = 16
_MOST_AT_ONCE = 512
"""The activations of more would not stay in the processor's cache."""
_MOST_VALUES = 2**22


class Outputs(NamedTuple):
    features: Tensor
    logits: Tensor


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, was_training in modes:
            part.training = was_training


def _batches(network: Network, inputs: Tensor, pixels: Preprocessing | None) -> Iterator[Tensor]:
    device = network.classifier.weight.device
    size = max(_FEWEST_AT_ONCE, min(_MOST_AT_ONCE, _MOST_VALUES // inputs.shape[1:].numel()))
    for batch in inputs.split(size):
        yield pixels.centre(batch.to(device)) if pixels else batch.to(device)


def outputs_from_encodings(network: Network, x: Tensor) -> Outputs:
    """F and the logits, on the CPU. With no bottleneck, F is `x` itself and not a copy."""
    with evaluating(network):
        if not len(network.bottleneck):
            return Outputs(x, network.classifier(x.to(network.classifier.weight.device)).cpu())
        features = torch.cat([network.bottleneck(batch) for batch in _batches(network, x, None)])
        return Outputs(features.cpu(), network.classifier(features).cpu())


def encodings(network: Network, inputs: Tensor, pixels: Preprocessing | None = None) -> Tensor:
    """x = E(input). Give `pixels` for canvases. Fully cached features come back uncopied."""
    if not len(network.encoder):
        return inputs
    with evaluating(network):
        return torch.cat([network.encoder(batch) for batch in _batches(network, inputs, pixels)])
