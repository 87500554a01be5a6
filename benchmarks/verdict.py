"""How far the verdict can be trusted: `python -m benchmarks.verdict RESULTS.csv...`

It reads the results of the study real-shifts, one file for each backbone, and fits the line from
the signs to the accuracy with each data set left out in turn.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from ida.evidence.verdict import HIGHEST, LINE, name_for
from ida.studies.datasets.real_shifts import SET_OF_DOMAIN

_SIGNS = [sign for sign in LINE if sign != "intercept"]
_EXPERIMENTS = ["real-shifts", "one-to-one", "wide-gaps"]


def tasks_of(file: str) -> pd.DataFrame:
    """A row for each plain task of `auto`, with its means over the seeds."""
    rows = pd.read_csv(file)
    plain = ~rows.task.str.contains(" ")
    rows = rows[rows.experiment.isin(_EXPERIMENTS) & (rows.method == "auto") & plain]
    tasks = rows.pivot_table("value", ["experiment", "task"], "metric").reset_index()
    sources = tasks.task.str.partition("->")[0]
    return tasks.assign(file=file, data=sources.map(SET_OF_DOMAIN).fillna(tasks.experiment))


def fitted(tasks: pd.DataFrame) -> LinearRegression:
    """Each data set counts alike."""
    weights = 1 / tasks.groupby("data").task.transform("size")
    return LinearRegression().fit(tasks[_SIGNS], tasks.target_accuracy, weights)


def with_left_out(tasks: pd.DataFrame) -> pd.DataFrame:
    estimates = pd.Series(np.nan, tasks.index)
    for _, own in tasks.groupby("data"):
        estimates[own.index] = fitted(tasks.drop(own.index)).predict(own[_SIGNS])
    return tasks.assign(left_out=estimates.clip(0, HIGHEST))


def main(files: list[str]) -> None:
    tasks = with_left_out(pd.concat(map(tasks_of, files), ignore_index=True))
    line = fitted(tasks)
    print(f"All sets give {line.intercept_:.0f} and {line.coef_.round()} for {_SIGNS}.")
    tasks = tasks[tasks.experiment != "wide-gaps"]
    bands = pd.cut(tasks.target_accuracy, [0, 50, 60, 85, 100]).rename("accuracy")
    for column in ("estimated_accuracy", "left_out"):
        errors = (tasks[column] - tasks.target_accuracy).abs().groupby(tasks.file)
        print(f"\n{column}\n{errors.agg(['mean', 'max', 'size']).round(1)}")
        print(pd.crosstab([tasks.file, bands], tasks[column].map(name_for)))


if __name__ == "__main__":
    main(sys.argv[1:])
