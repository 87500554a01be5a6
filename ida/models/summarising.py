"""Making a model's summary from the vectors that it was fitted on."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.models.partition import FEWEST, FREE, MOST_REFUSED, Members, cell_means, copies, partition
from ida.models.summary import BATCH, CORE, SOURCE, Summary

_SAMPLE = 8192
_MOST_ROWS = 1024
_MOST_AXES = 64
_TARGETS_SAY = 0.5
"""Of a class's target mean in the score, where its source mean has 1."""
_CLEAR = 0.75
"""The quantile of the target that is taken to be clear images of known classes."""
_LENIENT = 0.57
_STRICT = 0.43
_MANY_IN_DOUBT = (0.2, 0.35)
_TAIL = 0.05
_SCATTER = 3
_STEP = 0.1
"""How far one answer can raise the threshold."""


class Suspicion(NamedTuple):
    """What a fit knows of each target row, beside its class."""

    strangeness: Tensor
    """How unlike the source's classes it is. Only the order counts."""
    stands: Tensor
    """From 0 to 1: how far that still holds, after the answers."""
    none: Tensor
    """The probability that it is of none of the classes."""
    readout: Callable[[Tensor], Tensor]
    """From a value for each row, the linear function of a vector that comes nearest to them."""


def summarise(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    probabilities: Tensor,
    *,
    given: Tensor | None = None,
    none: Tensor | None = None,
    suspicion: Suspicion | None = None,
    names: Tensor | None = None,
    groups: tuple[int, ...] | None = None,
    seed: int = 0,
    parent: Summary | None = None,
    expects_unknown: bool = True,
    threshold: float | None = None,
) -> tuple[Summary, float]:
    """The summary, and the unfamiliarity above which an image is of no known class.

    `target` is a sample of some thousand rows at most. `given` is each one's answered class or -1,
    and `none` marks those that were answered "none of these". What `parent` learned from such
    answers is kept. Unless the user `expects_unknown` images, only those answers make any unknown.
    """
    generator = torch.Generator().manual_seed(seed)
    count = probabilities.shape[1]
    predicted = torch.as_tensor(probabilities).argmax(1).cpu()
    labels = labels.cpu()
    given = torch.full_like(predicted, -1) if given is None else given.cpu()
    none = torch.zeros_like(predicted, dtype=torch.bool) if none is None else none.cpu()
    if len(source) > _SAMPLE:
        # A rare class keeps all its rows.
        quota = max(_SAMPLE / count, 4 * FEWEST)
        kept = torch.rand(len(labels), generator=generator) * labels.bincount()[labels] < quota
        source = source[kept]
        labels = labels[kept]
    classes = torch.cat([labels, predicted.where(given < 0, given)])
    x = torch.cat([source.cpu().float().reshape(-1, target.shape[1]), target.cpu().float()])
    in_target = torch.arange(len(x)) >= len(source)
    answered = F.pad(given >= 0, (len(source), 0))
    none = F.pad(none, (len(source), 0))
    copied = copies(x, in_target, answered | none, generator)
    shift = _shift(x, (classes + count * in_target).where(~none & ~copied, FREE), count)
    x[: len(source)] += shift
    summary = _placing(x, classes, count, groups or (x.shape[1],), names)
    summary = replace(summary, taught=classes[answered].bincount(minlength=count) > 0)
    # As `summary.placed`, but in place: this is the largest table that a command holds.
    placed = x.sub_(summary.origin).mul_(summary.scale)
    rows = Members(placed, classes, in_target, answered, none, copied)

    cells, seeds = partition(rows, _clarity(summary, rows), count)
    axes, noise = _spread(rows.z, cells, count, generator)
    summary = replace(_with_means(summary, rows.z, cells), axes=axes.half(), noise=noise)
    summary, shift = _moved(_blurred(summary, target), rows, cells, shift * summary.scale)
    summary = _about_its_means(summary, rows.z)
    similarities = _similarities(summary, rows.z)
    summary = replace(summary, weights=_weights(similarities, rows))
    scores = 1 - summary.class_scores(similarities).amax(1)
    if suspicion:
        summary = replace(summary, readout=_readout(scores[in_target], suspicion))
        scores[in_target] += summary.read_out(target)
    # What is gained by calling a row unknown. A class that a person gave is never taken away.
    gains = 2 * (suspicion.none if suspicion else none[in_target].float()) - 1
    gains = gains.where(given < 0, -len(gains))
    if threshold is None:
        threshold = _threshold(scores, rows, summary.taught)
        if none.any() and not expects_unknown:
            threshold = max(threshold, round(float(_best_cuts(scores[in_target, None], gains)), 3))
    gains = gains.where(scores[in_target] <= threshold, 0)
    summary = replace(summary, threshold=torch.tensor(threshold))
    summary = _with_refusals(summary, rows, similarities, gains, seeds, parent, shift)
    return _with_usual(summary, summary.unfamiliarity(target), predicted), threshold


