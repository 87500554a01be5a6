"""How often a certificate is false, and how much it answers: `python -m benchmarks.certificates`

On each real shift, the default learns from chosen labels in one half of the target. The other half
is the world, with one image of each group of near-duplicates: simulated users draw their check
answers from it with replacement, and a certificate is false if the error there passes its limit.
Then the halves swap. It reads the images from IDA_DATA_MIRROR.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ida.data.inputs import read_domain
from ida.data.target_labels import TargetLabels
from ida.evidence import risk
from ida.evidence.tally import thresholds_for
from ida.fitting.fitted import Fitted, fit
from ida.fitting.run import Run
from ida.fitting.settings import run_settings
from ida.workspace import Workspace

USERS_A_HALF = 500
ROUND = 30
ROUNDS = 3
LOOKS = np.arange(20, 601, 20)
LIMITS = (0.03, 0.05, 0.1)


class World(NamedTuple):
    """What one model does on the half that it never learns from."""

    answers: NDArray[np.bool_]
    """For each image and threshold."""
    wrong: NDArray[np.bool_]

    @classmethod
    def of(cls, margin: NDArray[Any], wrong: NDArray[Any], rows: NDArray[Any]) -> "World":
        return cls(margin[rows, None] >= thresholds_for(margin), wrong[rows])

    @property
    def shares(self) -> NDArray[Any]:
        """By threshold, and last for no certificate."""
        return np.append(self.answers.mean(0), 0)

    @property
    def errors(self) -> NDArray[Any]:
        return np.append(self.answers[self.wrong].sum(0) / self.answers.sum(0).clip(1), 0)

    def proven(self, drawn: NDArray[Any], limit: float, attempt: int = 0) -> NDArray[np.intp]:
        """`drawn` counts how often each image came up, for each user and look."""
        tallies = (self.answers, self.answers & self.wrong[:, None])
        answered, wrong = (drawn @ tally.astype(np.float32) for tally in tallies)
        return risk.proven(answered, wrong, limit, attempt)


def worlds_of(fitted: Fitted, truth: NDArray[Any], half: int) -> list[World]:
    """After each round of teaching."""
    groups = fitted.training_index.target_groups
    samples = fitted.run.target.samples
    teaches = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2 == half
    rows = np.unique(groups, return_index=True)[1]
    asked = np.zeros(len(truth), bool)
    worlds = []
    for _ in range(ROUNDS):
        asked[fitted.questions(ROUND, teaches & ~asked, asked, seed=0)] = True
        given = {samples[i].key: fitted.run.classes[truth[i]] for i in np.flatnonzero(asked)}
        fitted = fitted.with_labels(TargetLabels(given))
        wrong = fitted.decisions.classes != truth
        worlds.append(World.of(fitted.scores.margin, wrong, rows[~teaches[rows]]))
    return worlds


def simulate(worlds: list[World], seed: int) -> dict[str, float]:
    first = worlds[0]
    count = len(worlds[0].wrong)
    size = (USERS_A_HALF, len(LOOKS))
    generator = np.random.default_rng(seed)
    drawn = generator.multinomial(LOOKS[0], [1 / count] * count, size).cumsum(1, dtype=np.float32)
    tried = [(w, limit, w.proven(drawn, limit)) for w in worlds for limit in LIMITS]
    at_5 = tried[1][2][:, LOOKS == 300]
    at_10 = tried[2][2][:, LOOKS == 100]
    found = {
        "accuracy": 1 - first.wrong.mean(),
        "possible at 5": first.shares[first.errors <= 0.05].max(),
        "answered at 5": first.shares[at_5].mean(),
        "possible at 10": first.shares[first.errors <= 0.1].max(),
        "answered at 10": first.shares[at_10].mean(),
    }

    def misled(tries: Iterable[tuple[World, float, NDArray[np.intp]]]) -> float:
        """The users who hold a false certificate at any of the looks."""
        false = [(world.errors[best] > limit).any(1) for world, limit, best in tries]
        return float(np.any(false, 0).mean())

    again = [
        [(w, limit, w.proven(drawn, limit, attempt)) for attempt, w in enumerate(worlds)]
        for limit in LIMITS[1:]
    ]
    found["false, impatient"] = max(misled([one]) for one in tried[: len(LIMITS)])
    found["false, retraining"] = max(map(misled, again))
    found["false, uncharged"] = misled(tried)
    return {name: 100 * value for name, value in found.items()}


def tasks() -> Iterator[tuple[str, Fitted, NDArray[np.int64]]]:
    shifts = Path(os.environ["IDA_DATA_MIRROR"], "shifts")
    for folder in sorted(path for path in shifts.iterdir() if path.is_dir()):
        domains = [read_domain(d) for d in sorted(folder.iterdir()) if "unknown" not in d.name]
        for source, target in permutations(domains, 2):
            run = Run(source, target.unlabelled(), "auto", 0, run_settings({}), Workspace())
            yield folder.name, fit(run), target.class_numbers(run.classes)


def main() -> None:
    rows = [
        {"set": name, "task": f"{fitted.run.source.name}->{fitted.run.target.name}"}
        | {"images": len(truth), "groups": len(set(fitted.training_index.target_groups))}
        | simulate(worlds_of(fitted, truth, half), half)
        for name, fitted, truth in tasks()
        for half in (0, 1)
    ]
    table = pd.DataFrame(rows).groupby(["set", "task"]).mean()
    print(table.round(1).to_string(), table.groupby("set").mean().round(1).to_string(), sep="\n")
    four = table["answered at 5"].groupby("set").mean()[["blood", "fruit", "solar", "steel"]]
    six = table[table.images >= 250]["answered at 10"].groupby("set").mean()
    print(f"Answered at 5 % with 300 check labels, four sets: {four.mean():.1f} %")
    print(f"Answered at 10 % with 100 check labels, six sets: {six.mean():.1f} %")
    print(f"False certificates, on the worst task:\n{table.filter(like='false').max().round(1)}")


if __name__ == "__main__":
    main()
