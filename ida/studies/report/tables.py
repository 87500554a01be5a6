"""The study's tables: mean ± standard deviation over seeds, beside the published rows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pandas import DataFrame

from ida.evidence.scores import SELECTION_SCORE
from ida.studies.report.grid import Grid, grids_of
from ida.studies.report.published import AVERAGE, published_cells
from ida.studies.results import ACCURACY, UNSEEN, average_by_seed, five_sets, mean_and_sd, of_metric

NO_VALUE = "\N{EN DASH}"

_TITLES = {
    "Table 1": "Table 1. One-to-one adaptation",
    "Table 2": "Table 2. One-to-one adaptation",
    "agnostic": "Table 3. Domain-agnostic adaptation",
    "generalization": "Table 4. Domain generalization",
    "colored": "Coloured domains",
    "ablation": "Ablation",
    "label-shift": "Label shift",
}
_BEYOND_THE_PAPER = {
    "real-shifts": "Real shifts",
    "described": "Real shifts, with --about",
    "few-labels": "A few target labels",
    "wide-gaps": "Wide gaps",
    "rare-classes": "Rare classes",
    "open-set": "Unknown images",
}
_ALSO = {
    "balanced_accuracy": "The mean of the classes' recalls, in percent",
    "estimated_accuracy": "The accuracy that was estimated without labels, in percent",
    "harmonic_mean": "The harmonic mean of known accuracy and unknown recall, in percent",
    "auroc": "The AUROC of the unfamiliarity, in percent",
}
_SIDES = {ACCURACY: "target", UNSEEN: "unseen"}
_FIVE_SETS = f"{AVERAGE} without hands"


class Table(NamedTuple):
    title: str
    caption: str
    cells: DataFrame = DataFrame()
    """Texts, with a row for each method. Empty for a table that was not run."""
    best: DataFrame = DataFrame()
    """Whether no other of our rows is higher in that cell's column."""
    published: DataFrame = DataFrame()


def result_tables(results: DataFrame) -> list[Table]:
    """Those beyond the paper, and then each of the paper's, whether it was run or not."""
    tables: list[Table] = []
    papers: dict[str, list[Table]] = {place: [] for place in _TITLES}
    for grid in grids_of(results):
        place = grid.experiment
        if place == "one-to-one":
            place = "Table 2" if grid.data == "office-home" else "Table 1"
        if place in _TITLES:
            papers[place] += _tables(grid, _TITLES[place])
        else:
            tables += _tables(grid, _BEYOND_THE_PAPER[place])
    for place, title in _TITLES.items():
        absent = f"{title} (Office-Home)" if place == "Table 2" else title
        tables += papers[place] or [Table(absent, "Not run in this study.")]
    return tables


def seconds_table(seconds: Iterable[tuple[str, str, float]]) -> Table:
    """From the experiment, the method and the seconds of each run."""
    runs = DataFrame(seconds, columns=["experiment", "method", "seconds"])
    means = runs.pivot_table("seconds", "method", "experiment", sort=False)
    cells = means.map("{:.1f}".format, na_action="ignore").fillna(NO_VALUE)
    caption = (
        "The mean time of the fit, without the features: processor time on a CPU, elapsed time for "
        "training on a GPU. Where auto trains several candidates, all count."
    )
    return Table("Seconds a run", caption, cells, DataFrame(False, cells.index, cells.columns))


def _tables(grid: Grid, title: str) -> Iterator[Table]:
    title = f"{title} ({grid.subject})"
    rows = grid.rows
    if len(accuracies := rows[rows["metric"].isin(_SIDES)]):
        yield _table(grid, accuracies, title, "Accuracy in percent")
    unlabelled = rows[~rows["task"].isin(of_metric(rows, ACCURACY)["task"])]
    if len(scores := of_metric(unlabelled, SELECTION_SCORE)):
        what = f"No target labels, so no accuracy: the score {SELECTION_SCORE} (higher is better)"
        yield _table(grid, scores, f"{title}, unlabelled targets", what, digits=3)
    if grid.experiment in ("real-shifts", "few-labels", "rare-classes", "open-set"):
        for metric, what in _ALSO.items():
            if len(further := of_metric(rows, metric)):
                yield _table(grid, further, f"{title}: {metric}", what)


def _table(grid: Grid, rows: DataFrame, title: str, what: str, digits: int = 1) -> Table:
    # The rows whose mean a column is, by its task or the name of its average, and its metric.
    columns = dict(list(rows.groupby(["task", "metric"], sort=False)))
    several = rows["task"].nunique() > 1
    averages = {AVERAGE: rows, _FIVE_SETS: five_sets(rows)} if several else {}
    for name, part in averages.items():
        columns |= {
            (name, metric): of_metric for metric, of_metric in part.groupby("metric", sort=False)
        }
    methods = grid.rows["method"].unique()
    runs = DataFrame({key: average_by_seed(of_metric) for key, of_metric in columns.items()})
    cells = runs.groupby("method").agg(mean_and_sd, digits).reindex(methods).fillna(NO_VALUE)
    means = runs.groupby("method").mean().reindex(methods).map(round, ndigits=digits)
    # A lone method is the best at nothing.
    best = means.eq(means.max()) & (len(methods) > 1)
    published = published_cells(grid.experiment, grid.data, list(columns)).fillna(NO_VALUE)

    seeds = rows.groupby(["task", "metric", "method"]).size().max()
    over = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    note = " The published average is over the tasks shown." if len(published) and several else ""
    if rows["set"].any() and several:
        note = " The average is the mean of the data sets' own."
    header = [_heading(grid, *column) for column in columns]
    frames = (frame.set_axis(header, axis="columns") for frame in (cells, best, published))
    return Table(title, f"{what}; {over}.{note}", *frames)


def _heading(grid: Grid, task: str, metric: str) -> str:
    name = task if task in (AVERAGE, _FIVE_SETS) else grid.short_name(task)
    is_sided = grid.experiment == "generalization" and metric in _SIDES
    return f"{name} {_SIDES[metric]}" if is_sided else name
