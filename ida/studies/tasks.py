"""A task, as its name reads: `amazon->caltech+dslr`, `amazon->webcam P=0.9`, `dslr->amazon cut`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain
from ida.data.inputs import match_domains, read_domain
from ida.errors import DataError, SettingsError, unknown_name
from ida.studies.datasets.catalog import DOMAINS, catalog_domain, data_set_of
from ida.studies.datasets.colored import colour_pair
from ida.studies.datasets.label_shift import cut_classes, long_tail, open_classes
from ida.studies.datasets.wide_gaps import WIDE_GAPS
from ida.studies.definition import Experiment, Study
from ida.workspace import Workspace

_NAME = re.compile(
    r"(.+?)\s*(?:->|→)\s*(.+?)"
    r"(?:\s+(?:P\s*=\s*(\d*\.?\d+)|(cut|long-tail|open|(?:random-)?labels=\d{1,4})))?"
)


class DomainLoader:
    """Reads, matches and derives each of a plan's domains once. A new plan reads them afresh."""

    def __init__(
        self, workspace: Workspace, paths: Mapping[str, str], root: str | None, skip: bool
    ) -> None:
        self.workspace, self._paths, self._root, self._skip = workspace, paths, root, skip
        self.domain, self.pair, self.derived = cache(self._read), cache(self._pair), cache(_derived)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty: a run takes only its own domains to a worker."""
        return DomainLoader, (self.workspace, self._paths, self._root, self._skip)

    def _read(self, reference: str) -> Domain:
        if reference in DOMAINS:
            return catalog_domain(reference, self.workspace)
        path, root = self._located(self._paths[reference]), self._root and self._located(self._root)
        domain = read_domain(path, root=root, name=reference)
        return drop_or_refuse_unreadable(domain, self.workspace, skip=self._skip)

    def _located(self, path: str) -> str:
        return str(self.workspace.root / Path(path.replace("\\", "/")).expanduser())

    def _pair(
        self, sources: tuple[str, ...], targets: tuple[str, ...], open_set: bool = False
    ) -> tuple[Domain, Domain]:
        sides = [[self.domain(reference) for reference in side] for side in (sources, targets)]
        return match_domains(sides[0], sides[1], open_set=open_set)


@dataclass(frozen=True)
class Task:
    name: str
    loader: DomainLoader
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    unseen: tuple[str, ...] = ()
    colour_rate: float | None = None
    shift: str | None = None
    """cut, long-tail, open, labels=N or random-labels=N."""
    open_set: bool = False

    @property
    def labels(self) -> tuple[int, bool]:
        """How many target labels train, and whether they are drawn at random."""
        kind, _, count = (self.shift or "").partition("labels=")
        return int(count or 0), kind == "random-"

    def plain_domains(self) -> tuple[Domain, Domain]:
        """The source and the target, before any colouring or label shift."""
        return self.loader.pair(self.sources, self.targets, self.open_set)

    def domains(self, seed: int) -> tuple[Domain, Domain]:
        return self.loader.derived(self, seed)

    def unseen_domain(self) -> Domain:
        return _labelled(self.loader.pair(self.sources, self.unseen)[1], self)


def _derived(task: Task, seed: int) -> tuple[Domain, Domain]:
    source, target = task.plain_domains()
    if task.colour_rate is not None:
        return colour_pair(source, _labelled(target, task), task.colour_rate, seed)
    if task.shift == "open":
        return open_classes(source, _labelled(target, task))
    if task.shift == "cut":
        return source, cut_classes(_labelled(target, task))
    if task.shift == "long-tail":
        return source, long_tail(_labelled(target, task), seed)
    return source, target


def _labelled(domain: Domain, task: Task) -> Domain:
    if not domain.classes:
        raise DataError(
            f"The task '{task.name}' needs labels in '{domain.name}', which has none. "
            "Use a labelled domain, or a plain one-to-one task."
        )
    return domain


def task_name(text: str) -> str:
    """The one spelling of a task's name."""
    sources, targets, rate, shift = _parts(text)
    suffix = f" P={rate}" if rate is not None else f" {shift}" if shift else ""
    return f"{'+'.join(sources)}->{'+'.join(targets)}{suffix}"


def _parts(text: str) -> tuple[list[str], list[str], float | None, str | None]:
    match = _NAME.fullmatch(text.strip())
    if not match or float(match[3] or 0) > 1:
        raise SettingsError(
            f"'{text}' is not a task. Write SOURCE->TARGET, join pooled domains with '+', "
            "and end with ' P=0.9' (0 to 1), ' cut', ' long-tail', ' open' or ' labels=30'. "
            "In a shell, put it in quotes."
        )
    sources, targets = ([name.strip() for name in side.split("+")] for side in match.group(1, 2))
    return sources, targets, float(match[3]) if match[3] else None, match[4]


def parse_task(text: str, experiment: Experiment, study: Study, loader: DomainLoader) -> Task:
    known = {name: name for name in study.domains}
    if experiment.data:
        own = [reference for reference in DOMAINS if data_set_of(reference) == experiment.data]
        known = {reference.partition("/")[2]: reference for reference in own}
    sources, targets, rate, shift = _parts(text)
    for name in sources + targets:
        if name not in known:
            raise SettingsError(f"In the task '{text}': {unknown_name('domain', name, known)}")
    unseen = []
    if experiment.name == "generalization":
        unseen = [
            r for name, r in known.items() if name not in sources + targets and r not in WIDE_GAPS
        ]
        if not unseen:
            raise SettingsError(
                f"The task '{text}' leaves no domain unseen to generalize to. Add a third domain."
            )
    if shift == "open" and experiment.name != "open-set":
        raise SettingsError(
            f"The task '{text}' has unknown classes. Put it in the experiment open-set."
        )
    references = (tuple(known[name] for name in side) for side in (sources, targets))
    return Task(
        task_name(text),
        loader,
        next(references),
        next(references),
        tuple(unseen),
        rate,
        shift,
        experiment.name == "open-set",
    )
