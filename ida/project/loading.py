"""Opening a saved model, with what lies beside it of the images that it has seen."""

import os
from dataclasses import replace
from pathlib import Path

from ida.data.seen import Seen
from ida.encoders.devices import find_device
from ida.models.model import Model
from ida.models.saved import load_model
from ida.project.answers import Answers
from ida.project.destination import reading
from ida.workspace import Workspace

SEEN = "seen.npz"


def load(model: Model | str | Path, device: str = "cpu") -> Model:
    """Open a model folder, the folder that `adapt` wrote, or `models:/NAME@ALIAS`."""
    return model if isinstance(model, Model) else open_model(model, Workspace(), device)


def open_model(model: str | Path, workspace: Workspace, device: str = "cpu") -> Model:
    # A Path drops nothing of such an address, so the command line may hand one over as a Path.
    if str(model).startswith("models:/"):
        from ida.tracking.registry import load_version

        return load_version(str(model), workspace, device)
    home = home_of(model)
    with reading(home):
        folder = Path(model).expanduser()
        if (folder / "model" / "model.json").is_file():
            folder /= "model"
        # A run's own folder is not bundled: its backbone is in its workspace, or in this one.
        stores = [Workspace(root).backbones for root in folder.resolve().parents[3:4]]
        found = load_model(folder, find_device(device), [*stores, workspace.backbones])
        if folder.resolve().name != "model" or not (home / SEEN).is_file():
            return found
        return with_questions(replace(found, seen=Seen.load(home / SEEN)), Answers(home))


def with_questions(model: Model, answers: Answers) -> Model:
    """An image that was chosen for teaching is no random draw, also before it has trained."""
    if not (seen := model.seen):
        return model
    taught = (digest for digest, role in answers.roles().items() if role == "train")
    trained, chosen = (seen.digests[mask].astype(str) for mask in (seen.trained, seen.chosen))
    return replace(model, seen=seen.marked(trained, [*chosen, *taught]))


def home_of(model: str | Path) -> Path:
    """The folder that holds the folder `model`."""
    folder = Path(model).expanduser()
    return folder.resolve().parent if (folder / "model.json").is_file() else folder


def is_model(place: str | Path) -> bool:
    folder = Path(place).expanduser()
    saved = (own / "network.safetensors" for own in (folder, folder / "model"))
    return str(place).startswith("models:/") or any(map(os.path.isfile, saved))
