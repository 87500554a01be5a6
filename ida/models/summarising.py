"""Making a model's summary, so that no one image can be read back from it.

Each stored mean is of `FEWEST` distinct images or more, and no image is in two of them, so no sum
or difference of means gives an image. Each stored direction holds as many images' worth of spread.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.models.summary import CORE, FRINGE, SOURCE, Summary

FEWEST = 5

_COPY = 0.95
"""The cosine from which an image would not hide another in their mean."""
_MOST_ROWS, _MOST_AXES, _MOST_REFUSED = 1024, 64, 64
_TARGETS_SAY = 0.5
"""Of a class's target mean in the score, where its source mean has 1."""
_CLEAR = 0.75
"""The quantile of the target that is taken to be clear images of known classes."""
_LENIENT, _STRICT, _MANY_IN_DOUBT = 0.57, 0.43, (0.2, 0.35)
_TAIL, _SCATTER = 0.05, 3
_STEP = 0.1
"""How far one answer can raise the threshold."""
_BAR = 0.25
"""Of a refused image's own lead, what another image needs to be refused with it."""
_FREE, _DROPPED = -1, -2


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
    given = torch.full_like(predicted, -1) if given is None else given.cpu()
    none = torch.zeros_like(predicted, dtype=torch.bool) if none is None else none.cpu()
    classes = torch.cat([labels.cpu(), predicted.where(given < 0, given)])
    x = torch.cat([source.cpu().float().reshape(-1, target.shape[1]), target.cpu().float()])
    in_target = torch.arange(len(x)) >= len(source)
    answered, none = F.pad(given >= 0, (len(source), 0)), F.pad(none, (len(source), 0))
    copied = _copies(x, in_target, answered | none, generator)
    shift = _shift(x, (classes + count * in_target).where(~none & ~copied, _FREE), count)
    x[: len(source)] += shift
    draft = _placing(x, classes, count, groups or (x.shape[1],), names)
    z = x.sub_(draft.origin).mul_(draft.scale)

    # A first summary, which is never stored, tells the clear images of each class from the rest.
    first = torch.where(in_target, torch.where(answered, CORE * count + classes, _FREE), classes)
    taught = classes[answered].bincount(minlength=count) > 0
    unseen = in_target & ~none & ~taught[classes] & (labels.bincount(minlength=count) == 0)[classes]
    first = torch.where(unseen, CORE * count + classes, first)
    draft = _with_means(replace(draft, taught=taught), z, first)
    similarities = draft.similarities(z)
    weights = _weights(similarities, classes, in_target)
    clarity = (weights[:, None, None] * similarities).sum(0).gather(1, classes[:, None])[:, 0]
    clarity = torch.where(none, -torch.inf, torch.where(answered, torch.inf, clarity))

    cells, seeds = _cells(z, classes, in_target, clarity, copied, count)
    summary = _with_means(draft, z, cells)
    # The source is moved anew, by the images in the stored means alone: see `_about_its_means`.
    moved, has_source = summary.means[SOURCE], summary.sizes[SOURCE] > 0
    moved -= shift * summary.scale
    rows = in_target & (cells >= 0) & (cells <= 3 * count) & has_source[classes]
    gaps = rows.float() @ z - classes[rows].bincount(minlength=count).float() @ moved
    moved += (shift := gaps / rows.sum().clamp_min(1))
    summary = _about_its_means(summary, z)
    similarities = summary.similarities(z)
    weights = _weights(similarities, classes, in_target)
    scores = 1 - (weights[:, None, None] * similarities).sum(0).amax(1)
    if threshold is None:
        untaught = ~in_target & ~taught[classes]
        threshold = _threshold(scores[in_target], scores[untaught], scores[answered])
        if none.any() and not expects_unknown:
            cap = scores[in_target].quantile(answered.sum() / (answered | none).sum())
            threshold = max(threshold, round(float(cap), 3))
    axes, noise = _spread(z, cells, count, generator)
    summary = replace(
        summary, weights=weights, threshold=torch.tensor(threshold), axes=axes.half(), noise=noise
    )
    summary = _with_refusals(summary, z, similarities, seeds, answered, parent, shift)
    return _with_usual(summary, summary.unfamiliarity(target), predicted), threshold