def _similarities(summary: Summary, z: Tensor) -> Tensor:
    return torch.cat([summary.similarities(part) for part in z.split(BATCH)], 1)


def _shift(x: Tensor, cells: Tensor, count: int) -> Tensor:
    """From the source to the target at one class mix, as another mix is no shift."""
    means, sizes = cell_means(x, cells, 2 * count)
    say = (sizes[count:] * (sizes[:count] > 0)).float()
    return say / say.sum().clamp_min(1) @ (means[count:] - means[:count])


def _placing(
    x: Tensor, classes: Tensor, count: int, groups: tuple[int, ...], names: Tensor | None
) -> Summary:
    """A summary with no statistics yet. Further groups together weigh as much as the first."""
    means, sizes = cell_means(x, classes, count)
    origin = means[sizes > 0].mean(0)
    sample = x[:: 1 + len(x) // _MOST_ROWS] - origin
    units = torch.stack([part.norm(dim=1).mean() for part in sample.split(list(groups), dim=1)])
    units[1:] *= (len(groups) - 1) ** 0.5
    scale = (1 / units.where(units > 0, 1)).repeat_interleave(torch.tensor(groups))
    rows = torch.empty(count, 0) if names is None else F.pad(names, (0, 0, 0, count - len(names)))
    known = {"origin": origin, "scale": scale, "name_rows": rows.cpu().float()}
    unset = Summary.__dataclass_fields__.keys() - {"readout"}
    return Summary(**dict.fromkeys(unset, torch.empty(0)) | known)


def _weights(similarities: Tensor, rows: Members) -> Tensor:
    """Each gets its say whatever its scale, and a clear image of a known class scores 1 in all."""
    # Names that say little about the labels would only add noise.
    count = similarities.shape[2]
    in_target = rows.in_target
    labelled = in_target if in_target.all() else ~in_target
    chance = 1 / count
    right = (similarities[2].argmax(1) == rows.classes).float()
    recall, sizes = cell_means(right[:, None], rows.classes.where(labelled, FREE), count)
    names_say = max(0, float(recall[sizes > 0].mean()) - chance) / max(1 - chance, 1e-6)
    similarities = similarities[:, in_target]
    lead = similarities.amax(2).mean(1) - similarities.mean((1, 2))
    weights = torch.where(lead > 1e-3, torch.tensor([1, _TARGETS_SAY, names_say**2]) / lead, 0)
    best = (weights[:, None, None] * similarities).sum(0).amax(1)
    return weights / best.quantile(_CLEAR).clamp_min(1e-6)


def _clarity(summary: Summary, rows: Members) -> Tensor:
    """How well each row fits its class, by a first summary that is never stored."""
    count = len(summary.taught)
    classes = rows.classes
    has_source = classes[~rows.in_target].bincount(minlength=count) > 0
    shows_class = rows.answered | (~rows.none & ~(summary.taught | has_source)[classes])
    cells = torch.where(rows.in_target, (CORE * count + classes).where(shows_class, FREE), classes)
    similarities = _similarities(_with_means(summary, rows.z, cells), rows.z)
    scores = replace(summary, weights=_weights(similarities, rows)).class_scores(similarities)
    return scores.gather(1, classes[:, None])[:, 0]


def _blurred(summary: Summary, target: Tensor) -> Summary:
    """A mean of too few images gets the noise that hides each as well as in a mean of enough.

    Only who has the images can draw that noise again. Where no spread is known, the mean goes.
    """
    means = summary.means.clone()
    sizes = summary.sizes.clone()
    few = (sizes > 0) & (sizes < FEWEST)
    if few.any() and summary.noise > 0:
        noise = summary.deviations(int(few.sum()), zlib.crc32(target.cpu().numpy().tobytes()))
        means[few] += noise * ((FEWEST - sizes[few]).sqrt() / sizes[few])[:, None]
    else:
        sizes[few] = 0
    return replace(summary, means=means, sizes=sizes)


def _moved(summary: Summary, rows: Members, cells: Tensor, shift: Tensor) -> tuple[Summary, Tensor]:
    """With the source's means moved anew, by the images in the stored means alone, and that move.

    A sum over any other images could be set against the means, to leave a single one.
    """
    count = len(summary.taught)
    means = summary.means.clone()
    means[SOURCE] -= shift
    rows.z[~rows.in_target] -= shift
    # Not by the less clear halves, where any images of no known class lie.
    is_stored = (cells // count == CORE) | (cells == 3 * count)
    used = is_stored & (summary.sizes[SOURCE] > 0)[rows.classes]
    expected = rows.classes[used].bincount(minlength=count).float() @ means[SOURCE]
    shift = (used.float() @ rows.z - expected) / used.sum().clamp_min(1)
    means[SOURCE] += shift
    rows.z[~rows.in_target] += shift
    return replace(summary, means=means), shift


def _with_means(summary: Summary, z: Tensor, cells: Tensor) -> Summary:
    last = 3 * len(summary.taught)
    means, sizes = cell_means(z, cells, max(last + 1, int(cells.max()) + 1))
    return replace(
        summary,
        means=means[:last].unflatten(0, (3, -1)),
        sizes=sizes[:last].view(3, -1),
        others=means[last : last + 1],
        other_sizes=sizes[last : last + 1],
        refused=means[last + 1 :],
    )


def _about_its_means(summary: Summary, z: Tensor) -> Summary:
    """Move the origin, and `z` with it, to the middle of the stored means, which tells no more."""
    has = summary.sizes > 0
    means = summary.means
    each = torch.where(has[SOURCE, :, None], means[SOURCE], means[CORE])[has.any(0)]
    middle = each.mean(0) if len(each) else -summary.origin * summary.scale
    z -= middle
    return replace(
        summary,
        origin=summary.vectors(middle) * bool(len(each)),
        means=((means - middle) * has[..., None]).half(),
        others=((summary.others - middle) * (summary.other_sizes > 0)).half(),
        refused=(summary.refused - middle).half(),
    )


def _readout(scores: Tensor, suspicion: Suspicion) -> Tensor:
    """It deals the target's scores out again, the highest to the strangest image.

    The strangeness needs single images, which a model must not hold. A linear function holds none.
    """
    ranks = suspicion.strangeness.argsort(stable=True).argsort()
    return suspicion.readout(suspicion.stands * (scores.sort().values[ranks] - scores))


def _best_cuts(scores: Tensor, gains: Tensor) -> Tensor:
    """For each column, the value above which the rows gain most together: halfway between two of
    its scores, or above them all."""
    ordered, order = scores.sort(0, descending=True)
    totals = F.pad(gains[order].cumsum(0), (0, 0, 1, 0))
    edges = torch.cat([ordered[:1] + _STEP, ordered, ordered[-1:] - _STEP])
    return ((edges[:-1] + edges[1:]) / 2).gather(0, totals.argmax(0)[None])[0]


def _threshold(scores: Tensor, rows: Members, taught: Tensor) -> float:
    """Lenient where few target images are in doubt, as those are then mostly hard ones of known
    classes, and stricter where many are. It rises to admit more of the answered images."""
    target = scores[rows.in_target]
    source = scores[~rows.in_target & ~taught[rows.classes]]
    low, high = _MANY_IN_DOUBT
    many = float((((target > _STRICT).float().mean() - low) / (high - low)).clamp(0, 1))
    start = _LENIENT + many * (_STRICT - _LENIENT)
    # Classes that form no clusters scatter their own images' scores: the clear ones and the
    # source's show how far.
    start = max(start, -_SCATTER * float(target.quantile(_TAIL)))
    start = max(start, float(source.quantile(1 - _TAIL)) if len(source) else 0)
    tried = start + torch.linspace(0, 0.5, 51)[:, None]
    wrong = (scores[rows.answered] > tried).sum(1)
    return round(float(tried[(wrong + (tried[:, 0] - start) / _STEP).argmin()]), 3)


def _spread(
    z: Tensor, cells: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    means, sizes = cell_means(z, cells, 3 * count)
    rows = torch.isin(cells, (sizes >= FEWEST).nonzero()[:, 0]).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)[:_MOST_ROWS]]
    residuals = z[rows] - means[cells[rows]]
    # At length 1, a direction's sum of squares counts the images that it takes to make it.
    unit = F.normalize(residuals)
    basis = torch.randn(z.shape[1], min(_MOST_AXES, *unit.shape), generator=generator)
    for _ in range(2):
        basis = torch.linalg.qr(unit.T @ (unit @ basis)).Q
    worth, turn = torch.linalg.eigh((along := unit @ basis).T @ along)
    basis = (basis @ turn)[:, worth >= FEWEST].flip(1)
    along = residuals @ basis
    total = max(1, len(rows))
    left = (residuals.square().sum() - along.square().sum()).clamp_min(0) / total / z.shape[1]
    return (basis * (along.square().sum(0) / total).sqrt()).T, left.sqrt()


def _with_refusals(
    summary: Summary,
    rows: Members,
    similarities: Tensor,
    gains: Tensor,
    seeds: list[int],
    parent: Summary | None,
    shift: Tensor,
) -> Summary:
    """Each bar lets those target images through that the fit takes to be of no class. A mean that
    then fails to catch its own image is dropped."""
    z = rows.z
    answered = rows.answered
    parts = zip(z.split(BATCH), similarities.split(BATCH, 1), strict=True)
    leads = torch.cat([summary.refusals(*part) for part in parts])
    bars = _best_cuts(leads[rows.in_target], gains)
    catches = leads[seeds].diagonal() > bars
    refused = summary.refused[catches]
    bars = bars[catches]
    if parent is not None:
        inherited = (summary.placed(parent.vectors(parent.refused)) + shift).half()
        leads = replace(summary, refused=inherited).refusals(z[answered], similarities[:, answered])
        raised = torch.cat([parent.bars[None], leads + 1e-3]).amax(0)
        refused = torch.cat([refused, inherited])
        bars = torch.cat([bars, raised])
    return replace(summary, refused=refused[:MOST_REFUSED], bars=bars[:MOST_REFUSED])


def _with_usual(summary: Summary, scores: Tensor, predicted: Tensor) -> Summary:
    powers = torch.stack([scores, scores**2], 1)
    moments, counts = cell_means(powers, predicted, len(summary.taught))
    mean = moments[:, 0]
    deviation = (moments[:, 1] - moments[:, 0] ** 2).clamp_min(0).sqrt()
    return replace(
        summary,
        counts=counts,
        usual=(mean + 2 * deviation).where(counts >= FEWEST, 0).clamp_min(summary.threshold),
        unfamiliar_share=(scores > summary.threshold).float().mean(),
    )
