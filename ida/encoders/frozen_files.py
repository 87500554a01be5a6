"""A frozen backbone's file, as a project stores it once and each shipped model carries it.

It is named by the publisher's digest but may lack a text tower, so it holds a digest of its own.
"""

import hashlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from ida.console import log
from ida.encoders.backbones import Backbone
from ida.encoders.weights import Weights, explaining_wrong_weights, read_weights
from ida.errors import ModelError
from ida.files import atomic, until_changed

_DIGEST = "sha256"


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
