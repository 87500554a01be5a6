"""What it takes to stay proven for a year: `python -m benchmarks.year [SET...]`

Each week brings 200 images, and each month a new model. A person does what the project advises.
Then, in a project of its own, forty bad weeks come one by one, and each is retired again.

No real set has that many images, so each is made up: a class's mean, and a blend of how two of its
real images differ from that. It reads the images from IDA_DATA_MIRROR.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from benchmarks.embedded import Embedded, real_sets
from ida.actions.assessment import Assessment
from ida.actions.learning import Learner
from ida.actions.teaching import ask_checks, most_useful, review
from ida.data.inputs import read_domain
from ida.fitting.fitters import DefaultFitter
from ida.project.project import Project
from ida.workspace import Workspace

WEEKS = 52
IMAGES = 200
MAX_ERROR = 5
BAD_WEEKS = 40
BAD_ERROR = 0.25

_WEEKS_A_MONTH = 4
_MONTHLY_ANSWERS = 10
_MOST_STEPS = 20


class Site:
    """A project, the images that come to it, and a person who knows their classes."""

    def __init__(self, folder: Path, source: Embedded, target: Embedded, weeks: int) -> None:
        """It starts with the images of so many `weeks`."""
        self._folder = folder
        self._target = target
        self._random = np.random.default_rng(0)
        self._truth: dict[str, str] = {}
        self.checks = self.taught = 0
        np.savez(folder / "source", features=source.rows, labels=source.labels)
        self.project = Project(folder / "project", Workspace(folder), is_new=True)
        self.project.start(folder / "source.npz", self._batch("start", weeks * IMAGES))
        self._learner = Learner(self.project)

    def _batch(self, name: str, count: int, misleading: float = 0) -> Path:
        """A `misleading` share of the images is of another class than it seems."""
        rows, labels = self._target
        classes, numbers = np.unique(labels, return_inverse=True)
        members = [np.flatnonzero(numbers == number) for number in range(len(classes))]
        first = self._random.integers(len(rows), size=count)
        second = [self._random.choice(members[number]) for number in numbers[first]]
        means = np.stack([rows[own].mean(0) for own in members])[numbers[first]]
        angles = self._random.uniform(np.pi / 12, np.pi / 6, (count, 1))
        blend = np.cos(angles) * (rows[first] - means) + np.sin(angles) * (rows[second] - means)
        np.savez(file := self._folder / f"{name}.npz", features=means + blend)
        truth = classes[numbers[first] - (self._random.random(count) < misleading)]
        images = (sample.digest for sample in read_domain(file).samples)
        self._truth |= dict(zip(images, truth.tolist(), strict=True))
        return file

    def add(self, name: str, misleading: float = 0) -> None:
        self.project.extend((), self._batch(name, IMAGES, misleading))

    def assessment(self) -> Assessment:
        found = Assessment(self._learner, self._learner.latest())
        self.project.log.add()
        return found

    def teach(self, count: int) -> None:
        fitted = self._learner.latest().applied
        state = self.project.state()
        chosen = most_useful(fitted, state, self._learner.group, set(state.history.given), count)
        review(self.project, {image: self._truth[image] for image in chosen}, "teach")
        self.taught += len(chosen)

    def check(self, count: int) -> None:
        asked = ask_checks(self.project, self._learner.group, count, for_a_table=True)
        review(self.project, {image: self._truth[image] for image in asked}, "check")
        self.checks += len(asked)

    def follow_advice(self) -> Assessment | None:
        """None unless every batch comes to be proven at the wanted error."""
        for _ in range(_MOST_STEPS):
            assessment = self.assessment()
            step = assessment.step
            if step.kind == "ship":
                return assessment
            if step.kind == "teach":
                self.teach(step.answers)
            elif step.kind == "check":
                self.check(step.answers)
            elif step.kind == "prove":
                self._learner.prover(assessment.learned).attempt(MAX_ERROR)
            else:
                break
        return None

    def truly(self, assessment: Assessment) -> tuple[float, float]:
        """The share of the target that the model answers, and its error there, in percent."""
        said = assessment.model.decide(assessment.scores).labels
        rows = assessment.state.inputs.rows
        wrong = [said[row] != self._truth[image] for image, row in rows.items() if said[row]]
        return 100 * len(wrong) / len(rows), 100 * float(np.mean(wrong))


def year(site: Site, weeks: int = WEEKS) -> dict[str, float]:
    site.follow_advice()
    checks = site.checks
    taught = site.taught
    proven = []
    for number in range(1, weeks + 1):
        site.add(f"week-{number}")
        if number % _WEEKS_A_MONTH == 0:
            site.teach(_MONTHLY_ANSWERS)
        if assessment := site.follow_advice():
            proven.append(site.truly(assessment))
    return {
        "checks at first": checks,
        "checks a week": (site.checks - checks) / weeks,
        "teaching answers a week": (site.taught - taught) / weeks,
        "weeks proven": len(proven),
        "mean share answered": float(np.mean([share for share, _ in proven])),
        "largest true error": max(error for _, error in proven),
    }


def audit(site: Site, weeks: int = BAD_WEEKS) -> dict[str, float]:
    assert site.follow_advice()
    checks = site.checks
    called_out = 0
    for number in range(weeks):
        site.add(name := f"bad-{number}", BAD_ERROR)
        site.check(site.assessment().step.answers)
        called_out += site.assessment().refutation is not None
        site.project.change(lambda settings, name=name: settings.retiring([name]))  # type: ignore[misc]
    return {
        "checks a bad week": (site.checks - checks) / weeks,
        "percent called out": 100 * called_out / weeks,
    }


def main() -> None:
    for name, source, target in real_sets(sys.argv[1:] or ["steel", "signs"]):
        for simulation, first_weeks in ((year, 4), (audit, 13)):
            # Those five refits give only the share that a certificate shows. Here it is counted.
            spared = patch.object(DefaultFitter, "unseen_margins", return_value=None)
            with TemporaryDirectory() as scratch, spared:
                found = simulation(Site(Path(scratch), source, target, first_weeks))
            print(
                name,
                *(f"{kind} {value:.1f}" for kind, value in found.items()),
                sep=", ",
                flush=True,
            )


if __name__ == "__main__":
    main()
