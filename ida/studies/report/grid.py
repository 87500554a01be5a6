"""A study's results, grouped as its tables are."""

import re
from typing import NamedTuple

from pandas import DataFrame

_DATA_NAMES = {
    "": "your domains",
    "digits": "digits",
    "office31": "Office-31",
    "office-caltech10": "Office-Caltech10",
    "office-home": "Office-Home",
    "real-shifts": "real shifts",
}


class Grid(NamedTuple):
    """The results of one experiment on one data set."""

    experiment: str
    data: str
    shift: str
    rows: DataFrame

    @property
    def subject(self) -> str:
        name = _DATA_NAMES[self.data]
        if "labels=" in self.shift:
            return f"{name}, {self.shift}"
        return f"{name}, {self.shift} targets" if self.shift else name

    def short_name(self, task: str) -> str:
        """The paper's A→W on the Office data, and the full names elsewhere."""
        name = task.removesuffix(f" {self.shift}")
        if not self.data.startswith("office") or self.experiment == "wide-gaps":
            return name.replace("->", " → ")
        letters = 2 if self.data == "office-home" else 1
        name = name.replace("->", "→").replace("+", ",").replace("real_world", "rw")
        return re.sub("[a-z-]+", lambda domain: domain[0][:letters].title(), name)


def grids_of(results: DataFrame) -> list[Grid]:
    groups = results.groupby(["experiment", "data", "shift"], sort=False)
    return [Grid(experiment, data, shift, rows) for (experiment, data, shift), rows in groups]
