"""A study's stages, in their one order: `ida study`, DVC and Prefect all follow it.

A stage returns what DVC keeps of it. What is computed again is for the feature cache and the
runs' keys to decide.
"""

from collections.abc import Callable

from ida.console import log
from ida.data import checks
from ida.data.domain import Sample
from ida.encoders.devices import find_device
from ida.files import write_text
from ida.studies.analyses import analyse_run
from ida.studies.datasets.colored import check_colored, write_colored
from ida.studies.plan import Plan
from ida.studies.planned_run import PlannedRun
from ida.studies.workers import for_each, pending, worker_count

Stage = Callable[[Plan], object]


def download(plan: Plan) -> dict[str, object]:
    """Fetch or read every domain."""
    digests = {
        reference: task.loader.domain(reference).digest
        for task in plan.tasks
        for reference in (*task.sources, *task.targets, *task.unseen)
    }
    tasks = [f"{task.name} seed {task.seed}" for task in plan.tasks]
    return {"domains": digests, "tasks": tasks, "features": _feature_recipes(plan)}


def validate(plan: Plan) -> dict[str, list[str]]:
    pairs = [task.plain_domains for task in plan.tasks]
    pairs += [(t.plain_domains[0], t.unseen_domain) for t in plan.tasks if t.unseen_domain]
    warnings = dict.fromkeys(
        warning
        for source, target in dict.fromkeys(pairs)
        for warning in checks.validate(source, target, plan.workspace)
    )
    # A domain takes part in many tasks, and its files need naming only once.
    named: set[str] = set()
    for warning in warnings:
        files = set(warning.splitlines()[1:4])
        if not files or not files <= named:
            log.warning(warning)
        named |= files
    return {"warnings": list(warnings)}


def colour(plan: Plan) -> dict[str, str]:
    """Build and check each coloured task, and return the folder of each one's manifest."""
    folders = {}
    for task in plan.tasks:
        if task.colour_rate is not None:
            source, target = task.domains
            check_colored(source, target, task.colour_rate, plan.workspace)
            name = f"{source.name}-{target.name}-P{task.colour_rate}-seed{task.seed}"
            folder = plan.workspace.colored / f"{name}-{source.digest[:8]}".replace("/", "_")
            if not (folder / "contact-sheet.png").exists():
                write_colored(source, target, folder)
            folders[f"{task.name} seed {task.seed}"] = folder.name
    return folders


def features(plan: Plan) -> list[str]:
    samples = _images(plan)
    count = plan.settings.encoder().cache(samples, plan.workspace) if samples else 0
    log.info("Computed the features of %d images.", count)
    return _feature_recipes(plan)


def count_missing(plan: Plan) -> int:
    """The images whose features are not cached, for the backbone that lacks most."""
    samples = _images(plan)
    extractors = plan.settings.encoder().extractors if samples else ()
    return max((len(e.cache_in(plan.workspace).missing(samples)) for e in extractors), default=0)


def _images(plan: Plan) -> list[Sample]:
    domains = [domain for task in plan.tasks for domain in task.domains]
    domains += [task.unseen_domain for task in plan.tasks if task.unseen_domain]
    of_images = [domain for domain in dict.fromkeys(domains) if domain.vectors is None]
    return list({s.cache_key: s for domain in of_images for s in domain.samples}.values())


def _feature_recipes(plan: Plan) -> list[str]:
    """Digests of all that the cached features depend on, beside the images."""
    return [e.key for e in plan.settings.encoder().extractors] if _images(plan) else []


def train(plan: Plan) -> dict[str, str]:
    # A run that `dvc pull` brought is not new, though MLflow has yet to list it.
    new = {planned.run.key for planned in plan.runs if not planned.folder.record()}
    # Two experiments may share a run; the first one tracks it.
    todo: dict[str, PlannedRun] = {}
    for planned in pending(plan.runs, analyses=False):
        todo.setdefault(planned.entry.key, planned)
    if todo:
        log.info("Device: %s.", find_device(plan.settings.device))
    for_each(PlannedRun.execute, list(todo.values()), worker_count(plan), "Runs")
    log.info("%d runs, %d of them new.", len(plan.runs), len(new))
    return {planned.name: planned.run.key for planned in plan.runs}


def analyse(plan: Plan) -> None:
    from ida.studies.results import results_of, write_results

    todo = pending(planned for planned in plan.runs if planned.analyses)
    # Starting a worker takes as long as several analyses.
    for_each(analyse_run, todo, min(worker_count(plan), len(todo) // 6), "Analyses")
    write_results(results_of(plan.runs), plan.workspace.reports(plan.name))


def report(plan: Plan) -> None:
    from ida.studies.report.study import write_study_report
    from ida.studies.results import results_of, summary

    results = results_of(plan.runs)
    write_text(plan.workspace.reports(plan.name) / "summary.md", summary(results) + "\n")
    write_study_report(plan, results)


BEFORE_TRAINING: tuple[Stage, ...] = (download, validate, colour, features)
AFTER_TRAINING: tuple[Stage, ...] = (analyse, report)
STAGES = {stage.__name__: stage for stage in (*BEFORE_TRAINING, train, *AFTER_TRAINING)}
