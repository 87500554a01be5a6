"""What 330 answers prove when they are spent as the project advises: `python -m benchmarks.advice`

The default is taught on one half of a real shift's target. The other half is the world, from which
the check answers are drawn with replacement. A person proves 5 % when told to, and stops once it is
proven; when the answers run out, they try with what they have. No proof counts as 0.

A last row has people follow the advice in a project, on one task of each set. Its target has only a
few hundred images, so checks soon pass training answers. It reads the images from IDA_DATA_MIRROR.
"""

import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from benchmarks.embedded import Embedded, real_sets
from benchmarks.people import Person
from benchmarks.tasks import Task, tasks
from ida.adapting.queries import choose
from ida.data.inputs import read_domain
from ida.evidence import advice, risk
from ida.evidence.advice import USUAL_ERROR, Position, advise
from ida.evidence.tally import Mistakes, Tally, thresholds_for

BUDGET = 330
USERS_A_HALF = 30
VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "teach 60 at most": {"_ENOUGH_TAUGHT": 60, "_MOST_TAUGHT": 60},
    "teach 90 at most": {"_MOST_TAUGHT": 90},
    "teach 120": {"_ENOUGH_TAUGHT": 120, "_MOST_TAUGHT": 120},
    "teach 150": {"_ENOUGH_TAUGHT": 150, "_MOST_TAUGHT": 150},
}
_CHECKABLE = 1000
_PROJECTS = 20
_FOUR = ["blood", "fruit", "solar", "steel"]
_FIXED = (30, 60, 90, 120)


class Half:
    """The models that teaching on one half gives, as they do on the other."""

    def __init__(self, task: Task, half: int) -> None:
        order = torch.randperm(len(task.truth), generator=torch.Generator().manual_seed(0))
        self._task = task
        self._world = order[half::2]
        self._allowed = torch.ones(len(order), dtype=torch.bool).index_fill(0, self._world, False)
        self._adapter = task.adapter()
        self._given = torch.full_like(task.truth, -1)
        self.teachable = int(self._allowed.sum())
        self._order: list[int] = []
        self.after = cache(self._after)

    def _after(self, taught: int) -> tuple[Mistakes, NDArray[np.float32]]:
        """The model's mistakes in the world, and its margins in the whole target."""
        truth = self._task.truth
        while len(self._order) < taught:
            fit = self._adapter.fit(self._given)
            asked = self._given >= 0
            rows = choose(fit, advice.ROUND, self._allowed, asked)
            self._given[rows] = truth[rows]
            self._order += rows
        given = torch.full_like(truth, -1)
        given[self._order[:taught]] = truth[self._order[:taught]]
        best = self._adapter.fit(given).probabilities.topk(2)
        margins = F.relu(-best.values.diff()[:, 0])
        is_wrong = best.indices[:, 0] != truth
        return Mistakes(
            margins[self._world].numpy(), is_wrong[self._world].numpy()
        ), margins.numpy()

    def tally(self, taught: int, drawn: NDArray[np.intp]) -> Tally:
        world, margins = self.after(taught)
        checks = Mistakes(world.margins[drawn], world[1][drawn])
        return Tally.of([checks], thresholds_for(margins), margins)

    def answered(self, taught: int, drawn: NDArray[np.intp]) -> float:
        """The share of the world, in percent, under the proof from these answers."""
        tally = self.tally(taught, drawn)
        if (best := int(risk.widest(tally.passes(USUAL_ERROR, 0)))) < 0:
            return 0.0
        return 100 * float((self.after(taught)[0].margins >= tally.thresholds[best]).mean())

    def advised(self, draws: NDArray[np.intp]) -> tuple[float, int]:
        """The share that is answered in the end, and the answers that were spent."""
        taught = checked = 0
        while left := BUDGET - taught - checked:
            tally = self.tally(taught, draws[:checked]) if checked else None
            # The project does not know how many answers the person will give.
            step = advise(Position(taught, self.teachable - taught, _CHECKABLE - checked, tally))
            if step.kind == "teach":
                taught += min(left, step.answers)
            elif step.kind == "check":
                checked += min(left, step.answers)
            else:
                break
        return self.answered(taught, draws[:checked]), taught + checked


def simulate(task: Task) -> Iterator[tuple[str, str, float]]:
    for number in (0, 1):
        half = Half(task, number)
        generator = np.random.default_rng(number)
        size = len(half.after(0)[0].margins)
        for draws in generator.integers(size, size=(USERS_A_HALF, BUDGET)):
            for taught in _FIXED:
                share = half.answered(min(taught, half.teachable), draws[: BUDGET - taught])
                yield task.data, f"{taught} teach, and the rest check", share
            for variant, changes in VARIANTS.items():
                with patch.dict(vars(advice), changes):
                    share, spent = half.advised(draws)
                yield task.data, variant, share
                if not changes:
                    yield task.data, "answers spent", spent


def in_projects(source: Embedded, target: Embedded) -> float:
    """The mean share of new images that the certificates give."""
    shares = []
    with TemporaryDirectory() as scratch:
        world = Path(scratch)
        np.savez(world / "source", features=source.rows, labels=source.labels)
        np.savez(world / "first", features=target.rows)
        images = (sample.digest for sample in read_domain(world / "first.npz").samples)
        truth = dict(zip(images, target.labels.tolist(), strict=True))
        for seed in range(_PROJECTS):
            shares.append(Person(world, truth, seed).follow_advice(BUDGET))
            shutil.rmtree(world / "project", ignore_errors=True)
    return float(np.mean(shares))


def main() -> None:
    rows = [row for task in tasks("shifts") for row in simulate(task)]
    table = pd.DataFrame(rows, columns=["data", "way", "share"]).pivot_table("share", "way", "data")
    tried = table.loc[list(VARIANTS)]
    table.loc["chosen with the set left out"] = [
        tried.loc[tried.drop(columns=data).mean(axis=1).idxmax(), data] for data in table
    ]
    table.loc["in a project"] = [in_projects(*both) for _, *both in real_sets(list(table))]
    print(table.assign(four=table[_FOUR].mean(axis=1)).round(1).to_string())


if __name__ == "__main__":
    main()
