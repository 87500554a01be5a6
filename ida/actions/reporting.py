"""The report of `ida adapt`, for a user who may have no target labels."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ida.actions.assessment import Assessment
from ida.actions.check import fitted_faults
from ida.actions.teaching import hidden
from ida.data.classes import class_key
from ida.data.domain import Sample
from ida.data.target_labels import UNKNOWN
from ida.evidence.accuracy import Evaluation
from ida.report.confusion import confusion_matrix
from ida.report.glossary import explained
from ida.report.page import Thumbnail, enlarged, thumbnail, write_page

_MOST_GROUPED = 2000
_MOST_GROUPS = 12
_MOST_IN_A_GROUP = 8
_MOST_SUSPECTS = 20
_MOST_THUMBNAILS = 600
_MOST_AT_EACH_END = 4
_MOST_CHANGED = 16
_MOST_CLASSES = 1000
_LARGE, _MOST_LARGE = 1000, 24
"""The side to which a mistake can be enlarged. With more mistakes, it is half."""
_ALIKE = 0.4
"""The cosine from which two unfamiliar images join a group."""


class Report:
    """The images that are set aside for checking are counted, but not shown before an answer."""

    def __init__(self, assessment: Assessment) -> None:
        self.assessment = assessment
        self.fitted = assessment.fitted
        self.model = assessment.model
        self.samples = [self.fitted.run.target.samples[row] for row in assessment.rows]
        self.decisions = assessment.decisions
        self.best = assessment.scores.probabilities.argmax(1)
        self.faults = fitted_faults(self.fitted)
        aside = hidden(
            assessment.state, assessment.group, (sample.digest for sample in self.samples)
        )
        aside -= assessment.state.history.standing.keys()
        aside -= {sample.digest for sample in assessment.labelled.samples if sample.label}
        self.may_show = np.array([sample.digest not in aside for sample in self.samples])
        self._thumbnail = cache(thumbnail)

    def write(self, path: Path) -> None:
        assessment = self.assessment
        measure = self.assessment.measure
        suspects, near_duplicates = self.faults
        notices = assessment.state.notices(assessment.project.where)
        write_page(
            path,
            "adaptation.html",
            page=self,
            date=f"{datetime.now(UTC):%Y-%m-%d at %H:%M} UTC",
            run=self.fitted.run,
            fitted=self.fitted,
            notes=[*filter(None, [self.fitted.reason]), *notices, *assessment.warnings],
            unproven=assessment.unproven,
            slices=assessment.slices,
            verdict=assessment.verdict,
            next_step=assessment.next_step,
            measure=measure,
            matrix=measure and confusion_matrix(measure),
            mistakes=list(self._mistakes(measure)) if measure else [],
            scores=explained(self.fitted.metrics),
            suspects=[(self._tile(s), s.label, other) for s, other, _ in suspects[:_MOST_SUSPECTS]],
            near_duplicates=[
                [(self._tile(s), s.label) for s in group[:_MOST_AT_EACH_END]]
                for group in near_duplicates[:_MOST_AT_EACH_END]
            ],
        )

    def _tile(self, sample: Sample, confidence: float | None = None) -> Thumbnail:
        is_image = self.fitted.run.target.vectors is None
        return self._thumbnail(sample.path, is_image)._replace(confidence=confidence)

    def _tiles(self, rows: NDArray[np.intp]) -> list[Thumbnail]:
        return [self._tile(self.samples[i], float(self.decisions.confidence[i])) for i in rows]

    def _ranked(self, mask: NDArray[np.bool_], by: NDArray[np.float32]) -> NDArray[np.intp]:
        rows = np.flatnonzero(mask & self.may_show)
        return rows[np.argsort(-by[rows], kind="stable")]

    def _mistakes(self, measure: Evaluation) -> Iterator[dict[str, Any]]:
        """By confusion, the commonest first. In each, the surest come first, as they harm most."""
        surest = sorted(measure.mistakes, key=lambda mistake: -mistake.confidence)
        side = _LARGE if len(surest) <= _MOST_LARGE else _LARGE // 2
        for true, said, count in measure.confusions[: 2 * _MOST_GROUPS]:
            of_this_kind = [m for m in surest if (m.true, m.said) == (true, said)][
                :_MOST_IN_A_GROUP
            ]
            tiles = [
                (self._tile(m.sample, m.confidence), enlarged(m.sample.path, side))
                for m in of_this_kind
            ]
            yield {"true": true, "said": said, "count": count, "tiles": tiles}

    @cached_property
    def counts(self) -> list[dict[str, Any]]:
        """As in predictions.csv: the most predicted classes, `unknown`, and None for deferred."""
        said = self.decisions.classes
        source = self.fitted.run.source
        names = [*self.model.classes, UNKNOWN, None]
        counts = np.bincount(said % len(names), minlength=len(names))
        margin = np.bincount(said % len(names), self.decisions.confidence, len(names))
        shown = np.sort(np.argsort(-counts[:-2], kind="stable")[:_MOST_CLASSES]).tolist()
        policy = self.model.policy
        in_source = Counter(sample.label for sample in source.samples)
        shown += [-2] * policy.unknown + [-1] * (policy.defer_below is not None)
        return [
            {
                "name": names[n],
                "number": n,
                "source_share": in_source[names[n]] / len(source) if source and n >= 0 else None,
                "count": int(counts[n]),
                "confidence": margin[n] / counts[n] if counts[n] and n >= 0 else None,
            }
            for n in shown
        ]

    @cached_property
    def galleries(self) -> list[dict[str, Any]]:
        """The surest and least sure of each class; fewer of each, the more classes there are."""
        classes = [one for one in self.counts if one["count"] and one["number"] >= 0]
        most = sorted(classes, key=lambda one: -one["count"])[: _MOST_THUMBNAILS // 2]
        each = min(_MOST_AT_EACH_END, _MOST_THUMBNAILS // 2 // (len(most) or 1))
        tiles_by_group = []
        for one in sorted(most, key=lambda one: one["number"]):
            rows = self._ranked(self.decisions.classes == one["number"], self.decisions.confidence)
            surest, rest = np.split(rows, [min(each, (len(rows) + 1) // 2)])
            tiles_by_group.append(one | {"ends": [self._tiles(surest), self._tiles(rest[-each:])]})
        return tiles_by_group

    @property
    def changes(self) -> dict[str, Any] | None:
        """Against the source alone, where that takes no training of its own."""
        run = self.fitted.run
        after = self.model.with_rule(defer=False).decide(self.assessment.scores).classes
        is_adapted = self.fitted.method != "source" or run.labels
        if not (is_adapted and run.settings.frozen and run.source and not run.earlier):
            return None
        before = self.fitted.source_only_classes[self.assessment.rows]
        names = (*self.model.classes, UNKNOWN)
        numbers = {class_key(name): n for n, name in reversed(list(enumerate(names)))}
        judged = self.assessment.untrained.samples if self.assessment.measure else ()
        known = {s.digest: numbers.get(class_key(s.label), -1) for s in judged if s.label}
        labels = np.array([known.get(sample.digest, -1) for sample in self.samples])
        outcomes = np.select([labels == after, labels == before], ["right", "wrong"], "")
        changed = before != after
        moves = Counter(sorted(zip(before[changed], after[changed], strict=True))).most_common(10)
        rows = self._ranked(changed, self.decisions.confidence)[:_MOST_CHANGED]
        return {
            "count": int(changed.sum()),
            "outcomes": Counter(outcomes[changed].tolist()),
            "moves": [(names[old], names[new], count) for (old, new), count in moves],
            "surest": [
                (tile, names[before[row]], names[after[row]], outcomes[row])
                for tile, row in zip(self._tiles(rows), rows, strict=True)
            ],
        }

    @property
    def unfamiliar(self) -> dict[str, Any]:
        """The images above the threshold in groups of look-alikes, and the most unfamiliar rest."""
        unfamiliarity = self.assessment.scores.unfamiliarity
        threshold = self.model.policy.unknown_threshold
        assert self.model.summary and threshold is not None
        above = unfamiliarity > threshold
        rows = self._ranked(above, unfamiliarity)[:_MOST_GROUPED]
        placed = self.model.summary.placed(
            self.fitted.target_x[np.array(self.assessment.rows)[rows]]
        )
        groups = [rows[some] for some in _look_alikes(placed)]
        rest = np.ones_like(above)
        rest[np.concatenate([rows[:0], *groups])] = False
        return {
            "count": int(above.sum()),
            "groups": [
                {
                    "count": len(group),
                    "nearest": self.model.classes[mode(self.best[group])],
                    "tiles": [self._tile(self.samples[row]) for row in group[:_MOST_IN_A_GROUP]],
                }
                for group in groups
            ],
            "rest": [
                self._tile(self.samples[row])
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
        alike[members] = False
        alike[:, members] = False
