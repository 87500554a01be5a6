"""A study's stages, in their one order: `ida study`, DVC and Prefect all follow it.

A stage returns what DVC keeps of it. What is computed again is for the feature cache and the
runs' keys to decide.
"""

from collections.abc import Callable

from ida.console import log
from ida.files import write_text
from ida.project.fitting.record import RunFolder
from ida.studies import preparation, results
from ida.studies.plan import Plan

Stage = Callable[[Plan], object]


def download(plan: Plan) -> object:
    tasks = [f"{task.name} seed {seed}" for task, seed in plan.seeded_tasks]
    digests = preparation.download(plan)
    return {"domains": digests, "tasks": tasks, "features": preparation.feature_recipes(plan)}


def validate(plan: Plan) -> object:
    return {"warnings": preparation.validate_data(plan)}


def features(plan: Plan) -> object:
    log.info("Computed the features of %d images.", preparation.missing_features(plan).fill())
    return preparation.feature_recipes(plan)


def train(plan: Plan) -> object:
    # A run that `dvc pull` brought is not new, though MLflow has yet to list it.
    new = {planned.run.key for planned in plan.runs if not RunFolder.of(planned.run).record()}
    results.train_all(plan)
    log.info("%d runs, %d of them new.", len(plan.runs), len(new))
    return {planned.name: planned.run.key for planned in plan.runs}


def analyse(plan: Plan) -> None:
    results.analyse_all(plan)
    results.write_results(plan)


def report(plan: Plan) -> None:
    from ida.studies.report.study import write_study_report

    rows = [row for planned in plan.runs for row in results.rows_of(planned)]
    write_text(plan.workspace.reports(plan.name) / "summary.md", results.summary(rows) + "\n")
    write_study_report(plan, rows)


STAGES: dict[str, Stage] = {
    "download": download,
    "validate": validate,
    "colour": preparation.colour,
    "features": features,
    "train": train,
    "analyse": analyse,
    "report": report,
}


def run_stages(plan: Plan, first: str = "download", last: str = "report", **own: Stage) -> None:
    """`own` does a stage in another way, as a cluster does `features` and `train`."""
    names = list(STAGES)
    for name in names[names.index(first) : names.index(last) + 1]:
        (STAGES | own)[name](plan)
