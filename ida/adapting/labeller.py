"""The labelling from end to end: a few candidates that fail in different ways, and their vote."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.constants import DEFAULTS, Constants, ramp
from ida.adapting.geometry import centred, whitening, within_scatter
from ida.adapting.given import corrected, labelled_probe
from ida.adapting.modes import are_coarse, label_by_modes, without_class_means
from ida.adapting.neighbours import CHUNK, nearest, neighbour_kappa
from ida.adapting.probe import fit_names, fit_probe
from ida.adapting.rounds import self_label
from ida.adapting.sample import NO_HINTS, Hints, Subsample, draw_subsample
from ida.adapting.shift import Shift

LABELLING_VERSION = 1
"""Raise it when the same vectors come to give other pseudo-labels: it is part of a run's key."""

_TRIALS = 3
_FEW = 0.25
"""A class draws few images with less than this part of an equal share."""
_VOTERS = 5


class PseudoLabels(NamedTuple):
    probabilities: Tensor
    """A row for each target row."""
    rows: Tensor
    """The target rows that the candidates saw."""
    votes: Tensor
    """For each of those, the class from the plain probe, the centred probe and the clusters."""
    reach: Tensor
    """How far the centred target lies towards the source's classes; the source has 1."""
    clustered: Tensor
    """From 0 to 1: how far the source's classes form clusters, and so the clusters' weight."""
    name_weight: Tensor


def label_target(
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    seed: int = 0,
    sample_size: int = 8192,
    hints: Hints = NO_HINTS,
    constants: Constants = DEFAULTS,
) -> PseudoLabels:
    """About `sample_size` rows of each domain are worked on. Other rows follow the nearest."""
    generator = torch.Generator().manual_seed(seed)
    sample = draw_subsample(source, labels, target, sample_size, generator, hints)
    shift, known = Shift(sample), centred(sample.source)
    coarse = are_coarse(known, sample.labels, generator)
    view = without_class_means(known, known, sample.labels) if coarse else known
    clustered = ramp(neighbour_kappa(view, sample.labels), constants.clustered)
    names, name_weight = fit_names(shift.source, sample.labels, sample.names)

    # Only a target whose classes are recognised as it lies can tell that some are absent.
    recognised = max(ramp(shift.reach, constants.recognised), shift.mean_is_content)
    trust = 0.0 if coarse else clustered * recognised
    # The source's mix is the best guess, but would tilt clusters that cannot correct it.
    even = torch.full_like(shift.source_mix, 1 / len(sample.classes))
    assumed = shift.source_mix.lerp(even, clustered - trust)
    mix = assumed.lerp(shift.plain_mix, trust * shift.mean_is_content)

    def clusters(mix: Tensor, rounds: int, prior_weight: float, start: Tensor | None) -> Tensor:
        moved, shorter = shift.target(mix), constants._replace(rounds=rounds)
        return self_label(
            shift.source, sample.labels, moved, shorter, names(moved), trust * prior_weight, start
        )

    drawn = even.lerp(shift.plain_mix, shift.mean_is_content)
    for _ in range(_TRIALS if trust else 0):
        drawn = clusters(mix, constants.rounds // 2, constants.prior / 2, drawn).mean(0)
        mix = assumed.lerp(drawn, trust)

    moved, probe = shift.target(mix), fit_probe(shift.source, sample.labels, constants.probe_c)
    logits = probe(moved) + names(moved)
    if coarse and clustered:
        # The probe would follow a spurious feature, and be too sure of it to be outvoted.
        found = label_by_modes(known, sample.labels, centred(sample.target), constants, generator)
        p = logits.softmax(1).lerp(found, clustered)
    else:
        scarce = float((drawn < _FEW / len(drawn)).float().mean())
        found = clusters(mix, constants.rounds, constants.prior * scarce, drawn)
        p = (logits + clustered * constants.vote * found).softmax(1)
    plain = probe(F.normalize(sample.target - shift.centre))
    votes = sample.classes[torch.stack([plain, probe(moved), found], 1).argmax(2)]

    given = (
        labels.new_full([1], -1).cpu() if hints.given is None else hints.given[sample.target_rows]
    )
    count = 1 + int(max(labels.max(), given.max()))

    def widened(values: Tensor) -> Tensor:
        return values.new_zeros(len(values), count).index_copy_(1, sample.classes, values)

    if (given < 0).all():
        p = widened(p)
    else:
        moved, known_labels = shift.target(p.mean(0)), sample.classes[sample.labels]
        logits = labelled_probe(
            shift.source, known_labels, moved, given, widened(p), constants.probe_c
        )
        informed = (logits + widened(names(moved))).softmax(1)
        p = corrected(widened(p), informed, sample.target, given)
        # The plain probe is the candidate that the labels are there to overrule.
        votes[:, 0] = informed.argmax(1)
    signs = map(torch.tensor, (shift.centred_reach, clustered, name_weight))
    return PseudoLabels(_extended(target, sample, p), sample.target_rows, votes, *signs)


def _extended(target: Tensor, sample: Subsample, p: Tensor) -> Tensor:
    """The probabilities of all rows: those outside the sample take their neighbours' mean."""
    everywhere = p.new_empty(len(target), p.shape[1])
    if len(target) > len(p):
        white = whitening(within_scatter(sample.target, p.argmax(1), p.shape[1]), 1.0)
        centre = sample.target.mean(0)
        voters = F.normalize((sample.target - centre) @ white)
        for rows, out in zip(target.split(CHUNK), everywhere.split(CHUNK), strict=True):
            placed = F.normalize((sample.projection(rows) - centre) @ white)
            out[:] = p[nearest(placed, voters, _VOTERS)].mean(1)
    everywhere[sample.target_rows] = p
    return everywhere
