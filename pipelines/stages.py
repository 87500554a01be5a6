"""The DVC stages: `python -m pipelines.stages STAGE`.

Each stage leaves a small JSON file, and DVC skips the next when that has not changed.
"""

import sys

from ida.console import as_command
from ida.files import write_json
from ida.studies.definition import read_params
from ida.studies.plan import plan_study
from ida.studies.stages import STAGES, download
from ida.workspace import Workspace
from pipelines.snapshot import restore_snapshot, write_snapshot


def scan(name: str) -> None:
    """Note the content of a user's study, whose folders `dvc.yaml` cannot know."""
    workspace = Workspace()
    chosen = read_params(workspace).study == name
    downloaded = download(plan_study()) if chosen else {}
    write_json(workspace.root / "pipelines" / "scans" / f"{name}.json", downloaded)


def run_stage(name: str) -> None:
    plan = plan_study()
    workspace = plan.workspace
    # DVC wants each declared folder to exist, even where a study puts nothing in it.
    for folder in (workspace.raw, workspace.colored, workspace.root / "data/features"):
        folder.mkdir(parents=True, exist_ok=True)
    restore_snapshot(plan)  # any stage may be the first to run after `dvc pull`
    if (output := STAGES[name](plan)) is not None:
        write_json(workspace.reports(plan.name) / "stages" / f"{name}.json", output)
    if name == "train":
        write_snapshot(plan)


if __name__ == "__main__":
    with as_command():
        if sys.argv[1] == "scan":
            scan(sys.argv[2])
        else:
            run_stage(sys.argv[1])
