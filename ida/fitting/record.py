"""What a stored run leaves in its folder. `record.json` is written last and marks it done."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, FileLock
from pydantic import BaseModel, ConfigDict

from ida.encoders.weights import opens
from ida.errors import ModelError
from ida.files import digest_of, remembered_json, write_json
from ida.fitting.run import Run
from ida.models.model import Model
from ida.models.saved import load_model, read_card, save_model, store_backbones
from ida.training.history import History

RUN_FORMAT = 2


class Record(BaseModel):
    """Nothing here depends on a target label. Format 1 also held the run's scores."""

    model_config = ConfigDict(extra="allow")

    format: int = RUN_FORMAT
    key: str
    method: str
    seed: int
    settings: dict[str, Any]
    seconds: float
    """Processor time of the fit on a CPU; elapsed time on a GPU."""
    history: History
    chosen: str | None = None
    """The candidate that was kept, where there were several."""
    reason: str | None = None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.workspace.runs / run.key[:24])

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    def lock(self) -> BaseFileLock:
        """Whoever comes second waits, and then finds the run finished."""
        return FileLock(self.path / ".lock")

    def record(self) -> Record | None:
        """None unless the run is finished and its model's files are whole."""
        try:
            json.loads((self.model / "model.json").read_bytes())
            stored = json.loads((self.path / "record.json").read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return None
        if stored["format"] > RUN_FORMAT:
            raise ModelError(f"A newer release wrote the run '{self.path}'. Upgrade ida.")
        needed = {self.model / "network.safetensors", *self.model.glob("*.safetensors")}
        return Record.model_validate(stored) if all(map(opens, needed)) else None

    def finish(self, run: Run, model: Model, record: Record) -> None:
        save_model(model, self.model, run.workspace.backbones)
        write_json(self.path / "record.json", record.model_dump())
        self.checkpoint.unlink(missing_ok=True)

    def load(self, run: Run) -> Model:
        """A stored backbone that is lost or damaged is first written again."""
        store_backbones(run.encoder.backbones, read_card(self.model), run.workspace.backbones)
        return load_model(self.model, run.device, [run.workspace.backbones])

    def note(self, name: str, about: object) -> Path:
        """Where a later measurement is kept. `about` is all else that it depends on."""
        return self.path / "notes" / f"{name}-{digest_of(about)[:16]}.json"

    def remember(self, name: str, about: object, measure: Callable[[], Any]) -> Any:
        return remembered_json(self.note(name, about), measure)
