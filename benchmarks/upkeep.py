"""What a model's summary is measured by: unknown images and drift.

`python -m benchmarks.upkeep`. Each domain of the real shifts is a target once, with the one before
it in its set as the source.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.tasks import Task as Embeddings
from ida.data.rows import whole
from ida.encoders.encoder import Encoder
from ida.encoders.text import phrases
from ida.evidence.drift import FEWEST_IMAGES, measure_drift
from ida.models.summary import Summary
from ida.studies.datasets.catalog import catalog_domain
from ida.studies.datasets.real_shifts import REAL_SHIFTS
from ida.workspace import Workspace

_BATCH = 100
_DRAWS = 10

Rows = tuple[Tensor, Tensor]
"""Vectors and their classes."""
Figures = Iterator[tuple[str, float]]


class Adapted(NamedTuple):
    weight: Tensor
    bias: Tensor
    summary: Summary

    def __call__(self, x: Tensor) -> Tensor:
        return (x @ self.weight.T + self.bias).softmax(1)

    def is_unknown(self, x: Tensor) -> Tensor:
        return self.summary.unfamiliarity(x) > self.summary.threshold


class Task(NamedTuple):
    source: Rows
    target: Rows
    strangers: Tensor | None
    """Images of the target's domain and of no class."""
    names: Tensor
    groups: tuple[int, ...]

    def adapted(self, x: Tensor) -> Adapted:
        """As `ida adapt --unknown` fits."""
        task = Embeddings("", "", *self.source, x, x[:, 0], self.names, self.groups, [])
        fit = task.under_unknown()
        return Adapted(fit.weight, fit.bias, task.summary(fit))

    def parts(self, count: int) -> list[Rows]:
        order = torch.randperm(len(self.target[0]), generator=torch.Generator().manual_seed(0))
        return [(self.target[0][rows], self.target[1][rows]) for rows in order.chunk(count)]


def _percent(mask: Tensor) -> float:
    return 100 * float(mask.float().mean())


def unknown_images(task: Task) -> Figures:
    known, truth = task.target
    yield (
        "known images called unknown, where none is",
        _percent(task.adapted(known).is_unknown(known)),
    )
    if task.strangers is not None:
        model = task.adapted(x := torch.cat([known, task.strangers]))
        right = _percent((model(known).argmax(1) == truth) & ~model.is_unknown(known))
        found = _percent(model.is_unknown(task.strangers))
        is_strange = np.arange(len(x)) >= len(known)
        yield "AUROC", 100 * roc_auc_score(is_strange, model.summary.unfamiliarity(x))
        yield "harmonic mean", 2 * right * found / (right + found)


def batches(task: Task) -> Iterator[tuple[str, Tensor]]:
    """From the half of the target that the model has not seen, and from the source's domain."""
    (x, truth) = task.parts(2)[1]
    generator = np.random.default_rng(0)
    sizes = truth.bincount().numpy()
    size = min(_BATCH, len(x))
    large = np.flatnonzero(sizes >= FEWEST_IMAGES)
    for draw in range(_DRAWS):
        same, other = (
            rows[generator.permutation(len(rows))[:size]] for rows in (x, task.source[0])
        )
        shares = generator.dirichlet(np.full(len(sizes), 0.5))[truth] / sizes[truth] + 1e-9
        yield "the same domain", same
        yield (
            "another class mix",
            x[generator.choice(len(x), size // 2, False, shares / shares.sum())],
        )
        if draw < len(large):
            yield "one class", x[truth == large[draw]][:_BATCH]
        yield "another domain", other
        for part in (2, 4):
            yield (
                f"1 in {part} from another domain",
                torch.cat([other[: size // part], same[size // part :]]),
            )


def drift(task: Task) -> Figures:
    model = task.adapted(task.parts(2)[0][0])
    names = tuple(map(str, range(len(task.names))))
    for kind, x in batches(task):
        yield (
            f"drift found, {kind}",
            100 * measure_drift(model.summary, x, model(x).argmax(1), names)[0].drift,
        )


def tasks(workspace: Workspace) -> Iterator[tuple[str, Task]]:
    encoder = Encoder.open("siglip2", depths=True)
    sets = defaultdict(list)
    for name in sorted(name for name in REAL_SHIFTS if not name.endswith("-unknown")):
        sets[name.partition("/")[0]].append(name)
    for own in sets.values():
        classes = catalog_domain(own[0], workspace).classes
        names = encoder.name_vectors(phrases(classes, {}, None), workspace)
        assert names is not None

        def rows(name: str, classes: tuple[str, ...] = classes) -> Rows:
            domain = catalog_domain(name, workspace)
            x = whole(encoder.embed(domain, workspace))
            return x, torch.from_numpy(domain.class_numbers(classes))

        for number, name in enumerate(own):
            strangers = rows(f"{name}-unknown")[0] if f"{name}-unknown" in REAL_SHIFTS else None
            yield name, Task(rows(own[number - 1]), rows(name), strangers, names, encoder.groups)


def report(
    named: Iterator[tuple[str, Task]], measures: tuple[Any, ...] = (unknown_images, drift)
) -> None:
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, task in named:
        for figure, value in (pair for measure in measures for pair in measure(task)):
            figures[figure][name].append(value)
    for figure, by_task in figures.items():
        values = np.concatenate(list(by_task.values()))
        each = ", ".join(f"{name} {np.mean(own):.1f}" for name, own in by_task.items())
        print(f"{figure}: {values.mean():.1f} % over {len(values)}\n  {each}")


if __name__ == "__main__":
    report(tasks(Workspace()))
