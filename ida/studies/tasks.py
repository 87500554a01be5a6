"""A task, as its name reads: `amazon->caltech+dslr`, `amazon->webcam P=0.9`, `dslr->amazon cut`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain
from ida.data.inputs import match_domains, read_domain
from ida.errors import DataError, SettingsError, unknown_name
from ida.studies.datasets.catalog import DOMAINS, catalog_domain, domains_of
from ida.studies.datasets.colored import colour_pair
from ida.studies.datasets.label_shift import cut_classes, long_tail, open_classes
from ida.studies.datasets.wide_gaps import WIDE_GAPS
from ida.workspace import Workspace

References = tuple[str, ...]

_NAME = re.compile(
    r"(.+?)\s*(?:->|→)\s*(.+?)"
    r"(?:\s+(?:P\s*=\s*(\d*\.?\d+)|(cut|long-tail|open|(?:random-)?labels=\d{1,4})))?"
)


class DomainLoader:
    """Reads and matches each of a plan's domains once. A new plan reads them afresh."""

    def __init__(
        self, workspace: Workspace, paths: Mapping[str, str], root: str | None, skip: bool
    ) -> None:
        self.workspace = workspace
        self.paths = paths
        self._root = root
        self._skip = skip
        self.domain = cache(self._read)
        self.pair = cache(self._pair)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty: a task takes only its own domains to a worker."""
        return DomainLoader, (self.workspace, self.paths, self._root, self._skip)

    def _read(self, reference: str) -> Domain:
        if reference in DOMAINS:
            return catalog_domain(reference, self.workspace)
        root = self._root and self._located(self._root)
        domain = read_domain(self._located(self.paths[reference]), root=root, name=reference)
        return drop_or_refuse_unreadable(domain, self.workspace, skip=self._skip)

    def _located(self, path: str) -> str:
        return str(self.workspace.root / Path(path.replace("\\", "/")).expanduser())

    def _pair(
        self, sources: References, targets: References, open_set: bool = False
    ) -> tuple[Domain, Domain]:
        sides = [[self.domain(reference) for reference in side] for side in (sources, targets)]
        return match_domains(sides[0], sides[1], open_set=open_set)


@dataclass(frozen=True)
class Task:
    """At one seed. Pickled, it takes along the domains that it has read and hashed."""

    name: str
    pair: str
    """The name without its colour or shift."""
    seed: int
    loader: DomainLoader
    data: str | None
    """The built-in data set; None for the user's own domains."""
    sources: References
    targets: References
    unseen: References
    colour_rate: float | None
    shift: str | None
    """cut, long-tail, open, labels=N or random-labels=N."""
    open_set: bool

    @property
    def plain_domains(self) -> tuple[Domain, Domain]:
        """The source and the target, before any colouring or label shift."""
        return self.loader.pair(self.sources, self.targets, self.open_set)

    @cached_property
    def domains(self) -> tuple[Domain, Domain]:
        source, target = self.plain_domains
        if self.colour_rate is not None:
            return colour_pair(source, self._labelled(target), self.colour_rate, self.seed)
        if self.shift == "open":
            return open_classes(source, self._labelled(target))
        if self.shift == "cut":
            return source, cut_classes(self._labelled(target))
        if self.shift == "long-tail":
            return source, long_tail(self._labelled(target), self.seed)
        return source, target

    @cached_property
    def unseen_domain(self) -> Domain | None:
        if not self.unseen:
            return None
        return self._labelled(self.loader.pair(self.sources, self.unseen)[1])

    def _labelled(self, domain: Domain) -> Domain:
        if not domain.classes:
            raise DataError(
                f"The task '{self.name}' needs labels in '{domain.name}', which has none. "
                "Use a labelled domain, or a plain one-to-one task."
            )
        return domain


def task_name(text: str) -> str:
    """The one spelling of a task's name."""
    source, target, rate, shift = _parts(text)
    suffix = shift if rate is None else f"P={rate}"
    return f"{source}->{target} {suffix}" if suffix else f"{source}->{target}"


def _parts(text: str) -> tuple[str, str, float | None, str | None]:
    match = _NAME.fullmatch(text.strip())
    if not match or float(match[3] or 0) > 1:
        raise SettingsError(
            f"'{text}' is not a task. Write SOURCE->TARGET, join pooled domains with '+', "
            "and end with ' P=0.9' (0 to 1), ' cut', ' long-tail', ' open' or ' labels=30'. "
            "In a shell, put it in quotes."
        )
    source, target = (re.sub(r"\s*\+\s*", "+", side) for side in match.group(1, 2))
    return source, target, float(match[3]) if match[3] else None, match[4]


def parse_task(
    name: str, seed: int, experiment: str, data: str | None, loader: DomainLoader
) -> Task:
    known = domains_of(data) if data else {domain: domain for domain in loader.paths}
    source, target, rate, shift = _parts(name)
    for domain in f"{source}+{target}".split("+"):
        if domain not in known:
            raise SettingsError(f"In the task '{name}': {unknown_name('domain', domain, known)}")
    sources = tuple(known[domain] for domain in source.split("+"))
    targets = tuple(known[domain] for domain in target.split("+"))
    unseen: References = ()
    if experiment == "generalization":
        unseen = tuple(r for r in known.values() if r not in (*sources, *targets, *WIDE_GAPS))
        if not unseen:
            raise SettingsError(
                f"The task '{name}' leaves no domain unseen to generalize to. Add a third domain."
            )
    open_set = experiment == "open-set"
    if shift == "open" and not open_set:
        raise SettingsError(
            f"The task '{name}' has unknown classes. Put it in the experiment open-set."
        )
    pair = f"{source}->{target}"
    return Task(name, pair, seed, loader, data, sources, targets, unseen, rate, shift, open_set)
