"""How far the verdict can be trusted: `python -m benchmarks.verdict`.

It scores the estimate, and beside it a line that is fitted with each data set left out in turn.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from benchmarks.tasks import GROUPS, Task, tasks
from ida.adapting.agreement import HIGHEST, LINE
from ida.evidence.verdict import BAD, GOOD, judge_fit, pessimistic

_SIGNS = [sign for sign in LINE if sign != "intercept"]


def with_new_looks(task: Task) -> Task | None:
    """The source lacks a quarter of the classes, whose target images count as the others."""
    if task.names is None or len(task.names) < 4:
        return None
    kept = len(task.names) - len(task.names) // 4
    rows = task.labels < kept
    return task._replace(
        source=task.source[rows],
        labels=task.labels[rows],
        truth=task.truth % kept,
        names=task.names[:kept],
    )


def cases(task: Task) -> Iterator[dict[str, object]]:
    adapter = task.adapter()
    for count in (0, 30):
        given = task.answered(adapter, count)
        fit = adapter.fit(given)
        verdict = judge_fit(fit)
        yield {
            "data": task.data,
            "labels": count,
            "accuracy": task.accuracy(fit, given),
            "chance": 100 / len(fit.bias),
            "estimate": verdict.estimated_accuracy,
            **verdict.agreement_scores,
        }


def fitted(rows: pd.DataFrame) -> LinearRegression:
    """Each data set counts alike."""
    weights = 1 / rows.groupby("data").data.transform("size")
    return LinearRegression().fit(rows[_SIGNS], rows.accuracy, weights)


def report(rows: pd.DataFrame, usual: pd.DataFrame) -> None:
    """Judge the estimates of `rows`, and those of lines from the other sets' `usual` tasks."""
    estimates = pd.Series(np.nan, rows.index)
    for data, own in rows.groupby("data"):
        estimates[own.index] = fitted(usual[usual.data != data]).predict(own[_SIGNS])
    rows = rows.assign(left_out=(estimates.clip(rows.chance, HIGHEST) - rows.accuracy).abs())
    rows["excess"] = rows.estimate - rows.accuracy
    rows["error"] = rows.excess.abs()
    rows["too_high"] = rows.accuracy < list(map(pessimistic, rows.estimate, rows.labels))
    table = rows.groupby(["labels", "data"]).agg(
        tasks=("error", "size"),
        mean_error=("error", "mean"),
        largest_error=("error", "max"),
        mean_excess=("excess", "mean"),
        mean_error_left_out=("left_out", "mean"),
        below_pessimistic=("too_high", "sum"),
    )
    print(table.round(1).to_string())
    bands = pd.cut(rows.accuracy, [0, 60, 80, 85, 100])
    print(
        pd.crosstab([rows.labels, bands], pd.cut(rows.estimate, [0, BAD, GOOD, 101], right=False))
    )


def main() -> None:
    every = list(tasks(*GROUPS))
    usual = pd.DataFrame(case for task in every for case in cases(task))
    line = fitted(usual)
    print(f"All sets give {line.intercept_:.0f} and {line.coef_.round()} for {_SIGNS}.")
    report(usual, usual)
    print("With kinds of images that the source lacks:")
    changed = filter(None, map(with_new_looks, every))
    report(pd.DataFrame(case for task in changed for case in cases(task)), usual)


if __name__ == "__main__":
    main()
