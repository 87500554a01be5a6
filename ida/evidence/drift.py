"""Are new images still like those that a model was adapted to?

Both tests permute within each predicted class, so a changed class mix alone fires neither.
Near-duplicates make any p-value too eager, so each also asks for an effect of some size.
"""

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor

from ida.adapting.geometry import class_means

DRIFT_FORMAT = 1
FEWEST_IMAGES = 20

_LEVEL = 0.01
_PERMUTATIONS = 499
_LEAST_SHIFT = 0.05
"""The squared distance between the means, as a share of the variance within classes."""
_LEAST_RISE = 15.0
"""In points of the share of unfamiliar images."""


class Finding(BaseModel):
    changed: bool
    effect: float
    p_value: float


class Drift(BaseModel):
    format: int = DRIFT_FORMAT
    drift: bool
    images: int
    reference_images: int
    vectors: Finding
    unfamiliar: Finding
    unfamiliar_shares: tuple[float, float]
    """In percent: of the reference, and of the new images."""
    class_mix: Finding
    """Its effect is the percent of images that would have to change class. It is not drift."""
    class_shares: dict[str, tuple[float, float]]
    reasons: list[str]


def _contrasts(classes: Tensor, is_new: Tensor) -> Tensor:
    """Weights that give the new rows' mean less the old rows' at the same class mix: first as
    they are, then with the rows shuffled within each class."""
    count = int(classes.max()) + 1
    new, old = (classes[side].bincount(minlength=count).float() for side in (is_new, ~is_new))
    # A class counts by how well both sides know it, so one that a side lacks does not count.
    say = new * old / (new + old).clamp_min(1)
    say = say / say.sum().clamp_min(1e-12)
    weights = torch.where(is_new, (say / new)[classes], -(say / old)[classes])
    order = classes.argsort(stable=True)
    noise = torch.rand(_PERMUTATIONS, len(classes), generator=torch.Generator().manual_seed(0))
    shuffled = torch.empty(_PERMUTATIONS, len(classes))
    shuffled[:, order] = weights[(classes.double() + noise).argsort(1)]
    return torch.cat([weights[None], shuffled])


def _finding(statistics: Tensor, least: float) -> Finding:
    p_value = float((statistics >= statistics[0] - 1e-9).float().mean())
    effect = float(statistics[0] - statistics[1:].mean())
    return Finding(changed=p_value <= _LEVEL and effect >= least, effect=effect, p_value=p_value)


def measure_drift(
    placed: Tensor, classes: Tensor, unfamiliar: Tensor, is_new: Tensor, names: tuple[str, ...]
) -> Drift:
    """Each tensor has the reference's rows and the new ones, which `is_new` marks."""
    contrasts = _contrasts(classes, is_new)
    if not contrasts.any():
        # No predicted class is on both sides, so the mix cannot be held still.
        contrasts = _contrasts(torch.zeros_like(classes), is_new)
    residuals = placed - class_means(placed, classes, len(names))[0][classes]
    variance = residuals[~is_new].square().sum(1).mean().clamp_min(1e-6)
    vectors = _finding((contrasts @ placed).square().sum(1) / variance, _LEAST_SHIFT)
    strange = _finding(100 * contrasts @ unfamiliar.float(), _LEAST_RISE)
    one_hot = F.one_hot(classes, len(names)).float()
    moved = 50 * (_contrasts(torch.zeros_like(classes), is_new) @ one_hot).abs().sum(1)
    mix = _finding(moved, 0.0)

    old_mix, new_mix = (100 * one_hot[side].mean(0) for side in (~is_new, is_new))
    old, new = (100 * float(unfamiliar[side].float().mean()) for side in (~is_new, is_new))
    reasons = [
        f"The images {'have' if vectors.changed else 'have not'} moved within their classes: the "
        f"shift is {max(0, vectors.effect):.2f} of their variance (p = {vectors.p_value:.3f}), "
        f"and counts from {_LEAST_SHIFT}.",
        f"{new:.0f} % of the images are unfamiliar, against {old:.0f} % before"
        + (": that is a clear rise." if strange.changed else "."),
        "The class mix has changed, which is not drift in itself."
        if mix.changed
        else "The class mix shows no clear change.",
    ]
    shares = zip(names, old_mix.tolist(), new_mix.tolist(), strict=True)
    return Drift(
        drift=vectors.changed or strange.changed,
        images=int(is_new.sum()),
        reference_images=int((~is_new).sum()),
        vectors=vectors,
        unfamiliar=strange,
        unfamiliar_shares=(old, new),
        class_mix=mix,
        class_shares={name: (round(a, 2), round(b, 2)) for name, a, b in shares},
        reasons=reasons,
    )
