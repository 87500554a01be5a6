"""What a person's answers add to the logits: Gaussian process classification, at its mode.

An answer that the logits expect changes little. One that surprises them is carried to like images.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.clusters import Graph
from ida.adapting.constants import Constants
from ida.adapting.geometry import class_means

_MOST_ANSWERS, _STAND_FOR_THE_REST, _STEPS = 1024, 128, 30
"""Bounds on the work. The head learns from further answers too."""
_CURVATURE = 0.25
"""About the most that a cross-entropy bends. Taken as the Hessian, it needs one inverse in all."""


def with_missed_classes(
    logits: Tensor, graph: Graph, given: Tensor, constants: Constants
) -> Tensor:
    """An answered class that leads nowhere, as a new one does, takes the cluster around its
    answers: by k-means against the other classes."""
    count, predicted, answered = logits.shape[1], logits.argmax(1), given >= 0
    missed = torch.isin(torch.arange(count), given) & ~torch.isin(torch.arange(count), predicted)
    if not missed.any():
        return logits
    classes, plain = given.where(answered, predicted), F.normalize(graph.smoothed)
    for _ in range(constants.rounds):
        means = F.normalize(class_means(plain, classes, count)[0])
        nearest = (plain @ means.T).argmax(1)
        classes = given.where(answered, nearest.where(missed[nearest], predicted))
    rows, logits = missed[classes].nonzero()[:, 0], logits.clone()
    logits[rows, classes[rows]], logits[rows, predicted[rows]] = (
        logits[rows, predicted[rows]],
        logits[rows, classes[rows]],
    )
    return logits


def corrected(
    logits: Tensor, belief: float, graph: Graph, given: Tensor, constants: Constants
) -> Tensor:
    """`logits` are the prior's mean, and `belief`, from 0 to 1, is how well they are supported."""
    rows = (given >= 0).nonzero()[:_MOST_ANSWERS, 0]
    truth, weights = F.one_hot(given[rows], logits.shape[1]).float(), torch.ones(len(rows))
    # Answers that nearly all overrule a supported model, and narrowly, are corrections of its
    # hardest cases. They say nothing of the many images that needed none, so those resist.
    odds = (logits[rows, given[rows]] - logits[rows].amax(1)).exp()
    overruled = 2 * float((odds < 1).float().mean()) - 1
    resistance = constants.resistance * belief**2 * overruled * float(odds.mean())
    if resistance > 0:
        rest = (given < 0).nonzero()[:_STAND_FOR_THE_REST, 0]
        rows, truth = torch.cat([rows, rest]), torch.cat([truth, logits[rest].softmax(1)])
        weights = torch.cat([weights, resistance * torch.ones(len(rest)) / len(rest)])

    plain = F.normalize(graph.smoothed)
    nearby = (constants.locality * (graph.whitened @ graph.whitened[rows].T - 1)).exp()
    kernel = constants.correction * (nearby + plain @ plain[rows].T)
    among = kernel[rows]
    inverse = torch.linalg.inv(among + torch.diag(1 / (_CURVATURE * weights)))
    added = before = torch.zeros_like(truth)
    for step in range(_STEPS):
        ahead = added + step / (step + 3) * (added - before)  # Nesterov's momentum
        pull = inverse @ (ahead + (truth - (logits[rows] + ahead).softmax(1)) / _CURVATURE)
        before, added = added, among @ pull
    return logits + kernel @ pull
