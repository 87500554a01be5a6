"""What answers do to the default: `python -m benchmarks.learning [MEASURE...]`

Each measure runs on stored vectors, at three seeds. `left-out` runs them under other constants too,
and gives each set the variant that is best on the other sets. It reads the images from
IDA_DATA_MIRROR.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.tasks import Task, tasks
from ida.adapting import Answers, Fit, constants
from ida.adapting.answers import NONE_OF_THESE
from ida.adapting.geometry import Regression, centred
from ida.adapting.neighbours import nearest
from ida.adapting.parent import Parent
from ida.adapting.queries import choose
from ida.evidence.drift import measure_drift
from ida.models.summary import Summary

Figures = Iterator[tuple[str, float]]
Measure = Callable[[Task, int], Figures]

_LARGE_CLASS = 30


def _shuffled(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


def _percent(mask: Tensor) -> float:
    return 100 * float(mask.float().mean())


def _labels(fit: Fit, x: Tensor) -> Tensor:
    return F.linear(x, fit.weight, fit.bias).argmax(1)


def _recalls(said: Tensor, truth: Tensor, least: int = 1) -> Tensor:
    """Of the classes with at least so many images."""
    sizes = truth.bincount()
    return (100 * truth.bincount((said == truth).float()) / sizes)[sizes >= least]


def teaching(task: Task, seed: int) -> Figures:
    adapter = task.adapter(seed)
    for name, count, at_once in [
        ("no label", 0, 1),
        ("30 singly", 30, 1),
        ("100 at once", 100, 100),
        ("100 by tens", 100, 10),
    ]:
        given = task.answered(adapter, count, seed, at_once)
        fit = adapter.fit(given)
        yield name, task.accuracy(fit, given)
        said = fit.logits.argmax(1)
        yield f"{name}, mean recall", float(_recalls(said[given < 0], task.truth[given < 0]).mean())


def corrections(task: Task, seed: int) -> Figures:
    """A model's mistakes on one half of the target are sent in. The other half is scored."""
    seen, unseen = map(task.take, _shuffled(len(task.truth), seed).chunk(2))
    adapter = seen.adapter(seed)
    for state, asked in {"untaught": 0, "taught": 30}.items():
        given = seen.answered(adapter, asked, seed, at_once=10)
        before = adapter.fit(given)
        wrong = ((before.logits.argmax(1) != seen.truth) & (given < 0)).nonzero()[:, 0]
        for name, rows in {"ten": wrong[:10], "all": wrong}.items():
            answers = Answers.asked(given.clone())
            answers.classes[rows] = seen.truth[rows]
            answers.volunteered[rows] = True
            was, now = (
                _percent(_labels(fit, unseen.target) == unseen.truth)
                for fit in (before, adapter.fit(answers))
            )
            yield f"{state}, {name} corrected: gain", now - was


def falls(task: Task, seed: int) -> Figures:
    """From one more true answer, from the second on: to a question, and of a class that is new."""
    adapter = task.adapter(seed)
    given = torch.full_like(task.truth, -1)
    recalls = []
    fit = adapter.fit()
    for _ in range(30):
        (row,) = choose(fit, 1, given < 0, given >= 0, seed)
        given[row] = task.truth[row]
        fit = adapter.fit(given)
        recalls.append(_recalls(fit.logits.argmax(1), task.truth, _LARGE_CLASS))
    if len(recalls[0]):
        yield "largest fall, questions", -float(torch.stack(recalls).diff(dim=0).min())
    for lacking, new in _withheld(task, seed, most=2):
        members = (lacking.truth == new).nonzero()[:, 0]
        if len(members) < _LARGE_CLASS:
            continue
        adapter = lacking.adapter(seed)
        given = torch.full_like(task.truth, -1)
        recalls = []
        for row in members[_shuffled(len(members), seed)[:5]]:
            given[row] = new
            said = adapter.fit(given, new + 1).logits.argmax(1)
            recalls.append(_recalls(said, lacking.truth, _LARGE_CLASS))
        yield "largest fall, new class", -float(torch.stack(recalls).diff(dim=0).min())
        yield "recall of a new class, one answer", float(recalls[0][-1])
        yield "recall of a new class, three answers", float(recalls[2][-1])


