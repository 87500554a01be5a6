"""What a finished run leaves in its folder. `record.json` is written last and marks it done."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ida.encoders.frozen_files import opens
from ida.errors import ModelError
from ida.evidence.verdict import Verdict
from ida.files import atomic, digest_of, remembered_json, write_json
from ida.training.history import History

RUN_FORMAT = 1


class Record(BaseModel):
    """Nothing here depends on a target label."""

    format: int = RUN_FORMAT
    key: str
    method: str
    seed: int
    settings: dict[str, Any]
    seconds: float
    """Processor time of the training steps on a CPU; elapsed time on a GPU."""
    history: History
    source_accuracy: float
    holdout_accuracy: float | None
    scoring_version: int
    scores: dict[str, float]
    warnings: list[str] = []
    verdict: Verdict | None = None
    """None only in a record that an earlier release scored."""
    name_weight: float = 0.0
    """The share of the uncertainty in the source's labels that the class names remove."""
    chosen: str | None = None
    """The candidate that was kept, where there were several."""
    reason: str | None = None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    def record(self) -> Record | None:
        """None unless the run is trained and its model's files are whole."""
        try:
            json.loads((self.model / "model.json").read_bytes())
            stored = json.loads((self.path / "record.json").read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return None
        if stored["format"] > RUN_FORMAT:
            raise ModelError(f"A newer release wrote the run '{self.path}'. Upgrade ida.")
        needed = {self.model / "network.safetensors", *self.model.glob("*.safetensors")}
        return Record.model_validate(stored) if all(map(opens, needed)) else None

    def has_probabilities(self) -> bool:
        try:
            np.load(self.path / "probabilities.npy", mmap_mode="r")
        except (FileNotFoundError, ValueError, EOFError):
            return False
        return True

    def probabilities(self) -> NDArray[np.float32]:
        """On the target, whose rows are ordered by content digest."""
        return np.load(self.path / "probabilities.npy")

    def finish(self, record: Record, probabilities: NDArray[np.float32]) -> None:
        with atomic(self.path / "probabilities.npy") as draft, draft.open("wb") as file:
            np.save(file, probabilities)
        write_json(self.path / "record.json", record.model_dump())
        self.checkpoint.unlink(missing_ok=True)

    def note(self, name: str, about: object) -> Path:
        """Where a later measurement is kept. `about` is all else that it depends on."""
        return self.path / "notes" / f"{name}-{digest_of(about)[:16]}.json"

    def remember(self, name: str, about: object, measure: Callable[[], Any]) -> Any:
        return remembered_json(self.note(name, about), measure)


def remembered_tensors(path: Path, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Computed once, and again only if the file is lost or damaged."""
    try:
        return load(path.read_bytes())
    except (FileNotFoundError, SafetensorError):
        tensors = compute()
    with atomic(path) as draft:
        draft.write_bytes(save({name: value.contiguous() for name, value in tensors.items()}))
    return tensors
