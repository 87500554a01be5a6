"""Making a model's summary from the vectors that it was fitted on."""

import zlib
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.models.cells import FEWEST, FREE, MOST_REFUSED, Rows, cell_means, copies, partition
from ida.models.summary import CORE, SOURCE, Summary

_SAMPLE, _MOST_ROWS, _MOST_AXES = 8192, 1024, 64
_TARGETS_SAY = 0.5
"""Of a class's target mean in the score, where its source mean has 1."""
_CLEAR = 0.75
"""The quantile of the target that is taken to be clear images of known classes."""
_LENIENT, _STRICT, _MANY_IN_DOUBT = 0.57, 0.43, (0.2, 0.35)
_TAIL, _SCATTER = 0.05, 3
_STEP = 0.1
"""How far one answer can raise the threshold."""
_TYPICAL = 0.9
_BAR = 0.25
"""Of a refused image's own lead, what another image needs to be refused with it."""


def summarise(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    probabilities: Tensor,
    *,
    given: Tensor | None = None,
    none: Tensor | None = None,
    names: Tensor | None = None,
    groups: tuple[int, ...] | None = None,
    seed: int = 0,
    parent: Summary | None = None,
    expects_unknown: bool = True,
    threshold: float | None = None,
) -> tuple[Summary, float]:
    """The summary, and the unfamiliarity above which an image is of no known class.

    `given` is each target row's answered class or -1, and `none` marks the rows that were answered
    "none of these". What `parent` learned from such answers is kept. Unless the user
    `expects_unknown` images, their share of the answers caps the share above the threshold.
    """
    generator, count = torch.Generator().manual_seed(seed), probabilities.shape[1]
    predicted = torch.as_tensor(probabilities).argmax(1).cpu()
    labels = labels.cpu()
    given = torch.full_like(predicted, -1) if given is None else given.cpu()
    none = torch.zeros_like(predicted, dtype=torch.bool) if none is None else none.cpu()
    if len(target) > _SAMPLE:
        # Every answered row is kept.
        priority = torch.rand(len(target), generator=generator) + ((given >= 0) | none)
        kept = priority.topk(_SAMPLE).indices
        target, predicted, given, none = target[kept], predicted[kept], given[kept], none[kept]
    if len(source) > _SAMPLE:
        # A rare class keeps all its rows.
        quota = max(_SAMPLE / count, 4 * FEWEST)
        kept = torch.rand(len(labels), generator=generator) * labels.bincount()[labels] < quota
        source, labels = source[kept], labels[kept]
    classes = torch.cat([labels, predicted.where(given < 0, given)])
    x = torch.cat([source.cpu().float().reshape(-1, target.shape[1]), target.cpu().float()])
    in_target = torch.arange(len(x)) >= len(source)
    answered, none = F.pad(given >= 0, (len(source), 0)), F.pad(none, (len(source), 0))
    copied = copies(x, in_target, answered | none, generator)
    shift = _shift(x, (classes + count * in_target).where(~none & ~copied, FREE), count)
    x[: len(source)] += shift
    summary = _placing(x, classes, count, groups or (x.shape[1],), names)
    summary = replace(summary, taught=classes[answered].bincount(minlength=count) > 0)
    rows = Rows(summary.placed(x), classes, in_target, answered, none, copied)

    cells, seeds = partition(rows, _clarity(summary, rows), count)
    axes, noise = _spread(rows.z, cells, count, generator)
    summary = replace(_with_means(summary, rows.z, cells), axes=axes.half(), noise=noise)
    summary, shift = _moved(_blurred(summary, target), rows, cells, shift * summary.scale)
    summary = _about_its_means(summary, rows.z)
    similarities = summary.similarities(rows.z)
    summary = replace(summary, weights=_weights(similarities, rows))
    if threshold is None:
        scores = 1 - summary.class_scores(similarities).amax(1)
        threshold = _threshold(scores, rows, summary.taught, expects_unknown)
    summary = replace(summary, threshold=torch.tensor(threshold))
    summary = _with_refusals(summary, rows, similarities, seeds, parent, shift)
    return _with_usual(summary, summary.unfamiliarity(target), predicted), threshold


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
    return Summary(**dict.fromkeys(Summary.__dataclass_fields__, torch.empty(0)) | known)


def _weights(similarities: Tensor, rows: Rows) -> Tensor:
    """Each gets its say whatever its scale, and a clear image of a known class scores 1 in all."""
    # Names that say little about the labels would only add noise.
    count, in_target = similarities.shape[2], rows.in_target
    labelled, chance = in_target if in_target.all() else ~in_target, 1 / count
    right = (similarities[2].argmax(1) == rows.classes).float()
    recall, sizes = cell_means(right[:, None], rows.classes.where(labelled, FREE), count)
    names_say = max(0, float(recall[sizes > 0].mean()) - chance) / max(1 - chance, 1e-6)
    similarities = similarities[:, in_target]
    lead = similarities.amax(2).mean(1) - similarities.mean((1, 2))
    weights = torch.where(lead > 1e-3, torch.tensor([1, _TARGETS_SAY, names_say**2]) / lead, 0)
    best = (weights[:, None, None] * similarities).sum(0).amax(1)
    return weights / best.quantile(_CLEAR).clamp_min(1e-6)


