"""The built-in studies' tasks as vectors, on which a fit takes a second."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ida.adapting import Adapter, Fit
from ida.adapting.parent import Parent
from ida.adapting.queries import choose
from ida.data.rows import whole
from ida.fitting.fitted import embed
from ida.models.summarising import summarise
from ida.models.summary import Summary
from ida.studies.datasets.real_shifts import SET_OF_DOMAIN
from ida.studies.plan import plan_study

GROUPS: dict[str, tuple[str, dict[str, Any]]] = {
    "shifts": ("real-shifts", {"experiments": "real-shifts"}),
    "fish": ("real-shifts", {"tasks": ["examples->reef"]}),
    "office31": ("real-shifts", {"experiments": "one-to-one"}),
    "office": ("office", {"experiments": "one-to-one"}),
    "cut": ("label-shift", {"tasks": ["amazon->webcam cut", "dslr->amazon cut"]}),
    "colored": ("office", {"experiments": "colored", "tasks": ["amazon->webcam P=1.0"]}),
    "wide": ("real-shifts", {"experiments": "wide-gaps", "backbone": "resnet18"}),
}
"""Each one's study, and the settings that select its tasks."""


class Task(NamedTuple):
    data: str
    name: str
    source: Tensor
    labels: Tensor
    target: Tensor
    truth: Tensor
    names: Tensor | None
    groups: Sequence[int] | None
    files: list[str]
    """Of the target's rows."""

    def adapter(self, seed: int = 0, parent: Parent | None = None) -> Adapter:
        count = int(self.labels.max()) + 1 if self.names is None else len(self.names)
        options: dict[str, Any] = {"names": self.names, "groups": self.groups, "seed": seed}
        return Adapter(self.source, self.labels, self.target, count, parent=parent, **options)

    def summary(self, fit: Fit, expects_unknown: bool = True) -> Summary:
        """As a saved model holds it."""
        rows = fit.sample.rows
        (_, labels, trust) = fit.posterior
        is_none = labels == len(fit.bias)
        return summarise(
            *(self.source, self.labels, self.target[rows], fit.probabilities[rows]),
            given=labels.where(~is_none & (trust > 0.5), -1),
            none=is_none,
            suspicion=fit.suspicion,
            names=self.names,
            groups=None if self.groups is None else tuple(self.groups),
            expects_unknown=expects_unknown,
        )[0]

    def under_unknown(self, seed: int = 0) -> Fit:
        """As `ida adapt --unknown` fits."""
        adapter = self.adapter(seed)
        summary = self.summary(adapter.fit())
        return adapter.fit(steers=summary.unfamiliarity(self.target) <= summary.threshold)

    def take(self, rows: Tensor) -> "Task":
        """With only those of the target's rows."""
        files = [self.files[row] for row in rows]
        return self._replace(target=self.target[rows], truth=self.truth[rows], files=files)

    def joined(self, other: "Task") -> "Task":
        """With the other's target rows too."""
        target = torch.cat([self.target, other.target])
        truth = torch.cat([self.truth, other.truth])
        return self._replace(target=target, truth=truth, files=self.files + other.files)

    def answered(
        self, adapter: Adapter, count: int, seed: int = 0, at_once: int = 100, most: float = 0.5
    ) -> Tensor:
        """What a person gives who answers the questions, about that share of the target at `most`.
        A fifth is set aside, as in a project."""
        generator = torch.Generator().manual_seed(seed)
        given = torch.full_like(self.truth, -1)
        allowed = torch.rand(len(given), generator=generator) > 0.2
        count = min(count, int(most * len(given)))
        for done in range(0, count, at_once):
            rows = choose(adapter.fit(given), min(at_once, count - done), allowed, given >= 0, seed)
            given[rows] = self.truth[rows]
        return given

    def accuracy(self, found: Fit, given: Tensor) -> float:
        """Of the head, on the images that were not answered."""
        return 100 * float((found.logits.argmax(1) == self.truth)[given < 0].float().mean())


def tasks(*groups: str) -> Iterator[Task]:
    """Each of the real shifts is a data set of its own, and so is each other group."""
    for group in groups:
        study, overrides = GROUPS[group]
        for planned in plan_study(study, {"methods": "auto", "seeds": [0], **overrides}).runs:
            run = planned.run
            name = planned.task.name
            x = embed(run)
            truth = torch.from_numpy(planned.target.class_numbers(run.classes)[run.target_order])
            data = SET_OF_DOMAIN[name.partition("->")[0]] if group == "shifts" else group
            files = [run.target.samples[row].path for row in run.target_order]
            names = run.name_vectors
            widths = run.encoder.groups
            yield Task(data, name, *x.source, whole(x.target), truth, names, widths, files)
