"""The DVC stages: `python -m pipelines.stages STAGE`.

Each stage leaves a small JSON file, and DVC skips the next when that has not changed. What is
computed again within a stage is for the feature cache and the runs' keys to decide, not DVC.
"""

import sys
from collections.abc import Callable

from ida.console import as_command, log
from ida.files import write_json, write_text
from ida.project.fitting.train import finished
from ida.studies import preparation, results
from ida.studies.definition import read_params
from ida.studies.plan import Plan, plan_study
from ida.workspace import Workspace
from pipelines.snapshot import restore_snapshot, write_snapshot


def download(plan: Plan) -> object:
    tasks = [f"{task.name} seed {seed}" for task, seed in plan.seeded_tasks]
    digests = preparation.download(plan)
    return {"domains": digests, "tasks": tasks, "features": preparation.feature_recipes(plan)}


def validate(plan: Plan) -> object:
    return {"warnings": preparation.validate_data(plan)}


def features(plan: Plan) -> object:
    log.info("Computed the features of %d images.", preparation.fill_feature_cache(plan))
    return preparation.feature_recipes(plan)


def train(plan: Plan) -> object:
    # A run that `dvc pull` brought is not new, though MLflow has yet to list it.
    new = {planned.run.key for planned in plan.runs if not finished(planned.run)}
    results.train_all(plan)
    log.info("%d runs, %d of them new.", len(plan.runs), len(new))
    write_snapshot(plan)
    return {planned.name: planned.run.key for planned in plan.runs}


def analyse(plan: Plan) -> None:
    results.analyse_all(plan)
    results.write_results(plan)


def report(plan: Plan) -> None:
    from ida.studies.report.study import write_study_report

    rows = [row for planned in plan.runs for row in results.rows_of(planned)]
    write_text(plan.workspace.reports(plan.name) / "summary.md", results.summary(rows) + "\n")
    write_study_report(plan, rows)


STAGES: dict[str, Callable[[Plan], object]] = {
    "download": download,
    "validate": validate,
    "colour": preparation.colour,
    "features": features,
    "train": train,
    "analyse": analyse,
    "report": report,
}


def scan(name: str) -> None:
    """Note the content of a user's study, whose folders `dvc.yaml` cannot know."""
    workspace = Workspace()
    chosen = read_params(workspace).study == name
    found = preparation.download(plan_study()) if chosen else {}
    write_json(workspace.root / "pipelines" / "scans" / f"{name}.json", found)


def run_stage(name: str) -> None:
    plan = plan_study()
    workspace = plan.workspace
    # DVC wants each declared folder to exist, even where a study puts nothing in it.
    for folder in (workspace.raw, workspace.colored, workspace.root / "data/features"):
        folder.mkdir(parents=True, exist_ok=True)
    restore_snapshot(plan)  # any stage may be the first to run after `dvc pull`
    if (output := STAGES[name](plan)) is not None:
        write_json(workspace.reports(plan.name) / "stages" / f"{name}.json", output)


if __name__ == "__main__":
    with as_command():
        if sys.argv[1] == "scan":
            scan(sys.argv[2])
        else:
            run_stage(sys.argv[1])
