"""The one way of learning from answers: one Gaussian process, in which each label has a weight.

An answer weighs as much as it is trusted. Where answers were sent because the model was wrong,
images that nobody complained of join them as witnesses for the model's label.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.answers import NONE_OF_THESE, Answers
from ida.adapting.corrections import witnesses_of
from ida.adapting.prior import prior_logits
from ida.adapting.process import MOST_ANSWERS, Process
from ida.adapting.slips import calibrated, trust_in, weight_of
from ida.adapting.subset import Subset

_ROUNDS = 2
"""In which the witnesses are weighed anew, and then the answers."""


class Posterior(NamedTuple):
    """For the sample's rows. The last column is "none of these"."""

    logits: Tensor
    """Where a row has an answer, they are those that it would have without it."""
    labels: Tensor
    """Each row's answer as a column, or -1."""
    trust: Tensor
    """The probability that the answer is right; 0 where there is none."""

    def probabilities(self, temperature: float = 1.0) -> Tensor:
        answers = F.one_hot(self.labels.clamp_min(0), self.logits.shape[1]).float()
        expected = (self.logits / temperature).softmax(1)
        return expected.lerp(answers, weight_of(self.trust)[:, None])


def posterior_of(sample: Subset, answers: Answers, class_count: int) -> Posterior:
    labels = answers.classes.where(answers.classes != NONE_OF_THESE, class_count)
    prior = prior_logits(sample, labels, class_count + 1)
    trust = answers.is_given.float()
    if not trust.any():
        return Posterior(prior, labels, trust)

    answered = answers.is_given.nonzero()[:, 0]
    rows = answered[:MOST_ANSWERS]
    witnesses = witnesses_of(sample, labels, answers.volunteered, class_count + 1)
    taught = torch.cat([labels[rows], witnesses.labels])
    process = Process(sample, prior, torch.cat([rows, witnesses.rows]), taught)

    def weights(logits: Tensor) -> Tensor:
        return torch.cat([weight_of(trust[rows]), witnesses.weights(logits)])

    # At first every answer is believed. That says what to expect of the rows beyond the bound.
    logits = prior
    for _ in range(_ROUNDS if len(witnesses.rows) else int(len(rows) < len(answered))):
        logits = process.logits(weights(logits))

    # Then each is trusted as far as the others bear it out, which they do better once they are
    # weighed themselves.
    expected = logits.clone()
    rivals = max(1, int(prior.isfinite().any(0).sum()) - 1)
    for _ in range(_ROUNDS):
        expected[rows] = process.held_out(weights(logits), len(rows))
        excused = expected + witnesses.excuses
        sharpness, agreement = calibrated(excused[answered], labels[answered], rivals)
        trust[answered] = trust_in(answers.take(answered), agreement, rivals)
    logits = process.logits(weights(logits))
    logits[answered] = sharpness * expected[answered]
    return Posterior(logits, labels, trust)
