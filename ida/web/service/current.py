"""The model that a name stands for now. A new one is made ready while the old one answers."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ida.console import log
from ida.encoders.devices import find_device
from ida.errors import ModelError
from ida.models.model import Model
from ida.models.saved import load_model
from ida.tracking.registry import address_of_version, find_version, model_folder
from ida.tracking.uploads import warm_up
from ida.workspace import Workspace

SECONDS_BETWEEN_LOOKS = 1.0


class Loaded(NamedTuple):
    model: Model
    version: str
    """The registry's address, or for a folder the start of the model's digest."""


class Current:
    def __init__(self, name: str, workspace: Workspace, device: str = "auto") -> None:
        self._name = name
        self._workspace = workspace
        self._device = find_device(device)
        self._state = self._look()
        self.loaded = self._load(self._state[0], None)

    def follow(self, stop: threading.Event) -> None:
        """Until `stop`. Whatever goes wrong, the model that answers goes on answering."""
        complaint = ""
        while not stop.wait(SECONDS_BETWEEN_LOOKS):
            try:
                if (state := self._look()) != self._state:
                    loaded = self._load(state[0], self.loaded.model)
                    # A folder that was replaced meanwhile may have given parts of two models.
                    if state == self._look():
                        self.loaded, self._state = loaded, state
                        log.info("Now answering with %s.", loaded.version)
                complaint = ""
            except Exception as error:
                if complaint != (complaint := str(error)):
                    log.warning("Still answering with %s: %s", self.loaded.version, error)

    def _look(self) -> tuple[str, object]:
        """Where the model lies, and what changes whenever it does."""
        if self._name.startswith("models:/"):
            return address_of_version(find_version(self._name, self._workspace)), None
        folder = self._workspace.root / Path(self._name).expanduser()
        for candidate in (folder / "model", folder):
            with suppress(FileNotFoundError, NotADirectoryError):
                stat = (candidate / "model.json").stat()
                return str(candidate), (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        raise ModelError(
            f"'{self._name}' holds no model. Name the folder that `ida adapt` wrote, or "
            "models:/NAME@champion."
        )

    def _load(self, place: str, before: Model | None) -> Loaded:
        registered = place.startswith("models:/")
        folder = model_folder(place, self._workspace) if registered else Path(place)
        model = load_model(folder, self._device, [self._workspace.backbones])
        if not model.card.backbones:
            raise ModelError(
                f"'{self._name}' was trained on feature files, so it reads no images. Serve it "
                "with `mlflow models serve`, which takes vectors."
            )
        model = model.with_encoders_of(before) if before else model
        for part in model.parts:
            if not (before and any(part.encoder is earlier.encoder for earlier in before.parts)):
                warm_up(part)
        return Loaded(model, place if registered else model.digest[:12])
