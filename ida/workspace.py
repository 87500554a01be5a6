"""Where a project keeps its downloads, caches, runs and reports."""

import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(unsafe_hash=True)
class Workspace:
    root: Path = field(default_factory=Path.cwd)

    def __post_init__(self) -> None:
        self.raw = self.root / "data" / "raw"
        self.unpacked = self.root / "data" / "unpacked"
        self.colored = self.root / "data" / "colored"
        self.checks = self.root / "data" / "checks"
        self.runs = self.root / "data" / "runs"
        self.backbones = self.root / "data" / "backbones"
        self.mlruns = self.root / "mlruns"
        self.params = self.root / "params.yaml"

    @property
    def features(self) -> Path:
        moved = os.environ.get("IDA_CACHE")
        return self.root / (Path(moved).expanduser() if moved else "data/features")

    def reports(self, study: str) -> Path:
        return self.root / "reports" / study
