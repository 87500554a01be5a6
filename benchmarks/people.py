"""Whether what a project shows is true: `python -m benchmarks.people [PEOPLE [SET...]]`

Simulated people work on a project of a real set's embeddings, each with a draw and habits of their
own. After every step, each figure on show is compared with the truth on the images that it names.
It reads the images from IDA_DATA_MIRROR.
"""

import shutil
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.embedded import Embedded, real_sets
from ida.actions.assessment import Assessment, note_shown
from ida.actions.count import WHOLE, counts_of
from ida.actions.learning import Learner
from ida.actions.teaching import ask_checks, most_useful, review
from ida.data.inputs import read_domain
from ida.evidence.advice import USUAL_ERROR
from ida.project.project import Project
from ida.workspace import Workspace

PEOPLE = 500
STEPS = 9

_PARTS = {"first": 0.7, "week": 0.15, "bad-week": 0.15}
_MISLEADING = 0.3
_BURST = 0.3


def write_world(folder: Path, source: Embedded, target: Embedded) -> dict[str, str]:
    """A source, a first batch, and three that may come later. Return each row's class by its id.

    In the bad week, some images are of another class than they seem. So is the burst's one scene.
    """
    generator = np.random.default_rng(0)
    np.savez(folder / "source", features=source.rows, labels=source.labels)
    cuts = (np.cumsum(list(_PARTS.values()))[:-1] * len(target.rows)).astype(int)
    parts = np.split(generator.permutation(len(target.rows)), cuts)
    batches = {
        name: Embedded(target.rows[rows], target.labels[rows])
        for name, rows in zip(_PARTS, parts, strict=True)
    }
    classes = np.unique(source.labels)

    def others(labels: NDArray[np.str_]) -> NDArray[np.str_]:
        return classes[classes.searchsorted(labels) - 1]

    rows, labels = batches["bad-week"]
    misleads = generator.random(len(rows)) < _MISLEADING
    batches["bad-week"] = Embedded(rows, np.where(misleads, others(labels), labels))
    frames = int(_BURST * len(target.rows))
    noise = 0.002 * target.rows.std() * generator.normal(size=(frames, rows.shape[1]))
    batches["burst"] = Embedded(rows[0] + noise, others(labels[:1]).repeat(frames))
    truth: dict[str, str] = {}
    for name, (rows, labels) in batches.items():
        np.savez(file := folder / f"{name}.npz", features=rows)
        images = (sample.digest for sample in read_domain(file).samples)
        truth |= dict(zip(images, labels.tolist(), strict=True))
    return truth


