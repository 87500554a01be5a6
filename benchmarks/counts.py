"""The share of a target that is counted under a wrong class: `python -m benchmarks.counts`

On each real shift, at three seeds with twenty draws of the check answers each. It reads the images
from IDA_DATA_MIRROR.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.tasks import Task, tasks
from ida.evidence.counts import PRIOR_ANSWERS, confusion_rates

_DRAWS = 20
_PRIORS = (1.0, 2.0, PRIOR_ANSWERS, 8.0, 16.0)


def miscounted(task: Task, seed: int) -> Iterator[tuple[int, int, str, float]]:
    """The teaching answers, the check answers, the way of counting, and its error in percent."""
    adapter = task.adapter(seed)
    truth = task.truth.numpy()
    generator = np.random.default_rng(seed)
    for taught in (0, 30):
        answers = task.answered(adapter, taught, seed, at_once=10)
        p = adapter.fit(answers).probabilities.numpy()
        given = answers.numpy()
        said = p.argmax(1)
        classes = np.eye(p.shape[1])

        def error(shares: NDArray[Any], classes: NDArray[Any] = classes) -> float:
            return 50 * float(np.abs(shares - classes[truth].mean(0)).sum())

        # A check may not reach a taught image, so the smallest targets have fewer.
        for checks, _ in product((30, 100), range(_DRAWS)):
            drawn = generator.permutation(np.flatnonzero(given < 0))[: min(checks, len(truth) // 2)]
            is_drawn = np.isin(np.arange(len(truth)), drawn)
            known = np.where(is_drawn, truth, given)
            yield taught, checks, "the model's labels", error(classes[said].mean(0))
            yield taught, checks, "the checks alone", error(classes[truth[drawn]].mean(0))
            for prior in _PRIORS:
                chances = confusion_rates(p, said, known, is_drawn, prior)
                yield taught, checks, f"prior {prior:g}", error(chances.mean(0))


def main() -> None:
    rows = [(t.data, *row) for t in tasks("shifts") for s in range(3) for row in miscounted(t, s)]
    found = pd.DataFrame(rows, columns=["data", "taught", "checks", "way", "error"])
    table = found.pivot_table("error", ["taught", "checks", "way"], "data")
    priors = table[table.index.get_level_values("way").str.startswith("prior")]
    best = {
        data: priors.drop(columns=data).mean(axis=1).groupby("way").mean().idxmin()
        for data in table
    }
    for case in product((0, 30), (30, 100)):
        table.loc[(*case, "prior chosen with the set left out")] = [
            table.loc[(*case, best[data]), data] for data in table
        ]
    print(table.assign(mean=table.mean(axis=1)).sort_index().round(1).to_string())


if __name__ == "__main__":
    main()
