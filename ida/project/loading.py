"""Opening a saved model."""

import os
from pathlib import Path

from ida.encoders.devices import find_device
from ida.models.model import Model
from ida.models.saved import load_model
from ida.workspace import Workspace


def load(model: str | Path, device: str = "cpu") -> Model:
    """Open a model folder, the folder that `adapt` wrote, or `models:/NAME@ALIAS`."""
    # A Path drops nothing of such an address, so the command line may hand one over as a Path.
    if str(model).startswith("models:/"):
        from ida.tracking.registry import model_folder

        folder = model_folder(str(model), Workspace())
    else:
        folder = Path(model).expanduser()
        if (folder / "model" / "model.json").is_file():
            folder /= "model"
    # A run's own folder is not bundled: its backbone is in its project's store, or in this one's.
    stores = [Workspace(root).backbones for root in (*folder.resolve().parents[3:4], Path.cwd())]
    return load_model(folder, find_device(device), stores)


def loaded(model: Model | str | Path, device: str) -> Model:
    return model if isinstance(model, Model) else load(model, device)


def is_model(place: str | Path) -> bool:
    folder = Path(place).expanduser()
    saved = (own / "network.safetensors" for own in (folder, folder / "model"))
    return str(place).startswith("models:/") or any(map(os.path.isfile, saved))
