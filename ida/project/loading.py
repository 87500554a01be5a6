"""Opening a saved model, with what its project knows of it since it was saved."""

from dataclasses import replace
from pathlib import Path

from ida import storage
from ida.console import log
from ida.data.seen import Seen
from ida.data.wording import command_line
from ida.encoders.devices import find_device
from ida.models.model import Model
from ida.models.saved import load_model
from ida.project.destination import reading
from ida.project.history import History
from ida.project.log import Log
from ida.project.stamp import Stamp, answers_digest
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
    model = storage.local_folder(model)
    home = home_of(model)
    with reading(home):
        found, stamp = read_saved(model, workspace, device), Stamp.read(home)
    if stamp.run_key != found.card.run_key:
        return found
    history, adapt = History(Log(home).events()), command_line("adapt", home)
    if stamp.answers != answers_digest(history):
        log.warning("This model lacks its project's latest answers or classes. Run: %s", adapt)
    if not _is_still_proven(found, history):
        log.warning(
            "Answers that proved this model have changed, so its certificate does not hold. It "
            "still defers where it is unsure. To judge it again, run: %s",
            adapt,
        )
        found = found.with_policy(certificate=None)
    return with_questions(found, history)


def read_saved(model: str | Path, workspace: Workspace, device: str) -> Model:
    folder = Path(model).expanduser()
    if (folder / "model" / "model.json").is_file():
        folder /= "model"
    # A run's own folder is not bundled: its backbone is in its workspace, or in this one.
    stores = [Workspace(root).backbones for root in folder.resolve().parents[3:4]]
    found = load_model(folder, find_device(device), [*stores, workspace.backbones])
    beside = home_of(model) / SEEN
    if folder.resolve().name == "model" and beside.is_file():
        return replace(found, seen=Seen.load(beside))
    return found


def _is_still_proven(model: Model, history: History) -> bool:
    if not (certificate := model.policy.certificate):
        return True
    own = [
        a
        for a in history.attempts
        if a.certificate and certificate.items() <= a.certificate.items()
    ]
    return not own or any(map(history.still_stands, own))


def with_questions(model: Model, history: History) -> Model:
    """An image that was chosen for teaching is no random draw, also before it has trained."""
    if not (seen := model.seen):
        return model
    trained, chosen = (seen.digests[mask].astype(str) for mask in (seen.trained, seen.chosen))
    return replace(model, seen=seen.marked(trained, [*chosen, *history.chosen]))


def home_of(model: str | Path) -> Path:
    """The folder that holds the folder `model`."""
    folder = Path(model).expanduser()
    return folder.resolve().parent if (folder / "model.json").is_file() else folder


def is_model(place: str | Path) -> bool:
    folder = Path(place).expanduser()
    saved = (own / "network.safetensors" for own in (folder, folder / "model"))
    return str(place).startswith("models:/") or any(map(storage.is_file, saved))
