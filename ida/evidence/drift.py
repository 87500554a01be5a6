"""Are new images still like those that a model was adapted to?

Another mix of the same images moves their mean only along directions in which they already
differ, whether or not the model names them rightly. So only a move out of those counts as drift.
Near-duplicates make any p-value too eager, so each test also asks for an effect of some size.
"""

import torch
from pydantic import BaseModel
from scipy.special import bdtrc, chdtrc
from torch import Tensor

from ida.data.rows import Rows
from ida.models.model import Model
from ida.models.summary import CORE, SOURCE, Summary

DRIFT_FORMAT = 1
FEWEST_IMAGES = 20
MOST_IMAGES = 1000

_LEVEL = 0.01
_DRAWS = 499
_LEAST_SHIFT = 0.1
"""The squared move of the mean, as a share of the variance in the same directions."""
_LEAST_RISE = 15.0
"""In points of the share of images that are more unfamiliar than is usual for their class."""
_UNUSUAL = 0.05
"""The share that is so by chance."""


class Finding(BaseModel):
    changed: bool
    effect: float
    p_value: float


class Drift(BaseModel):
    format: int = DRIFT_FORMAT
    model: str | None = None
    time: str | None = None
    drift: bool
    images: int
    reference_images: int
    vectors: Finding
    unfamiliar: Finding
    unfamiliar_shares: tuple[float, float]
    """In percent: of the images that the model was adapted to, and of the new ones."""
    class_mix: Finding
    """Its effect is the percent of images that would have to change class. It is not drift."""
    class_shares: dict[str, tuple[float, float]]
    reasons: list[str]
    command: str | None = None
    """After drift, the one that adapts the model to these images."""


def measure_drift(
    summary: Summary, x: Tensor, classes: Tensor, names: tuple[str, ...]
) -> tuple[Drift, list[int]]:
    """From the new images' vectors and likeliest classes: the test, and their rows, those that
    tell most for drift first."""
    counts = classes.bincount(minlength=len(names))
    unfamiliarity = summary.unfamiliarity(x)
    vectors, moved = _move(summary, summary.placed(x), counts / len(x))
    unusual = int((unfamiliarity > summary.usual[classes]).sum())
    by_chance = bdtrc(unusual - 1, len(x), _UNUSUAL)
    strange = _finding(100 * (unusual / len(x) - _UNUSUAL), by_chance, _LEAST_RISE)
    mix = _mix(summary.counts, counts)

    old = 100 * float(summary.unfamiliar_share)
    new = 100 * float((unfamiliarity > summary.threshold).float().mean())
    shift = f"Their change measures {max(0, vectors.effect):.2f}"
    reasons = [
        f"The new images look different, as they would after a change of camera or light. {shift}, "
        f"where {_LEAST_SHIFT} or more is drift."
        if vectors.changed
        else "As a whole, the new images look like the earlier ones.",
        f"{new:.0f} % of them look like none of the classes, against {old:.0f} % before"
        + (". More of them than before are unusual for their class." if strange.changed else "."),
        "The class mix has changed: some classes are commoner than before. That alone is no drift."
        if mix.changed
        else "Each class is about as common as before.",
    ]
    mixes = ((100 * side / side.sum()).tolist() for side in (summary.counts, counts))
    drift = Drift(
        drift=vectors.changed or strange.changed,
        images=len(x),
        reference_images=int(summary.counts.sum()),
        vectors=vectors,
        unfamiliar=strange,
        unfamiliar_shares=(old, new),
        class_mix=mix,
        class_shares={n: (round(a, 2), round(b, 2)) for n, a, b in zip(names, *mixes, strict=True)},
        reasons=reasons,
    )
    telling = moved if vectors.changed else unfamiliarity
    return drift, telling.argsort(descending=True, stable=True).tolist()


def has_drifted(model: Model, rows: Rows) -> bool:
    """False also where the images are too few to tell."""
    x = rows[:: 1 + len(rows) // MOST_IMAGES]
    summary = model.require_summary("look for drift")
    if min(len(x), int(summary.counts.sum())) < FEWEST_IMAGES:
        return False
    classes = torch.from_numpy(model.scores(x).probabilities).argmax(1)
    return measure_drift(summary, x, classes, model.classes)[0].drift


def _finding(effect: float, p_value: float, least: float) -> Finding:
    return Finding(changed=p_value <= _LEVEL and effect >= least, effect=effect, p_value=p_value)


def _move(summary: Summary, placed: Tensor, mix: Tensor) -> tuple[Finding, Tensor]:
    """The test of the mean, and how far each image lies along its move."""
    means = torch.cat([summary.means[CORE:].flatten(0, 1), summary.others]).float()
    sizes = torch.cat([summary.sizes[CORE:].flatten(), summary.other_sizes]).float()
    centre = sizes @ means / sizes.sum().clamp_min(1)
    rare = (summary.sizes[CORE] == 0) & (summary.sizes[SOURCE] > 0)
    parts = [means[sizes > 0] - centre, summary.means[SOURCE, rare] - centre, summary.axes.float()]
    _, spread, directions = torch.linalg.svd(torch.cat(parts), full_matrices=False)
    # Half of the directions are always left to drift in, however few there are.
    known = directions[spread > 1e-3][: len(centre) // 2]
    outside = placed - centre
    outside -= outside @ known.T @ known
    move = outside.mean(0)
    gram = (outside - move) @ (outside - move).T
    variance = float(gram.trace()) / (len(placed) - 1) + 1e-6
    # Both means are of samples, and the old one knows a class only by the images that it had.
    by_chance = 1 / len(placed) + float((mix**2 / summary.counts.clamp_min(1)).sum())
    shift = float(move @ move) / variance
    freedom = max(1, float(gram.trace() ** 2 / gram.square().sum().clamp_min(1e-30)))
    p_value = chdtrc(freedom, freedom * shift / by_chance)
    return _finding(shift - by_chance, p_value, _LEAST_SHIFT), outside @ move


def _mix(old: Tensor, new: Tensor) -> Finding:
    """Against samples of both sides pooled, widened because the old side is a sample too."""
    classes = torch.repeat_interleave(old + new)
    size = int(new.sum())
    picks = torch.randint(len(classes), (_DRAWS, size), generator=torch.Generator().manual_seed(0))
    drawn = torch.zeros(_DRAWS, len(old)).scatter_add_(1, classes[picks], torch.ones(picks.shape))
    both = (old + new) / len(classes)
    chance = (drawn / size - both).abs().sum(1) * (len(classes) / old.sum()).sqrt()
    distance = (new / size - old / old.sum()).abs().sum()
    p_value = (1 + int((chance >= distance).sum())) / (1 + _DRAWS)
    return _finding(50 * float(distance - chance.mean()), p_value, 0.0)
