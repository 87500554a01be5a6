"""The default's accuracy on vectors, what each of its constants is worth, and its accuracy when
they are chosen with one data set left out: `python -m benchmarks.constants [GROUP...]`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch

from benchmarks.tasks import GROUPS, Task, tasks
from ida.adapting import constants

VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no clusters": {"VOTE": 0.0},
    "no class prior": {"PRIOR": 0.0},
    "always clustered and recognised": {"DOUBTFUL": -2.0, "CLEAR": -1.0},
    "never coarse": {"COARSE": 0.0},
    "two rounds": {"ROUNDS": 2},
    "sharpness 5": {"SHARPNESS": 5.0},
    "ridge 0.5": {"RIDGE": 0.5},
    "locality 3": {"LOCALITY": 3.0},
}


def figures(task: Task, seed: int) -> dict[str, float]:
    adapter = task.adapter(seed)
    nothing = torch.full_like(task.truth, -1)
    drawn = torch.randperm(len(nothing), generator=torch.Generator().manual_seed(seed))
    answers = {str(count): task.answered(adapter, count, seed) for count in (0, 10, 30, 100)}
    answers["30 singly"] = task.answered(adapter, 30, seed, at_once=1)
    for count in (30, 60):
        answers[f"{count} at random"] = task.truth.where(drawn < min(count, len(drawn) // 2), -1)
    found = {name: task.accuracy(adapter.fit(given), given) for name, given in answers.items()}
    found["least gain"] = min(
        found[n] - task.accuracy(adapter.fit(), answers[n]) for n in ("10", "30", "100")
    )
    weight, bias = adapter.source_only()
    right = (task.target @ weight.T + bias).argmax(1) == task.truth
    found["source only"] = 100 * float(right.float().mean())
    if task.names is not None:
        alone = task._replace(source=task.source[:0], labels=task.labels[:0])
        found["names alone"] = task.accuracy(alone.adapter(seed).fit(), nothing)
    return found


def lead_of_seen(task: Task, count: int) -> float:
    """The accuracy on images that were adapted to, unanswered, less that on others. Each half of
    the target takes each part in turn."""
    order = torch.randperm(len(task.truth), generator=torch.Generator().manual_seed(0))
    lead = 0.0
    for seen, unseen in [(order[::2], order[1::2]), (order[1::2], order[::2])]:
        half = task._replace(target=task.target[seen], truth=task.truth[seen])
        # At random, so that both parts stay draws from the whole target.
        given = half.truth.where(torch.arange(len(seen)) < min(count, len(seen) // 2), -1)
        found = half.adapter().fit(given)
        right = (task.target[unseen] @ found.weight.T + found.bias).argmax(1) == task.truth[unseen]
        lead += (half.accuracy(found, given) - 100 * float(right.float().mean())) / 2
    return lead


def ablation(task: Task) -> Iterator[tuple[str, str, int, float]]:
    for variant, changes in VARIANTS.items():
        with patch.dict(vars(constants), changes):
            adapter = task.adapter()
            answers = {count: task.answered(adapter, count) for count in (0, 30)}
            found = {n: task.accuracy(adapter.fit(given), given) for n, given in answers.items()}
        yield from ((task.data, variant, count, accuracy) for count, accuracy in found.items())


def with_left_out(rows: Sequence[tuple[str, str, int, float]]) -> pd.DataFrame:
    """A last row gives each set's accuracy under the variant that is best on the other sets."""
    frame = pd.DataFrame(rows, columns=["data", "variant", "labels", "accuracy"])
    table = frame.pivot_table("accuracy", "variant", ["labels", "data"], sort=False).sort_index(
        axis=1
    )
    best = {data: table.drop(columns=data, level=1).mean(axis=1).idxmax() for data in frame.data}
    table.loc["left out"] = [table.loc[best[column[1]], column] for column in table.columns]
    return table


def main() -> None:
    every = list(tasks(*sys.argv[1:] or GROUPS))
    rows = [{"data": t.data, **figures(t, seed)} for t in every for seed in range(3)]
    print(pd.DataFrame(rows).groupby("data", sort=False).mean().T.round(1).to_string())
    leads = [{"data": t.data, **{str(n): lead_of_seen(t, n) for n in (0, 30)}} for t in every]
    print(pd.DataFrame(leads).groupby("data", sort=False).mean().T.round(1).to_string())
    print(with_left_out([row for task in every for row in ablation(task)]).round(1).to_string())


if __name__ == "__main__":
    main()
