"""Opening a saved model."""

from pathlib import Path

from ida.models.saved import Model, load_model
from ida.training.devices import find_device
from ida.workspace import Workspace


def load(model: str | Path, device: str = "cpu") -> Model:
    """Open a model folder, the folder that `adapt` wrote, or `models:/NAME@ALIAS`."""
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