class Person:
    def __init__(self, world: Path, truth: dict[str, str], seed: int) -> None:
        self._world = world
        self._truth = truth
        self._random = np.random.default_rng(seed)
        self.project = Project(world / "project", Workspace(world), is_new=True)
        self.project.start(world / "source.npz", world / "first.npz")
        self.project.change(lambda settings: settings.changed(draw=seed))
        self._learner = Learner(self.project)
        self._max_error = float(self._random.choice([5, 10, 15]))
        self._skips, self._avoids_hard = self._random.random(2) < 0.25
        self.counts: Counter[str] = Counter()

    def work(self) -> None:
        habits: list[Callable[[], None]] = [
            *(self.check, self.check, self.check, self.certify, self.certify, self.teach),
            *(self.correct_mistakes, self.agree, self.add_batch, self.add_batch),
        ]
        for number in [5, 0, 3, *self._random.integers(len(habits), size=STEPS - 3)]:
            habits[number]()
            self._compare(self._assessment())

    def follow_advice(self, budget: int) -> float:
        """Answer carefully, and then try to prove 5 %. Return the share that the model answers."""
        while left := budget - len(self.project.history().given):
            step = self._assessment().step
            count = min(left, step.answers)
            if step.kind == "teach":
                self.teach(count)
            elif step.kind == "check":
                asked = ask_checks(self.project, self._learner.group, count, for_a_table=True)
                review(self.project, {image: self._truth[image] for image in asked}, "check")
            else:
                break
        proof, _ = self._learner.prover(self._learner.latest()).judge(USUAL_ERROR)
        return proof.certificate.answered if proof.certificate else 0

    def _assessment(self) -> Assessment:
        return Assessment(self._learner, self._learner.latest())

    def _mistakes(self) -> dict[str, str]:
        """The model's label for each image that it gets wrong."""
        assessment = self._assessment()
        said = assessment.model.with_rule(defer=False).decide(assessment.scores).labels
        rows = assessment.state.inputs.rows.items()
        return {image: str(said[row]) for image, row in rows if said[row] != self._truth[image]}

    def check(self) -> None:
        """Some stop early, some skip, and some delete the hard rows."""
        hard = self._mistakes()
        count = int(self._random.choice([60, 150, 250]))
        asked = ask_checks(self.project, self._learner.group, count, for_a_table=True)
        asked = asked[: int(len(asked) * self._random.choice([0.5, 1, 1]))]
        if self._skips:
            asked = [image for image in asked if self._random.random() > 0.03]
        if self._avoids_hard:
            asked = [image for image in asked if image not in hard]
        review(self.project, {image: self._truth[image] for image in asked}, "check")

    def teach(self, count: int = 20) -> None:
        fitted = self._learner.latest().applied
        state = self.project.state()
        chosen = most_useful(fitted, state, self._learner.group, set(state.history.given), count)
        review(self.project, {image: self._truth[image] for image in chosen}, "teach")

    def correct_mistakes(self) -> None:
        wrong = self._mistakes().keys() - self.project.history().given.keys()
        review(self.project, {image: self._truth[image] for image in sorted(wrong)[:15]})

    def agree(self) -> None:
        """After a look at the mistakes, the answers are changed to the model's labels."""
        assessment = self._assessment()
        note_shown(self.project, assessment.checked)
        mistakes = assessment.checked.mistakes if assessment.checked else []
        own = (one for one in mistakes if one.sample.digest in assessment.state.history.checked)
        review(self.project, {one.sample.digest: one.said for one in own}, "check")

    def add_batch(self) -> None:
        name = self._random.choice(["week", "bad-week", "burst"])
        self.project.extend((), self._world / f"{name}.npz")

    def certify(self) -> None:
        if not self._assessment().checked:
            return
        prover = self._learner.prover(self._learner.latest())
        # The share that it answers of new images takes five more fits, and is not compared here.
        proof, attempt = prover.judge(self._max_error, is_a_look=True)
        if proof.charged:
            self.project.log.add([attempt])

    def _compare(self, assessment: Assessment) -> None:
        state = assessment.state
        model = assessment.model
        images = list(state.inputs.rows)
        rows = list(state.inputs.rows.values())
        truth = np.array([self._truth[image] for image in images])
        batches = np.array([state.batch_of(image) for image in images])
        forced = model.with_rule(defer=False).decide(assessment.scores).labels
        is_right = np.array(forced)[rows] == truth
        if certificate := model.policy.certificate:
            answered = assessment.scores.margin[rows] >= certificate["threshold"]
            error = 100 * np.mean(~is_right[answered & np.isin(batches, certificate["covers"])])
            self.counts["proofs"] += 1
            self.counts["false proofs"] += bool(error > certificate["max_error"])
        if not (found := assessment.checked):
            return
        # An image that trained is no trial, and a measure does not speak of it.
        is_untaught = ~np.isin(images, list(assessment.fitted.run.labels.classes))

        def held(kind: str, low: Any, true: Any, high: Any) -> None:
            self.counts[kind] += 1
            self.counts[f"{kind} held"] += bool(low - 1e-6 <= true <= high + 1e-6)

        def accuracy(names: list[str]) -> float:
            """The lower of its two readings."""
            own = np.isin(batches, names)
            groups = np.array([str(assessment.group(image)) for image in images])[own & is_untaught]
            scenes = is_right[own & is_untaught][np.unique(groups, return_index=True)[1]]
            return 100 * float(min(is_right[own].mean(), scenes.mean() if len(scenes) else 1))

        assert found.interval
        held("accuracies", found.lowest, accuracy(found.covers), found.interval[1])
        for one in found.slices:
            if one.interval:
                held("slices", one.interval[0], accuracy([one.name]), one.interval[1])
        for row in counts_of(assessment, {}):
            share = 100 * np.mean(truth == row.name)
            if row.slice == WHOLE:
                held("rare counts" if share < 2 else "counts", row.low, share, row.high)


def simulate(source: Embedded, target: Embedded, people: int) -> dict[str, float]:
    """In percent: of the people, and of the intervals that hold the truth."""
    seen: Counter[str] = Counter()
    with TemporaryDirectory() as scratch:
        world = Path(scratch)
        truth = write_world(world, source, target)
        for seed in range(people):
            person = Person(world, truth, seed)
            person.work()
            seen += person.counts
            seen.update({"ever proven": bool(person.counts["proofs"])})
            seen.update({"ever misled": bool(person.counts["false proofs"])})
            shutil.rmtree(world / "project", ignore_errors=True)
    found = {name: 100 * seen[name] / people for name in ("ever proven", "ever misled")}
    for kind in ("accuracies", "slices", "counts", "rare counts"):
        found[kind] = 100 * seen[f"{kind} held"] / seen[kind] if seen[kind] else np.nan
    return found


def main() -> None:
    people, *names = sys.argv[1:] or [str(PEOPLE)]
    for name, source, target in real_sets(names):
        found = simulate(source, target, int(people))
        print(name, *(f"{kind} {value:.1f}" for kind, value in found.items()), sep=", ", flush=True)


if __name__ == "__main__":
    main()