def _clarity(summary: Summary, rows: Rows) -> Tensor:
    """How well each row fits its class, by a first summary that is never stored."""
    count, classes = len(summary.taught), rows.classes
    has_source = classes[~rows.in_target].bincount(minlength=count) > 0
    shows_class = rows.answered | (~rows.none & ~(summary.taught | has_source)[classes])
    cells = torch.where(rows.in_target, (CORE * count + classes).where(shows_class, FREE), classes)
    similarities = _with_means(summary, rows.z, cells).similarities(rows.z)
    scores = replace(summary, weights=_weights(similarities, rows)).class_scores(similarities)
    return scores.gather(1, classes[:, None])[:, 0]


def _blurred(summary: Summary, target: Tensor) -> Summary:
    """A mean of too few images gets the noise that hides each as well as in a mean of enough.

    Only who has the images can draw that noise again. Where no spread is known, the mean goes.
    """
    means, sizes = summary.means.clone(), summary.sizes.clone()
    few = (sizes > 0) & (sizes < FEWEST)
    if few.any() and summary.noise > 0:
        noise = summary.deviations(int(few.sum()), zlib.crc32(target.cpu().numpy().tobytes()))
        means[few] += noise * ((FEWEST - sizes[few]).sqrt() / sizes[few])[:, None]
    else:
        sizes[few] = 0
    return replace(summary, means=means, sizes=sizes)


def _moved(summary: Summary, rows: Rows, cells: Tensor, shift: Tensor) -> tuple[Summary, Tensor]:
    """With the source's means moved anew, by the images in the stored means alone, and that move.

    A sum over any other images could be set against the means, to leave a single one.
    """
    count, means = len(summary.taught), summary.means.clone()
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
    has, means = summary.sizes > 0, summary.means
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


def _threshold(scores: Tensor, rows: Rows, taught: Tensor, expects_unknown: bool) -> float:
    """Lenient where few target images are in doubt, as those are then mostly hard ones of known
    classes, and stricter where many are. It rises to admit more of the answered images."""
    target, source = scores[rows.in_target], scores[~rows.in_target & ~taught[rows.classes]]
    low, high = _MANY_IN_DOUBT
    many = float((((target > _STRICT).float().mean() - low) / (high - low)).clamp(0, 1))
    start = _LENIENT + many * (_STRICT - _LENIENT)
    # Classes that form no clusters scatter their own images' scores: the clear ones and the
    # source's show how far.
    start = max(start, -_SCATTER * float(target.quantile(_TAIL)))
    start = max(start, float(source.quantile(1 - _TAIL)) if len(source) else 0)
    if rows.none.any() and not expects_unknown:
        share = rows.answered.sum() / (rows.answered | rows.none).sum()
        start = max(start, float(target.quantile(share)))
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
    along, total = residuals @ basis, max(1, len(rows))
    left = (residuals.square().sum() - along.square().sum()).clamp_min(0) / total / z.shape[1]
    return (basis * (along.square().sum(0) / total).sqrt()).T, left.sqrt()


def _with_refusals(
    summary: Summary,
    rows: Rows,
    similarities: Tensor,
    seeds: list[int],
    parent: Summary | None,
    shift: Tensor,
) -> Summary:
    """Each bar lets no image through that a person gave a class. A mean that then fails to catch
    its own image is dropped."""
    z, answered = rows.z, rows.answered
    own = summary.refusals(z[seeds], similarities[:, seeds]).diagonal()
    bars, refused = _BAR * own, summary.refused
    for number in rows.classes[seeds].unique():
        members, to_class = rows.in_target & (rows.classes == number), similarities[1, :, number]
        strays = members & rows.none
        is_typical = to_class[strays].mean() >= _TYPICAL * to_class[members].mean()
        # For its typical images, "none of these" overrules a class if it was said twice and the
        # class never was. Against answers of the class, it holds for that image alone.
        of_class = (rows.classes[seeds] == number) & is_typical
        if summary.taught[number]:
            bars = bars.where(~of_class, _TYPICAL * own)
        elif strays.sum() > 1:
            leads = summary.refusals(z[members], similarities[:, members]).quantile(_TAIL, dim=0)
            bars = bars.where(~of_class, leads.minimum(bars))
    if parent is not None:
        inherited = (summary.placed(parent.vectors(parent.refused)) + shift).half()
        refused, bars = torch.cat([refused, inherited]), torch.cat([bars, parent.bars])
        own = torch.cat([own, parent.bars + parent.bars.abs() / _BAR])
    leads = replace(summary, refused=refused).refusals(z[answered], similarities[:, answered])
    bars = torch.cat([bars[None], leads + 1e-3]).amax(0)
    kept = (own > bars).nonzero()[:MOST_REFUSED, 0]
    return replace(summary, refused=refused[kept], bars=bars[kept])


def _with_usual(summary: Summary, scores: Tensor, predicted: Tensor) -> Summary:
    powers = torch.stack([scores, scores**2], 1)
    moments, counts = cell_means(powers, predicted, len(summary.taught))
    mean, deviation = moments[:, 0], (moments[:, 1] - moments[:, 0] ** 2).clamp_min(0).sqrt()
    return replace(
        summary,
        counts=counts,
        usual=(mean + 2 * deviation).where(counts >= FEWEST, 0).clamp_min(summary.threshold),
        unfamiliar_share=(scores > summary.threshold).float().mean(),
    )