def _means(z: Tensor, cells: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Of the cells up to `count`, 0 for an empty one, and their sizes."""
    cells = cells.where((cells >= 0) & (cells < count), count)
    sizes = cells.bincount(minlength=count + 1)[:count]
    sums = z.new_zeros(count + 1, z.shape[1]).index_add_(0, cells, z)[:count]
    return sums / sizes.clamp_min(1)[:, None], sizes


def _copies(x: Tensor, in_target: Tensor, answered: Tensor, generator: torch.Generator) -> Tensor:
    """All but one of a side's equal rows; an answered one stays."""
    marks = (x * torch.randn(x.shape[1], generator=generator)).sum(1, dtype=torch.float64)
    order = answered.argsort(descending=True, stable=True)
    order = order[in_target[order].argsort(stable=True)]
    order, copied = order[marks[order].argsort(stable=True)], torch.zeros_like(answered)
    copied[order[1:]] = (marks[order].diff() == 0) & ~in_target[order].diff()
    return copied


def _shift(x: Tensor, cells: Tensor, count: int) -> Tensor:
    """From the source to the target at one class mix, as another mix is no shift."""
    means, sizes = _means(x, cells, 2 * count)
    say = (sizes[count:] * (sizes[:count] >= FEWEST)).float()
    return (say.sum() >= FEWEST) * say / say.sum().clamp_min(1) @ (means[count:] - means[:count])


def _placing(
    x: Tensor, classes: Tensor, count: int, groups: tuple[int, ...], names: Tensor | None
) -> Summary:
    """A summary with no statistics yet. Further groups together weigh as much as the first."""
    means, sizes = _means(x, classes, count)
    origin = means[sizes > 0].mean(0)
    sample = x[:: 1 + len(x) // _MOST_ROWS] - origin
    units = torch.stack([part.norm(dim=1).mean() for part in sample.split(list(groups), dim=1)])
    units[1:] *= (len(groups) - 1) ** 0.5
    scale = (1 / units.where(units > 0, 1)).repeat_interleave(torch.tensor(groups))
    rows = torch.empty(count, 0) if names is None else F.pad(names, (0, 0, 0, count - len(names)))
    known = {"origin": origin, "scale": scale, "name_rows": rows.cpu().float()}
    return Summary(**dict.fromkeys(Summary.__dataclass_fields__, torch.empty(0)) | known)


def _weights(similarities: Tensor, classes: Tensor, in_target: Tensor) -> Tensor:
    """Each gets its say whatever its scale, and a clear image of a known class scores 1 in all."""
    # Names that say little about the labels would only add noise.
    rows, chance = in_target if in_target.all() else ~in_target, 1 / similarities.shape[2]
    right = (similarities[2, rows].argmax(1) == classes[rows]).float()
    recall, sizes = _means(right[:, None], classes[rows], similarities.shape[2])
    names_say = max(0, float(recall[sizes > 0].mean()) - chance) / max(1 - chance, 1e-6)
    similarities = similarities[:, in_target]
    lead = similarities.amax(2).mean(1) - similarities.mean((1, 2))
    weights = torch.where(lead > 1e-3, torch.tensor([1, _TARGETS_SAY, names_say**2]) / lead, 0)
    best = (weights[:, None, None] * similarities).sum(0).amax(1)
    return weights / best.quantile(_CLEAR).clamp_min(1e-6)


def _cells(
    z: Tensor,
    classes: Tensor,
    in_target: Tensor,
    clarity: Tensor,
    copied: Tensor,
    count: int,
) -> tuple[Tensor, list[int]]:
    """Each row's mean, if it is in one: the classes' three, the others', and then one for each of
    the refused rows that are returned. Those have a clarity of minus infinity."""
    cells = torch.where(copied, _DROPPED, torch.where(in_target, _FREE, classes))
    lengths = z.norm(dim=1).clamp_min(1e-12)

    def gather(rows: Tensor, cell: int, spare: Tensor) -> bool:
        """Fill the cell with the nearest spare rows that are no near copies of its own."""
        spare = spare & (cells == _FREE)
        members, nearness = rows.tolist(), z @ z[rows].mean(0) / lengths
        for number in range(FEWEST):
            if number == len(members):
                if not spare.any():
                    return False
                members.append(int(nearness.where(spare, -torch.inf).argmax()))
            spare &= z @ z[members[number]] < _COPY * lengths * lengths[members[number]]
            spare[members[number]] = False
        cells[members] = cell
        return True

    refused, seeds = clarity == -torch.inf, list[int]()
    for row in refused.nonzero():
        is_open = cells[row] == _FREE and len(seeds) < _MOST_REFUSED
        if is_open and gather(row, 3 * count + 1 + len(seeds), clarity < torch.inf):
            seeds.append(int(row))
    short = []
    for number in range(count):
        own = (cells == number).nonzero()[:, 0]
        rows = ((cells == _FREE) & (classes == number) & ~refused).nonzero()[:, 0]
        rows = rows[clarity[rows].argsort(descending=True, stable=True)]
        if len(rows) >= FEWEST:
            half = (len(rows) + 1) // 2 if len(rows) >= 2 * FEWEST else len(rows)
            cells[rows[:half]], cells[rows[half:]] = CORE * count + number, FRINGE * count + number
        if len(own) < FEWEST or (len(rows) < FEWEST and (clarity[rows] == torch.inf).any()):
            cells[torch.cat([own, rows[cells[rows] == _FREE]])] = CORE * count + number
            short.append(CORE * count + number)
    for cell in short:
        if 0 < len(rows := (cells == cell).nonzero()[:, 0]) < FEWEST:
            cells[rows] = _DROPPED
            gather(rows, cell, ~refused)
    if (cells == _FREE).sum() >= FEWEST:
        cells[cells == _FREE] = 3 * count
    return cells, seeds


def _with_means(summary: Summary, z: Tensor, cells: Tensor) -> Summary:
    last = 3 * len(summary.taught)
    means, sizes = _means(z, cells, max(last + 1, int(cells.max()) + 1))
    return replace(
        summary,
        means=means[:last].unflatten(0, (3, -1)),
        sizes=sizes[:last].view(3, -1),
        others=means[last : last + 1],
        other_sizes=sizes[last : last + 1],
        refused=means[last + 1 :],
    )


def _about_its_means(summary: Summary, z: Tensor) -> Summary:
    """Move the origin, and `z` with it, to the middle of the stored means. Any other would be one
    more sum over the images, and the means could be taken from it to leave a single one."""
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


def _threshold(target: Tensor, source: Tensor, known: Tensor) -> float:
    """Lenient where few target images are in doubt, as those are then mostly hard ones of known
    classes, and stricter where many are. It rises to admit more of the answered images."""
    low, high = _MANY_IN_DOUBT
    many = float((((target > _STRICT).float().mean() - low) / (high - low)).clamp(0, 1))
    start = _LENIENT + many * (_STRICT - _LENIENT)
    # Classes that form no clusters scatter their own images' scores: the clear ones and the
    # source's show how far.
    start = max(start, -_SCATTER * float(target.quantile(_TAIL)))
    start = max(start, float(source.quantile(1 - _TAIL)) if len(source) else 0)
    tried = start + torch.linspace(0, 0.5, 51)[:, None]
    wrong = (known > tried).sum(1)
    return round(float(tried[(wrong + (tried[:, 0] - start) / _STEP).argmin()]), 3)


def _spread(
    z: Tensor, cells: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    rows = ((cells >= 0) & (cells < 3 * count)).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)[:_MOST_ROWS]]
    residuals = z[rows] - _means(z, cells, 3 * count)[0][cells[rows]]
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
    z: Tensor,
    similarities: Tensor,
    seeds: list[int],
    answered: Tensor,
    parent: Summary | None,
    shift: Tensor,
) -> Summary:
    """Each bar lets no image through that a person gave a class. A mean that then fails to catch
    its own image is dropped."""
    own = summary.refusals(z[seeds], similarities[:, seeds]).diagonal()
    bars, refused = _BAR * own, summary.refused
    if parent is not None:
        inherited = (summary.placed(parent.vectors(parent.refused)) + shift).half()
        refused, bars = torch.cat([refused, inherited]), torch.cat([bars, parent.bars])
        own = torch.cat([own, parent.bars / _BAR])
    leads = replace(summary, refused=refused).refusals(z[answered], similarities[:, answered])
    bars = torch.cat([bars[None], leads + 1e-3]).amax(0)
    kept = (own > bars).nonzero()[:_MOST_REFUSED, 0]
    return replace(summary, refused=refused[kept], bars=bars[kept])


def _with_usual(summary: Summary, scores: Tensor, predicted: Tensor) -> Summary:
    moments, counts = _means(torch.stack([scores, scores**2], 1), predicted, len(summary.taught))
    mean, deviation = moments[:, 0], (moments[:, 1] - moments[:, 0] ** 2).clamp_min(0).sqrt()
    return replace(
        summary,
        counts=counts,
        usual=(mean + 2 * deviation).where(counts >= FEWEST, 0).clamp_min(summary.threshold),
        unfamiliar_share=(scores > summary.threshold).float().mean(),
    )
