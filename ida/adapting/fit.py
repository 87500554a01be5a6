"""A fitted head, with what questions, the verdict and the warnings need to know of it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ida.adapting import constants
from ida.adapting.agreement import AgreementScores, score_agreement
from ida.adapting.geometry import Regression
from ida.adapting.posterior import Posterior
from ida.adapting.subset import Subset
from ida.data.rows import Rows, mapped
from ida.models.summarising import Suspicion

_ENOUGH_ANSWERS = 30
_STALLED = 85.0
_SURE = 0.99


@dataclass(frozen=True, eq=False)
class Fit:
    weight: Tensor
    bias: Tensor
    """With `weight`, the calibrated head on the raw vectors."""
    target: Rows
    """The whole target's raw vectors."""
    sample: Subset
    posterior: Posterior
    """What the head was fitted to."""

    @cached_property
    def logits(self) -> Tensor:
        return mapped(self.target, lambda rows: rows @ self.weight.T + self.bias)

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(1)

    @property
    def name_weight(self) -> float:
        return self.sample.labelling.name_weight

    @property
    def answer_count(self) -> int:
        return int((self.posterior.labels >= 0).sum())

    @property
    def suggests_thorough(self) -> bool:
        """Many answers have not made the model good, so the vectors lack what parts the classes."""
        enough = self.answer_count >= max(_ENOUGH_ANSWERS, 2 * len(self.bias))
        return enough and self.agreement_scores(self.logits).accuracy < _STALLED

    def contradicted(self) -> list[tuple[int, int, float]]:
        """The answers that the fit would not give without them, the least trusted first: the
        target's row, the likelier class, and the chance that the answer is wrong."""
        logits, labels, trust = self.posterior
        likelier = logits.argmax(1)
        rows = ((labels >= 0) & (likelier != labels) & (trust < _SURE)).nonzero()[:, 0]
        rows = rows[trust[rows].argsort(stable=True)]
        columns = self.sample.rows[rows], likelier[rows], 1 - trust[rows]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    @property
    def suspicion(self) -> Suspicion:
        """Of the sample's rows, for the model's summary."""
        sample = self.sample
        p = self.posterior.probabilities()
        labelling = sample.labelling
        taught = (self.posterior.labels >= 0) & (p[:, -1] < 0.5)
        # The source's evidence no longer counts where answers have spoken.
        stands = (p[:, :-1].argmax(1) == labelling.classes[labelling.logits.argmax(1)]).float()
        if taught.any():
            placed = labelling.graph.whitened
            stands *= 1 - (placed @ placed[taught].T).amax(1).clamp(0, 1)
        return Suspicion(sample.strangeness, stands, p[:, -1], self._readout)

    def _readout(self, values: Tensor) -> Tensor:
        regression = Regression(self.sample.target, constants.FINE_RIDGE)
        weight, bias = self.sample.space.raw_head(*regression.solve(values[:, None]))
        return torch.cat([weight[0], bias])

    def agreement_scores(self, logits: Rows) -> AgreementScores:
        """Of any network's logits for the whole target."""
        predicted = logits[self.sample.rows].argmax(1)
        return score_agreement(self.sample.labelling, self.posterior, predicted)
