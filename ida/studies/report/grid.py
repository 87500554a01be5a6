"""A study's result rows, grouped as its tables are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import mean

from ida.studies.datasets.catalog import DOMAINS, data_set_of
from ida.studies.plan import Plan
from ida.studies.results import Row, by_data_set
from ida.studies.tasks import Task

ACCURACY, UNSEEN = "target_accuracy", "unseen_accuracy"

BySeed = dict[int, float]

_DATA_NAMES = {
    "digits": "digits",
    "office31": "Office-31",
    "office-caltech10": "Office-Caltech10",
    "office-home": "Office-Home",
    "real-shifts": "real shifts",
}


@dataclass
class Grid:
    """The tasks of one experiment on one data set, by method, metric and seed."""

    experiment: str
    data: str | None
    """The built-in data set; None for the user's own domains."""
    shift: str | None = None
    tasks: dict[str, Task] = field(default_factory=dict)
    cells: dict[tuple[str, str, str], BySeed] = field(default_factory=dict)
    """By method, task and metric."""

    @property
    def subject(self) -> str:
        name = _DATA_NAMES[self.data] if self.data else "your domains"
        if not self.shift:
            return name
        return (
            f"{name}, {self.shift}" if "labels=" in self.shift else f"{name}, {self.shift} targets"
        )

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(method for method, _, _ in self.cells))

    def tasks_with(self, metric: str) -> list[str]:
        return list(dict.fromkeys(task for _, task, held in self.cells if held == metric))

    def values(self, method: str, task: str, metric: str = ACCURACY) -> BySeed:
        return self.cells.get((method, task, metric), {})

    def short_name(self, task: str) -> str:
        """The paper's A→W on the Office data, and the full names elsewhere."""
        parsed = self.tasks[task]
        if not (self.data and self.data.startswith("office")) or self.experiment == "wide-gaps":
            return task.removesuffix(f" {self.shift}").replace("->", " → ")
        letters = 2 if self.data == "office-home" else 1
        sides = [
            ",".join(
                name.partition("/")[2].replace("real_world", "rw")[:letters].title()
                for name in side
            )
            for side in (parsed.sources, parsed.targets)
        ]
        return "→".join(sides) + ("" if parsed.colour_rate is None else f" P={parsed.colour_rate}")


def grids_of(plan: Plan, rows: Iterable[Row]) -> list[Grid]:
    tasks = {(planned.experiment, planned.task.name): planned.task for planned in plan.runs}
    grids: dict[tuple[str, str | None, str | None], Grid] = {}
    for row in rows:
        task = tasks[row.experiment, row.task]
        data = data_set_of(task.sources[0]) if task.sources[0] in DOMAINS else None
        key = row.experiment, data, task.shift
        grid = grids.setdefault(key, Grid(*key))
        grid.tasks[row.task] = task
        grid.cells.setdefault((row.method, row.task, row.metric), {})[row.seed] = row.value
    return list(grids.values())


def task_average(grid: Grid, method: str, tasks: Sequence[str], metric: str = ACCURACY) -> BySeed:
    """For each seed. Each real shift counts once, however many tasks it has."""
    sets = by_data_set(grid.experiment, tasks)
    return averaged([averaged([grid.values(method, task, metric) for task in own]) for own in sets])


def averaged(cells: Sequence[BySeed]) -> BySeed:
    """The mean over the cells, for each seed that all of them have."""
    seeds = [seed for seed in cells[0] if all(seed in cell for cell in cells)] if cells else []
    return {seed: mean(cell[seed] for cell in cells) for seed in seeds}
