"""What it takes to stay proven for a year: `python -m benchmarks.year [SET...]`

Each week brings 200 images, and each month a new model. A person does what the project advises.
No real set has that many images, so each is made up: a class's mean, and a blend of how two of its
real images differ from that. It reads the images from IDA_DATA_MIRROR.
"""

import csv
import shlex
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ida
from benchmarks.people import Embedded, real_sets

WEEKS, IMAGES, MAX_ERROR = 52, 200, 5

_FIRST_WEEKS, _WEEKS_A_MONTH, _MONTHLY_ANSWERS, _MOST_STEPS = 4, 4, 10, 12


class Year:
    def __init__(self, source: Embedded, target: Embedded, seed: int) -> None:
        self._target, self._random = target, np.random.default_rng(seed)
        self._truth: dict[str, str] = {}
        self.checks = 0
        np.savez("source", features=source.rows, labels=source.labels)
        ida.adapt("source.npz", self._batch("start", _FIRST_WEEKS * IMAGES), "project", seed=seed)

    def _batch(self, name: str, count: int) -> str:
        rows, labels = self._target
        first = self._random.integers(len(rows), size=count)
        second = [self._random.choice(np.flatnonzero(labels == labels[row])) for row in first]
        means = np.stack([rows[labels == labels[row]].mean(0) for row in first])
        angles = self._random.uniform(np.pi / 6, np.pi / 3, (count, 1))
        blend = np.cos(angles) * (rows[first] - means) + np.sin(angles) * (rows[second] - means)
        np.savez(name, features=means + blend)
        self._truth |= {f"{name}.npz#{n}": str(label) for n, label in enumerate(labels[first])}
        return f"{name}.npz"

    def _answer(self, count: int, check: bool) -> None:
        asked = ida.label("project", count, check=check)
        with Path(asked.table).open("w", newline="", encoding="utf-8") as file:
            rows = ((path, self._truth[path]) for path in asked.paths)
            csv.writer(file).writerows([("path", "label"), *rows])
        self.checks += len(asked.paths) * check

    def follow_advice(self) -> bool:
        """Return whether every batch is proven at the wanted error."""
        for _ in range(_MOST_STEPS):
            status = ida.status("project")
            verb, _, *options = shlex.split(status.next_step.rpartition(": ida ")[2])
            if "--register" in options:
                return status.certificate is not None
            if verb == "label":
                self._answer(int(options[1]), "--check" in options)
            elif verb == "adapt":
                ida.adapt("project")
            elif options == ["--max-error", str(MAX_ERROR)]:
                ida.certify("project", MAX_ERROR)
            else:
                break
        return False

    def week(self, number: int) -> bool:
        ida.refresh("project", self._batch(f"week-{number}", IMAGES))
        if number % _WEEKS_A_MONTH == 0:
            self._answer(_MONTHLY_ANSWERS, check=False)
        return self.follow_advice()


def main() -> None:
    for name, source, target in real_sets(sys.argv[1:] or ["steel", "signs"]):
        with TemporaryDirectory() as scratch, chdir(scratch):
            year = Year(source, target, seed=0)
            year.follow_advice()
            first = year.checks
            proven = sum(year.week(number) for number in range(1, WEEKS + 1))
        weekly = (year.checks - first) / WEEKS
        print(f"{name}: {first} checks at first, then {weekly:.1f} a week; {proven} weeks proven")


if __name__ == "__main__":
    main()
