"""What a person's answers add to the logits: Gaussian process classification, at its mode.

An answer that the logits expect changes little. One that surprises them is carried to like images.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.clusters import Graph
from ida.adapting.geometry import class_means
from ida.adapting.labeller import Labelling

_MOST_ANSWERS, _STAND_FOR_THE_REST, _STEPS = 1024, 128, 30
"""Bounds on the work. The head learns from further answers too."""
_CURVATURE = 0.25
"""About the most that a cross-entropy bends. Taken as the Hessian, it needs one inverse in all."""


def with_answers(labelling: Labelling, given: Tensor, count: int) -> tuple[Tensor, float]:
    """The logits of `count` classes, and how far the labelling is believed in them: as far as its
    support lies above chance, and a little at least."""
    classes, own, answered = labelling.classes, labelling.logits, given >= 0
    excess = len(classes) * labelling.support(classes[own.argmax(1)]) - 1
    belief = max(excess / max(1, len(classes) - 1), 1 / len(given))
    logits = torch.zeros(len(given), count)
    logits[:, classes] = belief * (own - own.mean(1, keepdim=True))
    if answered.any():
        logits = _with_new_classes(logits, labelling, given)
        logits = _corrected(logits, belief, labelling.graph, given)
    logits[:, ~torch.isin(torch.arange(count), torch.cat([classes, given]))] = -torch.inf
    logits[answered] = F.one_hot(given[answered], count).log()
    return logits, belief


def _with_new_classes(logits: Tensor, labelling: Labelling, given: Tensor) -> Tensor:
    """A class that only answers know takes the cluster that k-means grows around them."""
    count, predicted, answered = logits.shape[1], logits.argmax(1), given >= 0
    new = torch.isin(torch.arange(count), given).index_fill(0, labelling.classes, False)
    if not new.any():
        return logits
    classes, plain = given.where(answered, predicted), F.normalize(labelling.graph.smoothed)
    for _ in range(constants.ROUNDS):
        nearest = (plain @ F.normalize(class_means(plain, classes, count)[0]).T).argmax(1)
        classes = given.where(answered, nearest.where(new[nearest], predicted))
    # There it changes places with the class that led.
    pairs = torch.stack([predicted, classes.where(new[classes], predicted)], 1)
    return logits.scatter(1, pairs, logits.gather(1, pairs.flip(1)))


def _corrected(logits: Tensor, belief: float, graph: Graph, given: Tensor) -> Tensor:
    """`logits` are the prior's mean, and `belief`, from 0 to 1, is how well they are supported."""
    rows = (given >= 0).nonzero()[:_MOST_ANSWERS, 0]
    truth, weights = F.one_hot(given[rows], logits.shape[1]).float(), torch.ones(len(rows))
    # Answers that nearly all overrule a supported model, and narrowly, are corrections of its
    # hardest cases. They say nothing of the many images that needed none, so those resist.
    odds = (logits[rows, given[rows]] - logits[rows].amax(1)).exp()
    overruled = 2 * float((odds < 1).float().mean()) - 1
    resistance = constants.RESISTANCE * belief**2 * overruled * float(odds.mean())
    logits = _doubted(logits, rows, given[rows])
    if resistance > 0:
        rest = (given < 0).nonzero()[:_STAND_FOR_THE_REST, 0]
        rows, truth = torch.cat([rows, rest]), torch.cat([truth, logits[rest].softmax(1)])
        weights = torch.cat([weights, resistance * torch.ones(len(rest)) / len(rest)])

    plain = F.normalize(graph.smoothed)
    nearby = (constants.LOCALITY * (graph.whitened @ graph.whitened[rows].T - 1)).exp()
    kernel = constants.CORRECTION * (nearby + plain @ plain[rows].T)
    among = kernel[rows]
    inverse = torch.linalg.inv(among + torch.diag(1 / (_CURVATURE * weights)))
    added = before = torch.zeros_like(truth)
    for step in range(_STEPS):
        ahead = added + step / (step + 3) * (added - before)  # Nesterov's momentum
        pull = inverse @ (ahead + (truth - (logits[rows] + ahead).softmax(1)) / _CURVATURE)
        before, added = added, among @ pull
    return logits + kernel @ pull


def _doubted(logits: Tensor, rows: Tensor, answers: Tensor) -> Tensor:
    """A predicted class loses its lead as far as answers overrule it in its typical images.
    Where they agree on another class, that one gains it."""
    count, (top, predicted) = logits.shape[1], logits.max(1)
    usual = class_means(top[:, None], predicted, count)[0][predicted[rows], 0]
    surprise = ((top[rows] - logits[rows, answers]) / usual.clamp_min(1e-9)).clamp_max(1)
    shares = surprise**2 / (predicted[rows].bincount(None, count)[predicted[rows]] + 1)
    lost = torch.zeros(count, count).index_put_((predicted[rows], answers), shares, accumulate=True)
    return logits * (1 - lost.sum(1)[predicted, None]) + top[:, None] * lost[predicted] ** 2
