"""Training a plan's runs, and the table of their results."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import mean, stdev
from typing import NamedTuple

from tabulate import tabulate

from ida.console import log
from ida.data.spreadsheet import write_csv
from ida.encoders.devices import find_device
from ida.evidence.scores import SELECTION_SCORE
from ida.files import write_json
from ida.studies.analyses import analyse
from ida.studies.datasets.real_shifts import SET_OF_DOMAIN
from ida.studies.plan import Plan, PlannedRun
from ida.studies.workers import Executor, in_pool, pending, worker_count

_REAL = ("real-shifts", "described", "few-labels")
_SIXTH_SET = "hands"
"""The mean of the other five stands beside that of all six."""


class Row(NamedTuple):
    experiment: str
    task: str
    method: str
    seed: int
    metric: str
    value: float


def train_all(plan: Plan) -> int:
    """Return how many runs were not done yet."""
    # Two experiments may share a run; the first one tracks it.
    todo = pending(plan.runs, analyses=False)
    first = {planned.entry.key: planned for planned in reversed(todo)}
    todo = [planned for planned in todo if first[planned.entry.key] is planned]
    if todo:
        log.info("Device: %s.", find_device(plan.settings.device))
    _for_each(_train, todo, worker_count(plan), "Runs")
    return len(todo)


def analyse_all(plan: Plan) -> None:
    todo = pending(planned for planned in plan.runs if planned.analyses)
    # Starting a worker takes as long as several analyses.
    _for_each(analyse, todo, min(worker_count(plan), len(todo) // 6), "Analyses")


def _train(planned: PlannedRun) -> None:
    planned.execute()  # a worker sends no result back: it is on disk


def _for_each(
    work: Callable[[PlannedRun], object], runs: Sequence[PlannedRun], workers: int, label: str
) -> None:
    executor = Executor[object]()
    executor.run(in_pool(work, runs, workers), label, len(runs))
    executor.raise_failures()


def rows_of(planned: PlannedRun) -> list[Row]:
    """The run must be finished. No time is among the metrics, so the same study always gives
    the same table."""
    metrics = planned.metrics(planned.result())
    if planned.unseen:
        planned.entry.log_metrics(metrics)  # an experiment without them may have tracked the run
    metrics |= analyse(planned) if planned.analyses else {}
    head = planned.experiment, planned.task.name, planned.method, planned.seed
    return [Row(*head, name, round(v, 4)) for name, v in metrics.items() if v is not None]


def write_results(plan: Plan) -> list[Row]:
    """Write `results.csv`, and `metrics.json` with the means for `dvc metrics`: the accuracy, and
    the label-free score of the tasks that have none."""
    rows = [row for planned in plan.runs for row in rows_of(planned)]
    folder = plan.workspace.reports(plan.name)
    write_csv(folder / "results.csv", Row._fields, rows)
    metrics: dict[str, dict[str, float]] = defaultdict(dict)
    for (experiment, method), cells in _by_task(rows, "target_accuracy").items():
        metrics[experiment][method] = round(_average(experiment, cells), 2)
        if five := _five_sets(experiment, cells):
            metrics[f"{experiment}/five-sets"][method] = round(_average(experiment, five), 2)
    labelled = {(row.experiment, row.task) for row in rows if row.metric == "target_accuracy"}
    others = (row for row in rows if (row.experiment, row.task) not in labelled)
    for (experiment, method), cells in _by_task(others, SELECTION_SCORE).items():
        score = round(mean(map(mean, cells.values())), 4)
        metrics[f"{experiment}/{SELECTION_SCORE}"][method] = score
    write_json(folder / "metrics.json", metrics)
    return rows


def by_data_set(experiment: str, tasks: Iterable[str]) -> list[list[str]]:
    """The tasks in the groups that count alike in an average: one, but for the real shifts."""
    sets: dict[str | None, list[str]] = defaultdict(list)
    for task in tasks:
        sets[_set_of(task) if experiment in _REAL else None].append(task)
    return list(sets.values())


def _set_of(task: str) -> str | None:
    return SET_OF_DOMAIN.get(task.partition("->")[0])


def _five_sets(experiment: str, cells: dict[str, list[float]]) -> dict[str, list[float]]:
    """Empty unless leaving the sixth set out changes something."""
    five = {task: values for task, values in cells.items() if _set_of(task) != _SIXTH_SET}
    return five if experiment in _REAL and five != cells else {}


def _average(experiment: str, cells: dict[str, list[float]]) -> float:
    return mean(mean(mean(cells[task]) for task in own) for own in by_data_set(experiment, cells))


def _by_task(rows: Iterable[Row], metric: str) -> dict[tuple[str, str], dict[str, list[float]]]:
    cells: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.metric == metric:
            cells[row.experiment, row.method][row.task].append(row.value)
    return cells


def summary(rows: Sequence[Row]) -> str:
    """A Markdown table for each experiment, with the methods side by side."""
    labelled = {row.experiment for row in rows if row.metric == "target_accuracy"}
    tables = []
    for experiment in dict.fromkeys(row.experiment for row in rows):
        # With no target labels there is no accuracy to show, but there is a label-free score.
        metrics = (
            ["target_accuracy", "unseen_accuracy"] if experiment in labelled else [SELECTION_SCORE]
        )
        own = [row for row in rows if row.experiment == experiment]
        differs = _by_task(own, "per_image_accuracy") != _by_task(own, "target_accuracy")
        papers = ["per_image_accuracy"] if differs else []
        for metric in [*metrics, *papers, "harmonic_mean", "auroc"]:
            if columns := {method: cells for (_, method), cells in _by_task(own, metric).items()}:
                tables.append(f"{experiment}: {metric}\n\n{_table(experiment, columns, metric)}")
    return "\n\n".join(tables)


def _table(experiment: str, columns: dict[str, dict[str, list[float]]], metric: str) -> str:
    digits = 1 if metric.endswith("accuracy") else 3

    def cell(values: list[float]) -> str:
        spread = f" ± {stdev(values):.{digits}f}" if len(values) > 1 else ""
        return f"{mean(values):.{digits}f}{spread}" if values else ""

    tasks = list(dict.fromkeys(task for cells in columns.values() for task in cells))
    lines = [["task", *columns]]
    lines += [[task, *(cell(cells.get(task, [])) for cells in columns.values())] for task in tasks]
    lines.append(["average", *(cell([_average(experiment, c)]) for c in columns.values())])
    if all(five := [_five_sets(experiment, cells) for cells in columns.values()]):
        lines.append([f"without {_SIXTH_SET}", *(cell([_average(experiment, c)]) for c in five)])
    if len(columns) > len(tasks) + 4:
        lines = [list(line) for line in zip(*lines, strict=True)]
        lines[0][0] = "method"
    return tabulate(lines, "firstrow", "github", disable_numparse=True)
