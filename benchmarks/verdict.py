"""How far the verdict can be trusted: `python -m benchmarks.verdict`.

It fits the line from the signs to the accuracy, with each data set left out in turn.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from benchmarks.constants import Task, tasks
from ida.adapting.signs import HIGHEST, LINE
from ida.evidence.verdict import judge_fit, name_for

_SIGNS = [sign for sign in LINE if sign != "intercept"]


def cases(task: Task) -> Iterator[dict[str, object]]:
    adapter = task.adapter()
    for count in (0, 30):
        given = task.answered(adapter, count)
        fit = adapter.fit(given)
        about = {"data": task.data, "labels": count, "accuracy": task.accuracy(fit, given)}
        yield {**about, "chance": 100 / len(fit.bias), **judge_fit(fit).signs}


def fitted(rows: pd.DataFrame) -> LinearRegression:
    """Each data set counts alike."""
    weights = 1 / rows.groupby("data").data.transform("size")
    return LinearRegression().fit(rows[_SIGNS], rows.accuracy, weights)


def report(rows: pd.DataFrame) -> None:
    line, estimates = fitted(rows), pd.Series(np.nan, rows.index)
    print(f"All sets give {line.intercept_:.0f} and {line.coef_.round()} for {_SIGNS}.")
    for _, own in rows.groupby("data"):
        estimates[own.index] = fitted(rows.drop(own.index)).predict(own[_SIGNS])
    estimates = estimates.clip(rows.chance, HIGHEST)
    errors = (estimates - rows.accuracy).abs().groupby([rows.labels, rows.data])
    print(errors.agg(["mean", "max", "size"]).round(1))
    bands = pd.cut(rows.accuracy, [0, 50, 60, 85, 100])
    print(pd.crosstab([rows.labels, bands], estimates.map(name_for)))


if __name__ == "__main__":
    report(pd.DataFrame([case for task in tasks() for case in cases(task)]))