def slips(task: Task, seed: int) -> Figures:
    """Six of sixty answers name another class."""
    adapter = task.adapter(seed)
    generator = torch.Generator().manual_seed(seed)
    count = int(task.truth.max()) + 1
    drawn = task.truth.where(_shuffled(len(task.truth), seed) < min(60, len(task.truth) // 2), -1)
    for how, given in {"chosen": task.answered(adapter, 60, seed, 10), "random": drawn}.items():
        rows = (given >= 0).nonzero()[:, 0]
        wrong = rows[_shuffled(len(rows), seed)[: round(len(rows) / 10)]]
        noisy = given.clone()
        noisy[wrong] = (
            given[wrong] + torch.randint(1, count, wrong.shape, generator=generator)
        ) % count
        fit = adapter.fit(noisy)
        yield f"{how}: loss", task.accuracy(adapter.fit(given), given) - task.accuracy(fit, given)
        trust = fit.posterior.trust.where(fit.posterior.labels >= 0, 2)
        suspects = fit.sample.rows[trust.argsort()[:12]]
        yield f"{how}: found of 6", 6 * float(torch.isin(wrong, suspects).float().mean())
        listed = fit.sample.rows[trust < 0.5]
        yield f"{how}: listed", len(listed)
        yield f"{how}: listed and wrong", int(torch.isin(listed, wrong).sum())


def rare_classes(task: Task, seed: int) -> Figures:
    """Each third of the sequences is scored in turn, beside a plain model of the same answers."""
    sequences = pd.factorize(np.array([Path(f).name.partition("-")[0] for f in task.files]))[0]
    thirds = _shuffled(sequences.max() + 1, seed)[sequences] % 3
    for count, at_once in {0: 1, 30: 10, 100: 10, 300: 50, 1000: 100}.items():
        for third in range(3):
            seen, held = (task.take(((thirds == third) == own).nonzero()[:, 0]) for own in (0, 1))
            adapter = seen.adapter(seed)
            given = seen.answered(adapter, count, seed, at_once, most=1)
            default = _labels(adapter.fit(given), held.target)
            for name, said in {
                "default": default,
                "plain": plain_probabilities(seen, given, held.target).argmax(1),
            }.items():
                yield f"{count}, {name}: accuracy", _percent(said == held.truth)
                yield f"{count}, {name}: mean recall", float(_recalls(said, held.truth).mean())


def plain_probabilities(task: Task, given: Tensor, x: Tensor) -> Tensor:
    """A logistic regression on the standardised, normalised embeddings."""
    both = torch.cat([task.source, task.target])
    centre = both.mean(0)
    spread = both.std(0)
    trained, scored = (
        F.normalize((rows - centre) / spread).numpy()
        for rows in (torch.cat([task.source, task.target[given >= 0]]), x)
    )
    labels = torch.cat([task.labels, given[given >= 0]]).numpy()
    return torch.from_numpy(LogisticRegression(C=100).fit(trained, labels).predict_proba(scored))


def _withheld(task: Task, seed: int, most: int | None = None) -> Iterator[tuple[Task, int]]:
    """The task without one class's source images and name. That class comes last."""
    last = int(task.labels.max())
    for number in _shuffled(last + 1, seed)[:most].tolist() if last > 1 else ():
        order = torch.tensor([*range(number), *range(number + 1, last + 1), number])
        numbers = order.argsort()
        kept = task.labels != number
        lacking = task._replace(
            source=task.source[kept],
            labels=numbers[task.labels[kept]],
            truth=numbers[task.truth],
            names=None if task.names is None else task.names[order[:-1]],
        )
        if (lacking.truth == last).any():
            yield lacking, last


def _unfamiliarity(task: Task, fit: Fit, expects: bool) -> tuple[Tensor, float]:
    summary = task.summary(fit, expects)
    return summary.unfamiliarity(task.target), float(summary.threshold)


def _under_unknown(task: Task, seed: int) -> tuple[Fit, Tensor, float]:
    fit = task.under_unknown(seed)
    return fit, *_unfamiliarity(task, fit, True)


def _plain_rule(task: Task) -> Tensor:
    """The cosine to the nearest source image plus a probe's largest logit, each standardised, and
    averaged over ten neighbours in the target."""
    width = (task.groups or task.source.shape[1:])[0]
    source = centred(task.source[:, :width])
    target = centred(task.target[:, :width])
    weight, bias = Regression(source, constants.RIDGE).solve(F.one_hot(task.labels).float())
    scores = torch.stack([(target @ source.T).amax(1), (target @ weight + bias).amax(1)])
    familiarity = (scores / scores.std(1, keepdim=True)).sum(0)
    return -familiarity[nearest(target, target, 10)].mean(1)


def unknown(task: Task, seed: int) -> Figures:
    """Each class in turn is withheld from the source."""
    _, scores, threshold = _under_unknown(task, seed)
    yield "called unknown, where none is", _percent(scores > threshold)
    for lacking, new in _withheld(task, seed):
        is_new = lacking.truth == new
        fit, scores, threshold = _under_unknown(lacking, seed)
        yield "AUROC", 100 * roc_auc_score(is_new, scores)
        yield "AUROC of the plain rule", 100 * roc_auc_score(is_new, _plain_rule(lacking))
        yield "unknown images found", _percent(scores[is_new] > threshold)
        yield "known images called unknown", _percent(scores[~is_new] > threshold)
        adapter = lacking.adapter(seed)
        given = torch.full_like(task.truth, -1)
        allowed = _shuffled(len(given), seed) >= len(given) / 5
        at_once = choose(fit, 10, allowed, given >= 0, seed)
        yield "asked about in a batch of ten, with --unknown", 100 * bool(is_new[at_once].any())
        for _ in range(10):
            (row,) = choose(adapter.fit(given), 1, allowed, given >= 0, seed)
            if is_new[row]:
                break
            given[row] = lacking.truth[row]
        yield "asked about within ten questions", 100 * bool(is_new[row])


def none_of_these(task: Task, seed: int) -> Figures:
    """Without --unknown: one such answer in error, and one and three that are true."""

    def called_unknown(task: Task, rows: Tensor) -> Tensor:
        answers = Answers.asked(torch.full_like(task.truth, -1).index_fill(0, rows, NONE_OF_THESE))
        scores, threshold = _unfamiliarity(task, task.adapter(seed).fit(answers), False)
        return scores > threshold

    for row in _shuffled(len(task.truth), seed)[:3]:
        found = called_unknown(task, row)
        is_own = task.truth == task.truth[row]
        yield "a slip: images of its class lost", int(found[is_own].sum())
        yield "a slip: images of other classes lost", int(found[~is_own].sum())
    for lacking, new in _withheld(task, seed, most=2):
        members = (lacking.truth == new).nonzero()[:, 0]
        for count in (1, 3):
            found = called_unknown(lacking, members[_shuffled(len(members), seed)[:count]])
            yield f"{count} true: unknown images found", _percent(found[members])
            yield f"{count} true: known images lost", _percent(found[lacking.truth != new])


def onward(task: Task, seed: int) -> Figures:
    """A model learns thirty answers, and is then adapted to new images without its project. It is
    scored on further such images."""
    target = [task.take(rows) for rows in _shuffled(len(task.truth), seed).chunk(3)]
    as_target = task._replace(target=task.source, truth=task.labels, files=[""] * len(task.labels))
    source = [as_target.take(rows) for rows in _shuffled(len(task.labels), seed).chunk(3)]
    both = [own.joined(other) for own, other in zip(target[1:], source[1:], strict=True)]
    for first, cases in [
        (target[0], {"its own domain": target[1:], "half from its source's": both}),
        (source[1], {"a new domain": target[1:]}),
    ]:
        first = first._replace(source=source[0].target, labels=source[0].truth)
        adapter = first.adapter(seed)
        parent = adapter.fit(first.answered(adapter, 30, seed, at_once=10))
        summary = first.summary(parent, expects_unknown=False)
        for kind, (new, unseen) in cases.items():
            before = _percent(_labels(parent, unseen.target) == unseen.truth)
            yield f"{kind}: the parent", before
            for name, fit in _children(parent, summary, new, seed):
                yield (
                    f"{kind}, {name}: gain",
                    _percent(_labels(fit, unseen.target) == unseen.truth) - before,
                )


def _children(parent: Fit, summary: Summary, new: Task, seed: int) -> Iterator[tuple[str, Fit]]:
    said = _labels(parent, new.target)
    names = tuple(map(str, range(len(parent.bias))))
    drift = measure_drift(summary, new.target, said, names)[0].drift
    stand_ins, labels = summary.stand_in_source(seed)
    new = new._replace(source=stand_ins, labels=labels)
    adapter = new.adapter(seed, Parent(parent.weight, parent.bias, drift))
    order = _shuffled(len(said), seed)
    wrong = order[(said != new.truth)[order]]
    for name, rows in {
        "no answer": order[:0],
        "one answer": order[:1],
        "ten corrections": wrong[:10],
    }.items():
        answers = Answers.asked(torch.full_like(said, -1))
        answers.classes[rows] = new.truth[rows]
        answers.volunteered[rows] = True
        yield name, adapter.fit(answers)


_SIX = ("blood", "fruit", "hands", "signs", "solar", "steel")
MEASURES: dict[str, tuple[Measure, tuple[str, ...]]] = {
    measure.__name__.replace("_", "-"): (measure, sets)
    for measure, sets in [
        (teaching, _SIX),
        (corrections, _SIX),
        (falls, _SIX),
        (slips, _SIX),
        (rare_classes, ("fish",)),
        (unknown, ("fruit", "hands", "signs")),
        (onward, _SIX),
        (none_of_these, ("fruit", "hands", "signs")),
    ]
}


def measured(measure: Measure, every: Iterable[Task], seeds: Iterable[int]) -> pd.DataFrame:
    rows = [
        (task.data, task.name, seed, figure, value)
        for task in every
        for seed in seeds
        for figure, value in measure(task, seed)
    ]
    return pd.DataFrame(rows, columns=["data", "task", "seed", "figure", "value"])


def table_of(found: pd.DataFrame) -> pd.DataFrame:
    """Each set's mean and their mean; and the extremes among the tasks, and among single runs."""
    by_task = found.groupby(["figure", "data", "task"], sort=False)["value"].mean()
    table = by_task.groupby(["figure", "data"], sort=False).mean().unstack(sort=False)
    if len(table.columns) == 1:
        return table
    return table.assign(
        **{
            "mean": table.mean(axis=1),
            "no hands": table.drop(columns="hands", errors="ignore").mean(axis=1),
        },
        least=by_task.groupby("figure").min(),
        most=by_task.groupby("figure").max(),
        largest=found.groupby("figure")["value"].max(),
    )


VARIANTS: dict[str, dict[str, float]] = {
    "defaults": {},
    "a smaller correction": {"CORRECTION": 40.0},
    "no probe on the answers": {"PROBE": 0.0},
    "no class moves as one": {"RENAMING": 0.0},
    "fewer slips": {"SLIPS": 0.04},
    "more resistance": {"RESISTANCE": 1.0},
    "half the curiosity": {"CURIOSITY": 0.5},
    "no balance": {"BALANCE": 0.0},
}


def essentials(task: Task, seed: int) -> Figures:
    """Figures of which more is better, to choose constants by."""
    adapter = task.adapter(seed)
    for name, count, at_once in [("30 by fives", 30, 5), ("100 at once", 100, 100)]:
        given = task.answered(adapter, count, seed, at_once)
        yield name, task.accuracy(adapter.fit(given), given)
    yield from islice(corrections(task, seed), 2)
    name, loss = next(slips(task, seed))
    yield f"{name}, negated", -loss


def left_out(every: list[Task]) -> pd.DataFrame:
    """Each variant's figures, and those of the variant that is best on the other sets."""
    tables = {}
    for variant, changes in VARIANTS.items():
        with patch.dict(vars(constants), changes):
            tables[variant] = table_of(measured(essentials, every, range(3)))[list(_SIX)]
    scores = pd.DataFrame({variant: table.mean() for variant, table in tables.items()})
    best = {data: scores.drop(index=data).mean().idxmax() for data in _SIX}
    print("Chosen with each set left out:", best)
    tables["left out"] = pd.DataFrame({data: tables[best[data]][data] for data in _SIX})
    return pd.DataFrame({variant: table.mean(axis=1) for variant, table in tables.items()}).T


def main() -> None:
    every = list(tasks("shifts", "fish"))
    for name in sys.argv[1:] or MEASURES:
        if name == "left-out":
            table = left_out([task for task in every if task.data in _SIX])
        else:
            measure, sets = MEASURES[name]
            table = table_of(measured(measure, [t for t in every if t.data in sets], range(3)))
        print(name, table.round(1).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
