"""Weights files: the publisher's, and the copy that a project stores and a shipped model carries.

The copy has the original's digest for a name but may lack a text tower, so it holds its own digest.
"""

import hashlib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ida.console import log
from ida.encoders.backbones import Backbone
from ida.errors import ModelError
from ida.files import atomic, until_changed

TEXT_TOWER = "text_model."
"""How the names of a text tower's tensors start."""
_DIGEST = "sha256"

Weights = dict[str, Tensor]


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
        if isinstance(error, KeyError):
            reason = f"it lacks {reason}"
        raise ModelError(
            f"'{backbone.weights}' does not hold the weights of {backbone.spec.name} ({reason}). "
            "Give that model's state dict, as .safetensors or .pth."
        ) from error


def save_tensors(tensors: Weights, path: Path, metadata: dict[str, str] | None = None) -> None:
    save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, path, metadata)
    path.chmod(0o644)  # safetensors writes for the owner alone, and models get shared


def store_frozen(backbone: Backbone, path: Path, verify: bool = False) -> None:
    """Write the file unless it is there whole: by its length, and with `verify` by its digest."""
    if not backbone.weights or (path.exists() and (is_intact if verify else opens)(path)):
        return
    if backbone.weights.name == path.name:
        require_intact(backbone.weights)
    if path.exists():
        log.warning("The backbone '%s' is damaged, and is written again.", path)
    with explaining_wrong_weights(backbone):
        weights = read_weights(backbone.weights)
    with atomic(path) as draft:
        save_tensors(weights, draft, {_DIGEST: weights_digest(weights)})


def require_intact(path: Path) -> None:
    if not is_intact(path):
        raise ModelError(
            f"'{path}' is cut off or damaged. Copy the model again, or run the `ida adapt` that "
            "made it once more."
        )


def opens(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except (SafetensorError, FileNotFoundError):
        return False


def _is_intact(path: Path | str) -> bool:
    """A file that holds no digest is judged by its length."""
    if not opens(Path(path)):
        return False
    with safe_open(path, "pt") as file:
        expected = (file.metadata() or {}).get(_DIGEST)
    return expected is None or expected == weights_digest(read_weights(Path(path)))


is_intact = until_changed(_is_intact, files=16)


def weights_digest(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
