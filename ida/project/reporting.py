"""The report of `ida adapt`, for a user who may have no target labels."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ida.data.classes import class_key
from ida.data.domain import Domain, Sample
from ida.data.target_labels import UNKNOWN
from ida.evidence.accuracy import Evaluation
from ida.evidence.verdict import Verdict
from ida.models.model import Model, Scores
from ida.project.fitting.fitted import Fitted
from ida.project.source_faults import SourceFaults, find_source_faults, write_suspects
from ida.report.confusion import Confusion
from ida.report.glossary import explained
from ida.report.page import thumbnail, write_page

_MOST_GROUPED, _MOST_GROUPS, _MOST_IN_A_GROUP, _MOST_SUSPECTS = 2000, 12, 8, 20
_MOST_THUMBNAILS, _MOST_AT_EACH_END, _MOST_CHANGED, _MOST_CLASSES = 600, 4, 16, 1000
_ALIKE = 0.4
"""The cosine from which two unfamiliar images join a group."""


class Tile(NamedTuple):
    path: str
    name: str
    picture: str | None
    """None for a row of a feature file."""
    confidence: float | None


def write_report(
    path: Path,
    fitted: Fitted,
    *,
    verdict: Verdict,
    measure: Evaluation | None = None,
    labelled: Domain | None = None,
    notes: Sequence[str] = (),
    next_step: str = "",
    suspects_to: Path | None = None,
    hidden: Collection[str] = (),
    model: Model | None = None,
    rows: Sequence[int] | None = None,
) -> None:
    """`model` and the target's `rows` are those of predictions.csv, if not the fit's own.

    The images whose digests are `hidden` are counted, but not shown with what the model says.
    """
    run, faults = fitted.run, SourceFaults([], [])
    if run.settings.frozen and not run.earlier:
        groups = fitted.seen.source_groups
        faults = find_source_faults(run.source, fitted.source_x, run.workspace, groups)
    if suspects_to:
        write_suspects(suspects_to, faults)
    page = _Page(fitted, model or fitted.shipped, rows, labelled, hidden)
    write_page(
        path,
        "adaptation.html",
        run=run,
        fitted=fitted,
        page=page,
        notes=notes,
        verdict=verdict,
        next_step=next_step,
        measure=measure,
        matrix=measure and Confusion.of_measure(measure).matrix(),
        mistakes=list(page.mistakes(measure)) if measure else [],
        scores=explained(fitted.metrics),
        faults=faults,
        suspects=[
            (page.tile(s), s.label, other) for s, other, _ in faults.suspects[:_MOST_SUSPECTS]
        ],
        twins=[
            [(page.tile(s), s.label) for s in group[:_MOST_AT_EACH_END]]
            for group in faults.twins[:_MOST_AT_EACH_END]
        ],
    )


class _Page:
    """What the page says of the target's predictions."""

    def __init__(
        self,
        fitted: Fitted,
        model: Model,
        rows: Sequence[int] | None,
        labelled: Domain | None,
        hidden: Collection[str],
    ) -> None:
        self.fitted, self.model, target = fitted, model, fitted.run.target
        self.rows = list(range(len(target)) if rows is None else rows)
        self.samples = [target.samples[row] for row in self.rows]
        self.scores = Scores(*(column[self.rows] for column in fitted.scores))
        self.decisions, self.best = model.decide(self.scores), self.scores.probabilities.argmax(1)
        known = {s.digest: s.label for s in labelled.samples if s.label} if labelled else {}
        self.may_show = np.array(
            [s.digest in known or s.digest not in hidden for s in self.samples]
        )
        numbers = {class_key(name): number for number, name in enumerate(model.classes)}
        self.labels = np.array(
            [
                numbers.get(class_key(known[s.digest]), -1)
                if s.digest in known and s.key not in fitted.run.labels.classes
                else -1
                for s in self.samples
            ]
        )
        self._pictures: dict[str, Any] = {}

    def tile(self, sample: Sample, confidence: float | None = None) -> Tile:
        if sample.path not in self._pictures:
            is_image = self.fitted.run.target.vectors is None
            self._pictures[sample.path] = thumbnail(sample.path, is_image)
        return Tile(*self._pictures[sample.path], confidence=confidence)  # type: ignore[misc]

    def _tiles(self, rows: NDArray[np.intp]) -> list[Tile]:
        return [self.tile(self.samples[i], float(self.decisions.confidence[i])) for i in rows]

    def _ranked(self, mask: NDArray[np.bool_], by: NDArray[np.float32]) -> NDArray[np.intp]:
        rows = np.flatnonzero(mask & self.may_show)
        return rows[np.argsort(-by[rows], kind="stable")]

    def mistakes(self, measure: Evaluation) -> Iterator[dict[str, Any]]:
        """By confusion, the commonest first. In each, the surest come first, as they harm most."""
        surest = sorted(measure.mistakes, key=lambda mistake: -mistake.confidence)
        for true, said, count in measure.confusions[: 2 * _MOST_GROUPS]:
            own = [m for m in surest if (m.true, m.said) == (true, said)][:_MOST_IN_A_GROUP]
            tiles = [self.tile(m.sample, m.confidence) for m in own]
            yield {"true": true, "said": said, "count": count, "tiles": tiles}

    @cached_property
    def counts(self) -> list[dict[str, Any]]:
        """As in predictions.csv: the most predicted classes, `unknown`, and None for deferred."""
        said, source = self.decisions.classes, self.fitted.run.source
        names = [*self.model.classes, UNKNOWN, None]
        counts = np.bincount(said % len(names), minlength=len(names))
        sureness = np.bincount(said % len(names), self.decisions.confidence, len(names))
        shown = np.sort(np.argsort(-counts[:-2], kind="stable")[:_MOST_CLASSES]).tolist()
        policy, in_source = self.model.policy, Counter(sample.label for sample in source.samples)
        shown += [-2] * policy.unknown + [-1] * (policy.defer_below is not None)
        return [
            {
                "name": names[n],
                "number": n,
                "source_share": in_source[names[n]] / len(source) if source and n >= 0 else None,
                "count": int(counts[n]),
                "confidence": sureness[n] / counts[n] if counts[n] and n >= 0 else None,
            }
            for n in shown
        ]

    @cached_property
    def galleries(self) -> list[dict[str, Any]]:
        """The surest and least sure of each class; fewer of each, the more classes there are."""
        classes = [one for one in self.counts if one["count"] and one["number"] >= 0]
        most = sorted(classes, key=lambda one: -one["count"])[: _MOST_THUMBNAILS // 2]
        each, found = min(_MOST_AT_EACH_END, _MOST_THUMBNAILS // 2 // (len(most) or 1)), []
        for one in sorted(most, key=lambda one: one["number"]):
            rows = self._ranked(self.decisions.classes == one["number"], self.decisions.confidence)
            surest, rest = np.split(rows, [min(each, -(-len(rows) // 2))])
            found.append(one | {"ends": [self._tiles(surest), self._tiles(rest[-each:])]})
        return found

    @cached_property
    def changes(self) -> dict[str, Any] | None:
        """Against the source alone, where that takes no training of its own."""
        run, after = self.fitted.run, self.best
        is_adapted = self.fitted.method != "source" or run.labels
        if not (is_adapted and run.settings.frozen and run.source and not run.earlier):
            return None
        before = self.fitted.baseline.scores(self.fitted.target_x).probabilities.argmax(1)[
            self.rows
        ]
        changed, names = before != after, self.model.classes
        outcomes = np.select([self.labels == after, self.labels == before], ["right", "wrong"], "")
        rows = self._ranked(changed, self.decisions.confidence)[:_MOST_CHANGED]
        return {
            "count": int(changed.sum()),
            "outcomes": Counter(outcomes[changed].tolist()),
            "moves": Confusion(before, after, names).commonest_mistakes(10),
            "surest": [
                (tile, names[before[row]], names[after[row]], outcomes[row])
                for tile, row in zip(self._tiles(rows), rows, strict=True)
            ],
        }

    @cached_property
    def unfamiliar(self) -> dict[str, Any]:
        """The images above the threshold in groups of look-alikes, and the most unfamiliar rest."""
        unfamiliarity, threshold = self.scores.unfamiliarity, self.model.policy.unknown_threshold
        assert self.model.summary and threshold is not None
        above = unfamiliarity > threshold
        rows = self._ranked(above, unfamiliarity)[:_MOST_GROUPED]
        placed = self.model.summary.placed(self.fitted.target_x[np.array(self.rows)[rows]])
        groups, rest = [rows[some] for some in _look_alikes(placed)], np.ones_like(above)
        rest[np.concatenate([rows[:0], *groups])] = False
        return {
            "count": int(above.sum()),
            "groups": [
                {
                    "count": len(group),
                    "nearest": self.model.classes[mode(self.best[group])],
                    "tiles": [self.tile(self.samples[row]) for row in group[:_MOST_IN_A_GROUP]],
                }
                for group in groups
            ],
            "rest": [
                self.tile(self.samples[row])
                for row in self._ranked(rest, unfamiliarity)[:_MOST_IN_A_GROUP]
            ],
        }


def _look_alikes(placed: torch.Tensor) -> Iterator[NDArray[np.intp]]:
    """Each group lies around the row that has the most look-alikes left."""
    placed = torch.nn.functional.normalize(placed)
    alike = (placed @ placed.T > _ALIKE).numpy()
    for _ in range(_MOST_GROUPS if len(alike) else 0):
        members = np.flatnonzero(alike[alike.sum(1).argmax()])
        if len(members) < 2:
            return
        yield members
        alike[members], alike[:, members] = False, False
