"""Both domains as vectors, and all that follows from them whatever the answers are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import Adapter, Fit
from ida.adapting.parent import Parent
from ida.data.npy import computed
from ida.data.rows import Rows, as_rows, mapped, taken
from ida.data.training_index import TrainingIndex
from ida.errors import DataError
from ida.evidence.drift import has_drifted
from ida.fitting.run import Run
from ida.models.inference import encodings
from ida.models.network import Network
from ida.models.summarising import summarise
from ida.models.summary import Summary


@dataclass(frozen=True, eq=False)
class Embeddings:
    run: Run
    """Without answers."""
    whole_source: Tensor
    target: Rows
    """Rows are ordered by content here and below, but for `source_x` and `target_x`."""
    before_network: "Embeddings | None" = None
    """The frozen prefix's outputs, where these have been through a trained suffix."""

    @property
    def frozen_part(self) -> "Embeddings":
        return self.before_network or self

    def through(self, network: Network) -> "Embeddings":
        """What the network's trained part of the backbone makes of the frozen prefix's outputs."""
        if self.run.settings.frozen:
            return self
        source = encodings(network, self.whole_source, self.run.pixels)
        target = computed(self.target, lambda rows: encodings(network, rows, self.run.pixels).cpu())
        return Embeddings(self.run, source.cpu(), target, self)

    @cached_property
    def source(self) -> tuple[Tensor, Tensor]:
        """The rows that train, and their classes."""
        run = self.run
        x = self.whole_source
        if run.parent:
            summary = run.parent.require_summary("be adapted without its source")
            stand_ins, labels = summary.stand_in_source(run.seed)
            return stand_ins, run.parent_classes[labels]
        if len(run.split.held):
            x = x[np.argsort(run.source_order)[run.split.trained]]
        return x, run.source_labels

    @cached_property
    def source_x(self) -> Tensor:
        return self.whole_source[np.argsort(self.run.source_order)]

    @cached_property
    def target_x(self) -> Rows:
        if self.run.target.vectors is not None:
            return as_rows(self.run.target.vectors)
        return taken(self.target, np.argsort(self.run.target_order))

    @cached_property
    def parent(self) -> Parent | None:
        """None also for a parent whose head is not linear. Merged classes add their rows."""
        model = self.run.parent
        if model is None or model.card.bottleneck != "none":
            return None
        merging = F.one_hot(self.run.parent_classes, len(self.run.classes)).float().T
        layer = model.network.classifier
        temperature = model.card.temperature
        weight, bias = (
            merging @ part.detach().cpu() / temperature for part in (layer.weight, layer.bias)
        )
        return Parent(weight, bias, has_drifted(model, self.target))

    def adapter_for(self, target: Rows) -> Adapter:
        run = self.run
        about: dict[str, Any] = {"names": run.name_vectors, "groups": run.encoder.groups}
        return Adapter(
            *self.source, target, len(run.classes), **about, parent=self.parent, seed=run.seed
        )

    @cached_property
    def adapter(self) -> Adapter:
        return self.adapter_for(self.target)

    @cached_property
    def unanswered(self) -> Fit:
        return self.adapter.fit()

    @cached_property
    def training_index(self) -> TrainingIndex:
        run = self.run
        if run.settings.frozen:
            source = self.source_x
            target = self.target_x
            encoder = run.encoder.key
            return TrainingIndex.of(run.source, source, run.target, target, run.workspace, encoder)
        # Each method trains other vectors, and all must be scored on the same trials.
        return TrainingIndex.of(
            run.source, torch.zeros(len(run.source), 1), run.target, None, run.workspace
        )

    def fit(self, run: Run) -> Fit:
        return self.adapter.fit(run.answers, len(run.classes), steers=self.steering(run))

    def summary(
        self, run: Run, fit: Fit, probabilities: Tensor, named: list[int]
    ) -> tuple[Summary, float]:
        """Of the `named` classes, with the unfamiliarity above which an image is unknown.

        `probabilities` are those of the fit's sample.
        """
        # The last entry keeps -1, which marks a row without an answer.
        positions = torch.full([len(run.classes) + 1], -1)
        positions[named] = torch.arange(len(named))
        source, labels = self.source
        if not (is_named := positions[labels] >= 0).all():
            source = source[is_named]
            labels = labels[is_named]
        names = run.name_vectors
        rows = fit.sample.rows
        # An answer that the fit does not believe teaches the summary nothing either.
        given = run.given[rows].where(fit.posterior.trust > 0.5, -1)
        return summarise(
            source,
            positions[labels],
            self.target[rows],
            F.pad(probabilities, (0, len(named) - probabilities.shape[1])),
            given=positions[given],
            none=run.refused[rows],
            suspicion=fit.suspicion,
            names=None if names is None else names[named],
            groups=run.encoder.groups,
            seed=run.seed,
            parent=run.parent.summary if run.parent else None,
            threshold=run.settings.unknown_threshold,
            expects_unknown=run.expects_unknown,
        )

    def steering(self, run: Run) -> Tensor | None:
        """The target rows that steer the labelling: where unknown images are expected, those that
        look familiar. None for all. No answer bears on it, so none makes the labels jump."""
        if not (run.expects_unknown and run.settings.frozen):
            return None
        if not self._familiar.any() and run.settings.unknown_threshold is not None:
            raise DataError(
                f"Every image of '{run.target.name}' counts as unknown, so there is nothing to "
                "adapt to. Raise unknown_threshold, or add target images of the source's classes."
            )
        return self._familiar

    @cached_property
    def _familiar(self) -> Tensor:
        fit = self.unanswered
        every_class = list(range(len(self.run.classes)))
        probabilities = fit.logits[fit.sample.rows].softmax(1)
        summary, threshold = self.summary(self.run, fit, probabilities, every_class)
        return mapped(self.target, summary.unfamiliarity) <= threshold
