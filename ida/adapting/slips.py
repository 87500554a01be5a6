"""How likely each answer is to be right, from what the fit expects without it.

A slip is taken to name any of the other classes, its `rivals`, with the same probability.
"""

import torch
from torch import Tensor

from ida.adapting import constants
from ida.adapting.answers import Answers

_SHARPNESSES = torch.tensor([1, 1.5, 2, 3, 4, 6, 9])
_BLUNTNESS = 0.5
"""The rate of an exponential prior on them."""
_USUAL_ANSWERS = 20
"""A labeller's rate of slips starts as if they had given so many answers at the usual one."""
_ROUNDS = 3


def calibrated(expected: Tensor, labels: Tensor, rivals: int) -> tuple[Tensor, Tensor]:
    """The factor by which the answers show the `expected` logits to be too timid, and each answer's
    probability under it. Both are posterior means, so a few answers prove no great factor."""
    probabilities = (_SHARPNESSES[:, None, None] * expected).softmax(2)
    agreement = probabilities[:, range(len(labels)), labels]
    likelihoods = agreement.lerp((1 - agreement) / rivals, constants.SLIPS)
    shares = (likelihoods.log().sum(1) - _BLUNTNESS * _SHARPNESSES).softmax(0)
    return shares @ _SHARPNESSES, shares @ agreement


def trust_in(answers: Answers, agreement: Tensor, rivals: int) -> Tensor:
    """By Bayes' rule. A labeller's rate of slips follows how many of their answers seem to be
    slips, and an answer that a person has confirmed is believed."""
    labellers = answers.labellers
    slips = torch.full([len(labellers)], constants.SLIPS)
    for _ in range(_ROUNDS):
        right = (1 - slips) * agreement
        wrong = slips * (1 - agreement) / rivals
        trust = (right / (right + wrong)).where(~answers.confirmed, 1)
        counted = labellers.bincount(1 - trust).float() + constants.SLIPS * _USUAL_ANSWERS
        rates = counted / (labellers.bincount() + _USUAL_ANSWERS)
        slips = rates[labellers].clamp_max(0.5)
    return trust


def weight_of(trust: Tensor) -> Tensor:
    """A wrong answer does more harm than a right one does good."""
    return trust**constants.SCEPTICISM
