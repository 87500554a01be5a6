"""Reading a publisher's weights file."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ida.encoders.backbones import Backbone
from ida.errors import ModelError

TEXT_TOWER = "text_model."
"""How the names of a text tower's tensors start."""

Weights = dict[str, Tensor]
Layers = tuple[Sequence[nn.Module], Sequence[nn.Module], Sequence[nn.Module]]


def read_weights(path: Path) -> Weights:
    """All that reads images. A text tower would only make saved models four times as large."""
    if path.suffix != ".safetensors":
        weights = torch.load(path, map_location="cpu", weights_only=True)
        return {name: value for name, value in weights.items() if not name.startswith(TEXT_TOWER)}
    with safe_open(path, "pt") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names if not name.startswith(TEXT_TOWER)}


@contextmanager
def explaining_wrong_weights(backbone: Backbone) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, KeyError, SafetensorError, pickle.UnpicklingError, EOFError) as error:
        reason = " ".join(str(error).split())[:200]
        raise ModelError(
            f"'{backbone.weights}' does not hold the weights of {backbone.spec.name} "
            f"({'it lacks ' * isinstance(error, KeyError)}{reason}). "
            "Give that model's state dict, as .safetensors or .pth."
        ) from error
