"""A study's finished runs, as a folder of their own for DVC to store.

DVC replaces an output whole, so `data/runs`, which every command shares, cannot be one. The
snapshot is laid out as a project is, and so `ida.load` opens its models where they lie.
"""

from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from ida.files import atomic, link_file
from ida.fitting.record import RunFolder
from ida.models.saved import read_card
from ida.studies.plan import Plan
from ida.workspace import Workspace


def write_snapshot(plan: Plan) -> None:
    """The plan's runs, the candidates that they selected among, and their frozen backbones."""
    runs = (run for p in plan.runs for run in (p.run, *p.run.candidates.values()))
    folders = set(map(RunFolder.of, runs))
    backbones = {name for folder in folders for name in read_card(folder.model).frozen_files}
    with atomic(_snapshot_of(plan).root) as draft:
        snapshot = Workspace(draft)
        for folder in folders:
            _link_run(folder, snapshot.runs / folder.path.name)
        for name in backbones:
            _link(plan.workspace.backbones / name, snapshot.backbones / name)


def restore_snapshot(plan: Plan) -> None:
    """Add what the project lacks. A run that is finished here, or under way, stays as it is."""
    snapshot = _snapshot_of(plan)
    workspace = plan.workspace
    for file in snapshot.backbones.glob("*.safetensors"):
        if not (workspace.backbones / file.name).exists():
            _link(file, workspace.backbones / file.name)
    for record in snapshot.runs.glob("*/record.json"):
        stored = RunFolder(record.parent)
        local = RunFolder(workspace.runs / record.parent.name)
        if not local.record() and stored.record():
            with suppress(Timeout), local.lock().acquire(blocking=False):
                _link_run(stored, local.path)
                local.checkpoint.unlink(missing_ok=True)


def _snapshot_of(plan: Plan) -> Workspace:
    return Workspace(plan.workspace.reports(plan.name) / "trained")


def _link_run(folder: RunFolder, destination: Path) -> None:
    # The record marks a run as finished, so it goes last. Notes come and go with later stages,
    # and would change the snapshot of the same runs.
    for file in (*folder.model.rglob("*"), folder.path / "record.json"):
        if file.is_file():
            _link(file, destination / file.relative_to(folder.path))


def _link(file: Path, destination: Path) -> None:
    with atomic(destination) as draft:
        # DVC may have checked out a symbolic link, which `dvc gc` would leave dangling.
        link_file(file.resolve(), draft)
