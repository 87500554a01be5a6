"""A study's results as a data frame, with a row for each run and metric; and their means."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pandas import DataFrame, Series

from ida.data.spreadsheet import write_csv
from ida.evidence.scores import SELECTION_SCORE
from ida.files import write_json
from ida.studies.analyses import analyse_run
from ida.studies.datasets.real_shifts import SET_OF_DOMAIN
from ida.studies.planned_run import RUN_COLUMNS, PlannedRun

ACCURACY = "target_accuracy"
UNSEEN = "unseen_accuracy"
PER_IMAGE = "per_image_accuracy"

_AVERAGED_BY_SET = ("real-shifts", "described", "few-labels")
_SIXTH_SET = "hands"
"""The mean of the other five stands beside that of all six."""


def metrics_of(planned: PlannedRun) -> dict[str, float]:
    """The run must be finished. No time is among them, so a study always gives the same table."""
    metrics = planned.metrics()
    if planned.task.unseen:
        planned.entry.log_metrics(metrics)  # an experiment without them may have tracked the run
    metrics |= analyse_run(planned)
    return {name: round(value, 4) for name, value in metrics.items() if value is not None}


def results_of(
    runs: Iterable[PlannedRun], metrics: Callable[[PlannedRun], Mapping[str, float]] = metrics_of
) -> DataFrame:
    """The columns of `results.csv`, and what the runs are grouped by: "" where there is none."""
    rows = []
    for planned in runs:
        task = planned.task
        by_set = planned.experiment in _AVERAGED_BY_SET
        run = {
            **planned.identity,
            "data": task.data or "",
            "set": SET_OF_DOMAIN.get(task.name.partition("->")[0], "") if by_set else "",
            "shift": task.shift or "",
            "pair": task.pair,
            "P": task.colour_rate,
        }
        rows += [{**run, "metric": name, "value": v} for name, v in metrics(planned).items()]
    return DataFrame(rows)


def of_metric(results: DataFrame, metric: str) -> DataFrame:
    return results[results["metric"] == metric]


def five_sets(rows: DataFrame) -> DataFrame:
    """Empty unless leaving the sixth set out changes something."""
    is_sixth = rows["set"] == _SIXTH_SET
    return rows[~is_sixth & is_sixth.any()]


def average(rows: DataFrame) -> Series:
    """For each method, the mean over seeds, then tasks. Each real shift counts once."""
    tasks = rows.groupby(["method", "set", "task"], sort=False)["value"].mean()
    return tasks.groupby(["method", "set"], sort=False).mean().groupby("method", sort=False).mean()


def average_by_seed(rows: DataFrame) -> Series:
    """The same for each method and seed that has all of the tasks."""
    tasks = rows.pivot(index=["set", "task"], columns=["method", "seed"], values="value")
    return tasks.dropna(axis="columns").groupby("set").mean().mean()


def mean_and_sd(values: Series, digits: int) -> str | None:
    spread = f" ± {values.std():.{digits}f}" if values.count() > 1 else ""
    return f"{values.mean():.{digits}f}{spread}" if values.count() else None


def write_rows(results: DataFrame, path: Path) -> None:
    columns = [*RUN_COLUMNS, "metric", "value"]
    write_csv(path, columns, results[columns].itertuples(index=False))


def write_results(results: DataFrame, folder: Path) -> None:
    """Write `results.csv`, and `metrics.json` with the means for `dvc metrics`: the accuracy, and
    the label-free score of the tasks that have none."""
    write_rows(results, folder / "results.csv")
    means: dict[str, dict[str, float]] = defaultdict(dict)
    for experiment, its_rows in results.groupby("experiment", sort=False):
        accuracies = of_metric(its_rows, ACCURACY)
        scores = of_metric(its_rows[~its_rows["task"].isin(accuracies["task"])], SELECTION_SCORE)
        for name, rows, digits in (
            (experiment, accuracies, 2),
            (f"{experiment}/five-sets", five_sets(accuracies), 2),
            (f"{experiment}/{SELECTION_SCORE}", scores, 4),
        ):
            for method, value in average(rows).items():
                means[name][method] = round(value, digits)
    write_json(folder / "metrics.json", means)


def summary(results: DataFrame) -> str:
    """A Markdown table for each experiment, with the methods side by side."""
    tables = []
    for experiment, its_rows in results.groupby("experiment", sort=False):
        accuracies = list(of_metric(its_rows, ACCURACY)["value"])
        # With no target labels there is no accuracy to show, but there is a label-free score.
        shown = [ACCURACY, UNSEEN] if accuracies else [SELECTION_SCORE]
        if list(of_metric(its_rows, PER_IMAGE)["value"]) != accuracies:
            shown.append(PER_IMAGE)
        for metric in [*shown, "harmonic_mean", "auroc"]:
            if len(rows := of_metric(its_rows, metric)):
                digits = 1 if metric.endswith("accuracy") else 3
                note = "" if accuracies else ", a label-free score, as the target has no labels"
                tables.append(f"{experiment}: {metric}{note}\n\n{_table(rows, digits)}")
    return "\n\n".join(tables)


def _table(rows: DataFrame, digits: int) -> str:
    cells = rows.groupby(["task", "method"], sort=False)["value"].agg(mean_and_sd, digits)
    table = cells.unstack().loc[rows["task"].unique(), rows["method"].unique()]
    is_wide = len(table.columns) > len(table) + 4
    for name, part in {"average": rows, f"without {_SIXTH_SET}": five_sets(rows)}.items():
        if len(part):
            table.loc[name] = average(part).map(f"{{:.{digits}f}}".format)
    shown = table.T if is_wide else table
    return shown.fillna("").to_markdown(tablefmt="github", disable_numparse=True)
