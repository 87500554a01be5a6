"""Faults in the source: labels that are probably wrong, and near-duplicates across a holdout."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.constants import DEFAULTS
from ida.adapting.geometry import DIMENSIONS, centred, principal_components
from ida.adapting.neighbours import CHUNK
from ida.adapting.probe import fit_probe
from ida.adapting.sample import stratified_rows
from ida.data.domain import Sample

MOST_IMAGES = 8192
_FOLDS = 4
_FEWEST_OF_A_CLASS = 4
_LEAST_LEAD = 0.1
_NEAR_DUPLICATE = 0.97


class Suspect(NamedTuple):
    row: int
    likelier: int
    lead: float
    """The probability of the likelier class, less that of its label."""


class SourceFaults(NamedTuple):
    suspects: list[tuple[Sample, str, float]]
    """Each with its likelier class, and that class's lead."""
    near_duplicates: list[tuple[Sample, Sample]]
    """A held-out sample, and its twin that trains."""
    held_out: int


def suspect_labels(x: Tensor, labels: Tensor) -> list[Suspect]:
    """By out-of-fold probabilities, the most suspect first. A very small class is not judged."""
    generator = torch.Generator().manual_seed(0)
    rows = stratified_rows(labels, MOST_IMAGES, generator)
    rows = rows[torch.bincount(labels)[labels[rows]] >= _FEWEST_OF_A_CLASS]
    classes, y = labels[rows].unique(return_inverse=True)
    if len(classes) < 2:
        return []
    x = centred(x[rows].float())
    x = x @ principal_components(x, DIMENSIONS, generator)
    # The rows come class by class, so each fold holds its share of every class.
    folds, p = torch.arange(len(y)) % _FOLDS, torch.empty(len(y), len(classes))
    balance = len(y) / len(classes) / torch.bincount(y)[y]
    for held in (folds == fold for fold in range(_FOLDS)):
        probe = fit_probe(x[~held], y[~held], DEFAULTS.probe_c, balance[~held])
        p[held] = probe(x[held]).softmax(1)
    best, likelier = p.max(1)
    lead = best - p.gather(1, y[:, None])[:, 0]
    order = lead.argsort(descending=True, stable=True)[: int((lead > _LEAST_LEAD).sum())]
    return [Suspect(int(rows[i]), int(classes[likelier[i]]), float(lead[i])) for i in order]


def near_duplicates(trained: Tensor, held: Tensor) -> list[tuple[int, int]]:
    """Each held-out row that has a near twin among the trained rows, with that twin."""
    centre = trained.float().mean(0)
    placed, pairs = F.normalize(trained - centre), []
    for start in range(0, min(len(held), MOST_IMAGES), CHUNK):
        cosines, twins = (F.normalize(held[start : start + CHUNK] - centre) @ placed.T).max(1)
        near = (cosines > _NEAR_DUPLICATE).nonzero()[:, 0].tolist()
        pairs += [(start + row, int(twins[row])) for row in near]
    return pairs
