"""Opening a saved model, with what its project knows of it since it was saved."""

from dataclasses import replace
from pathlib import Path

from ida import storage
from ida.console import log
from ida.data.training_index import TrainingIndex
from ida.data.wording import command_line
from ida.encoders.devices import find_device
from ida.models.model import Model
from ida.models.saved import load_model
from ida.project.history import History
from ida.project.log import Log
from ida.project.output_folder import reading
from ida.project.stamp import Stamp, answers_digest
from ida.workspace import Workspace

TRAINING_INDEX = "seen.npz"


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
        opened = read_saved(model, workspace, device)
        stamp = Stamp.read(home)
    if stamp.run_key != opened.card.run_key:
        return opened
    history = History(Log(home).events())
    adapt = command_line("adapt", home)
    if stamp.answers != answers_digest(history):
        log.warning("This model lacks its project's latest answers or classes. Run: %s", adapt)
    if not _is_still_proven(opened, history):
        log.warning(
            "Answers that proved this model have changed, so its certificate does not hold. It "
            "still defers where it is unsure. To judge it again, run: %s",
            adapt,
        )
        opened = opened.with_policy(certificate=None)
    return with_questions(opened, history)


def read_saved(model: str | Path, workspace: Workspace, device: str) -> Model:
    folder = Path(model).expanduser()
    if (folder / "model" / "model.json").is_file():
        folder /= "model"
    # A run's own folder is not bundled: its backbone is in its workspace, or in this one.
    stores = [Workspace(root).backbones for root in folder.resolve().parents[3:4]]
    saved = load_model(folder, find_device(device), [*stores, workspace.backbones])
    beside = home_of(model) / TRAINING_INDEX
    if folder.resolve().name == "model" and beside.is_file():
        return replace(saved, training_index=TrainingIndex.load(beside))
    return saved


def _is_still_proven(model: Model, history: History) -> bool:
    if not (certificate := model.policy.certificate):
        return True
    its_attempts = [
        a
        for a in history.attempts
        if a.certificate and certificate.items() <= a.certificate.items()
    ]
    return not its_attempts or any(map(history.still_stands, its_attempts))


def with_questions(model: Model, history: History) -> Model:
    """An image that was chosen for teaching is no random draw, also before it has trained."""
    if not (training_index := model.training_index):
        return model
    trained, chosen = (
        training_index.digests[mask].astype(str)
        for mask in (training_index.trained, training_index.chosen)
    )
    return replace(model, training_index=training_index.marked(trained, [*chosen, *history.chosen]))


def home_of(model: str | Path) -> Path:
    """The folder that holds the folder `model`."""
    folder = Path(model).expanduser()
    return folder.resolve().parent if (folder / "model.json").is_file() else folder


def is_model(place: str | Path) -> bool:
    folder = Path(place).expanduser()
    saved = (home / "network.safetensors" for home in (folder, folder / "model"))
    return str(place).startswith("models:/") or any(map(storage.is_file, saved))
