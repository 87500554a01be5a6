"""Telling images of no known class from the others, without a target label."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import Hints
from ida.adapting.constants import DEFAULTS, ramp
from ida.adapting.geometry import (
    DIMENSIONS,
    class_means,
    principal_components,
)
from ida.adapting.probe import fit_names, fit_probe
from ida.adapting.sample import draw_subsample, stratified_rows
from ida.adapting.shift import Shift
from ida.models.reference import Reference

MOST_VECTORS = 2048
"""Of each domain. A class keeps five, however many classes there are."""

_NEAREST = 0.5
"""The say of the nearest source image, where the probe has 1."""
_CLEAR = 0.75
"""The quantile of the target that is taken to be clear images of known classes."""
_LENIENT, _STRICT, _MANY_IN_DOUBT = 0.57, 0.43, (0.2, 0.35)
_GROUP_DISTANCE = 0.6
"""1 less the mean cosine at which two groups still join."""


def fit_reference(
    source: Tensor, labels: Tensor, target: Tensor, hints: Hints, seed: int = 0
) -> Reference:
    generator = torch.Generator().manual_seed(seed)
    rows = stratified_rows(labels, MOST_VECTORS, generator)
    source, labels = source[rows].float(), labels[rows]
    origin = class_means(source, labels, int(labels.max()) + 1)[0].mean(0)
    unit = (source - origin).norm(dim=1).mean().clamp_min(1e-30)
    sample = target[torch.randperm(len(target), generator=generator)[:MOST_VECTORS]].float()
    source, sample = (source - origin) / unit, (sample - origin) / unit
    centre = _centre(source, labels, sample, generator)
    if hints.given is not None and (given := hints.given >= 0).any():
        # Moved to the source's side, these keep an added class in all later versions.
        moved = (target[given] - origin) / unit - centre
        kept = stratified_rows(hints.given[given], MOST_VECTORS // 4, generator)
        source, labels = (
            torch.cat([source, moved[kept]]),
            torch.cat([labels, hints.given[given][kept]]),
        )

    count, placed = int(labels.max()) + 1, F.normalize(source)
    both = torch.cat([placed, F.normalize(sample - centre)])
    basis = principal_components(both, DIMENSIONS, generator)
    probe = fit_probe(placed @ basis, labels, DEFAULTS.probe_c)
    reference = Reference(
        origin=origin,
        unit=unit,
        source=source.half(),
        source_labels=labels,
        target=sample.clamp(-6e4, 6e4).half(),
        target_centre=centre,
        names=torch.zeros(count, len(origin)) if hints.names is None else hints.names,
        probe=basis @ probe.weight,
        probe_bias=probe.bias,
        # Names that say little about the source's labels would only add noise.
        weights=torch.tensor([_NEAREST, 1, fit_names(placed, labels, hints.names)[1] ** 2]),
    )
    return replace(reference, weights=_weights(reference))


def _centre(source: Tensor, labels: Tensor, target: Tensor, generator: torch.Generator) -> Tensor:
    """The target's mean, less the part of it that is plainly the content of a few classes."""
    shift = Shift(draw_subsample(source, labels, target, MOST_VECTORS, generator))
    means = class_means(source, labels, len(shift.plain_mix))[0]
    return target.mean(0) - shift.mean_is_content * shift.plain_mix @ means


def _weights(reference: Reference) -> Tensor:
    """Each gets its say whatever its scale, and a clear image of a known class scores 1 in all."""
    similarities = reference.similarities(reference.placed_target)
    lead = similarities.amax(2).mean(1) - similarities.mean((1, 2))
    weights = torch.where(lead > 1e-6, reference.weights / lead, 0)
    best = torch.einsum("s,snk->nk", weights, similarities).amax(1)
    return weights / best.quantile(_CLEAR).clamp_min(1e-6)


def unknown_threshold(reference: Reference) -> float:
    """Lenient where few target images are in doubt, as those are then mostly hard ones of known
    classes, and stricter where many are."""
    scores = reference.unfamiliarity(reference.vectors(reference.target))
    many = ramp(float((scores > _STRICT).float().mean()), _MANY_IN_DOUBT)
    return round(_LENIENT + many * (_STRICT - _LENIENT), 3)


def look_alikes(placed: Tensor) -> list[list[int]]:
    """Groups of rows that resemble each other, the largest first. Rows have length 1."""
    from sklearn.cluster import AgglomerativeClustering

    if len(placed) < 2:
        return [[0]] * len(placed)
    clusters = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=_GROUP_DISTANCE
    ).fit_predict((1 - placed @ placed.T).clamp_min(0).numpy())
    groups = [(clusters == number).nonzero()[0].tolist() for number in range(clusters.max() + 1)]
    return sorted(groups, key=len, reverse=True)
