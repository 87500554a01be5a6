"""The study's tables: mean ± standard deviation over seeds, beside the published rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import mean, stdev
from typing import NamedTuple

from ida.evidence.scores import SELECTION_SCORE
from ida.studies.datasets.real_shifts import SET_OF_DOMAIN
from ida.studies.report.grid import ACCURACY, UNSEEN, BySeed, Grid, task_average
from ida.studies.report.published import AVERAGE, Cells, published_rows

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
    "open-set": "Unknown images",
}
_ALSO = {
    "balanced_accuracy": "Balanced accuracy in percent",
    "estimated_accuracy": "The accuracy that was estimated without labels, in percent",
    "harmonic_mean": "The harmonic mean of known accuracy and unknown recall, in percent",
    "auroc": "The AUROC of the unfamiliarity, in percent",
}
_SIDES = {ACCURACY: "target", UNSEEN: "unseen"}
_FIVE_SETS = "Average without hands"

Column = tuple[str, str]
"""A task and a metric."""


class Line(NamedTuple):
    name: str
    cells: Sequence[str]
    best: frozenset[int] = frozenset()
    """The columns in which no other of our rows is higher."""


class Table(NamedTuple):
    title: str
    caption: str
    header: Sequence[str] = ()
    """Empty for a table that was not run."""
    lines: Sequence[Line] = ()
    published: Sequence[Line] = ()


def result_tables(grids: Sequence[Grid]) -> list[Table]:
    tables = [t for grid in grids if grid.experiment in _BEYOND_THE_PAPER for t in _further(grid)]
    for place, title in _TITLES.items():
        found = [t for grid in grids if _place(grid) == place for t in _tables(grid, title)]
        absent = f"{title} (Office-Home)" if place == "Table 2" else title
        tables += found or [Table(absent, "Not run in this study.")]
    return tables


def seconds_table(seconds: Iterable[tuple[str, str, float]]) -> Table:
    """From the experiment, the method and the seconds of each run."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for experiment, method, value in seconds:
        times[method][experiment].append(value)
    experiments = list(dict.fromkeys(name for own in times.values() for name in own))
    lines = [
        Line(method, [f"{mean(own[e]):.1f}" if e in own else NO_VALUE for e in experiments])
        for method, own in times.items()
    ]
    caption = (
        "The mean time of the fit, without the features: processor time on a CPU, elapsed time for "
        "training on a GPU. Where auto trains several candidates, all count."
    )
    return Table("Seconds a run", caption, ["Method", *experiments], lines)


def mean_and_sd(cell: BySeed, digits: int = 1) -> str:
    spread = f" ± {stdev(cell.values()):.{digits}f}" if len(cell) > 1 else ""
    return f"{mean(cell.values()):.{digits}f}{spread}" if cell else NO_VALUE


def _place(grid: Grid) -> str:
    if grid.experiment != "one-to-one":
        return grid.experiment
    return "Table 2" if grid.data == "office-home" else "Table 1"


def _tables(grid: Grid, title: str) -> Iterator[Table]:
    title = f"{title} ({grid.subject})"
    labelled = {metric: grid.tasks_with(metric) for metric in _SIDES}
    if columns := [(t, m) for t in grid.tasks for m in _SIDES if t in labelled[m]]:
        yield _table(grid, title, "Accuracy in percent", columns, digits=1)
    if columns := [(t, SELECTION_SCORE) for t in grid.tasks if t not in labelled[ACCURACY]]:
        what = f"No target labels, so no accuracy: the score {SELECTION_SCORE} (higher is better)"
        yield _table(grid, f"{title}, unlabelled targets", what, columns, digits=3)


def _further(grid: Grid) -> Iterator[Table]:
    title = _BEYOND_THE_PAPER[grid.experiment]
    yield from _tables(grid, title)
    for metric, what in _ALSO.items() if grid.experiment in ("real-shifts", "open-set") else ():
        if columns := [(task, metric) for task in grid.tasks_with(metric)]:
            yield _table(grid, f"{title} ({grid.subject}): {metric}", what, columns, digits=1)


def _table(grid: Grid, title: str, what: str, columns: list[Column], digits: int) -> Table:
    several = len({task for task, _ in columns}) > 1
    metrics = list(dict.fromkeys(metric for _, metric in columns))
    shown = columns + [(AVERAGE, metric) for metric in metrics if several]
    five = [(_FIVE_SETS, metric) for metric in metrics if grid.data == "real-shifts"]
    shown += [column for column in five if 1 < len(_parts(column, columns)) < len(columns)]
    values = {
        method: [
            task_average(grid, method, [task for task, _ in _parts(column, columns)], column[1])
            for column in shown
        ]
        for method in grid.methods
    }
    means = {
        method: [round(mean(cell.values()), digits) if cell else -float("inf") for cell in cells]
        for method, cells in values.items()
    }
    # A lone method is the best at nothing.
    tops = [max(column) for column in zip(*means.values(), strict=True) if len(column) > 1]
    lines = [
        Line(
            method,
            [mean_and_sd(cell, digits) for cell in cells],
            frozenset(i for i, top in enumerate(tops) if means[method][i] == top),
        )
        for method, cells in values.items()
    ]
    header = ["Method"]
    for task, metric in shown:
        name = {AVERAGE: "Average", _FIVE_SETS: _FIVE_SETS}.get(task) or grid.short_name(task)
        sided = grid.experiment == "generalization" and metric in _SIDES
        header.append(f"{name} {_SIDES[metric]}" if sided else name)
    seeds = max(len(cell) for cells in values.values() for cell in cells)
    over = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    published = [
        Line(method, [_published_cell(row, column, columns) for column in shown])
        for method, row in _published(grid).items()
        if row.keys() & columns
    ]
    note = " The published average is over the tasks shown." if published and several else ""
    if grid.data == "real-shifts" and several:
        note = " The average is the mean of the data sets' own."
    return Table(title, f"{what}; {over}.{note}", header, lines, published)


def _parts(column: Column, columns: list[Column]) -> list[Column]:
    """The columns whose mean a column is."""
    alike = [c for c in columns if c[1] == column[1]]
    if column[0] == _FIVE_SETS:
        return [c for c in alike if SET_OF_DOMAIN.get(c[0].partition("->")[0]) != "hands"]
    return alike if column[0] == AVERAGE else [column]


def _published(grid: Grid) -> dict[str, Cells]:
    if grid.experiment != "ablation":
        return published_rows(grid.experiment, grid.data)
    # The paper lists its variants in the one-to-one tables.
    rows = published_rows("one-to-one", grid.data)
    return {method: row for method, row in rows.items() if method.startswith("ida")}


def _published_cell(row: Cells, column: Column, columns: list[Column]) -> str:
    """The average is over the tasks that the table shows, so that it compares with ours."""
    parts = _parts(column, columns)
    if not row.keys() >= set(parts):
        return NO_VALUE
    whole = sum(metric == column[1] for task, metric in row if task != AVERAGE) == len(parts)
    if column[0] != AVERAGE or whole:
        return row[column]
    return f"{mean(float(row[part].split()[0]) for part in parts):.1f}"
