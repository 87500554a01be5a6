"""Both domains as vectors, and all that follows from them whatever the answers are."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import Adapter, Fit
from ida.data.seen import Seen
from ida.data.target_labels import TargetLabels
from ida.errors import DataError
from ida.fitting.run import Run
from ida.models.inference import encodings
from ida.models.network import Network
from ida.models.summarising import summarise
from ida.models.summary import Summary


@dataclass(frozen=True, eq=False)
class Vectors:
    run: Run
    """Without answers."""
    whole_source: Tensor
    target: Tensor
    """Rows are ordered by content here and below, but for `source_x` and `target_x`."""
    before_network: "Vectors | None" = None
    """The frozen prefix's outputs, where these have been through a trained suffix."""
    _familiar: dict[frozenset[object], Tensor] = field(default_factory=dict, init=False)

    @property
    def frozen_part(self) -> "Vectors":
        return self.before_network or self

    def through(self, network: Network) -> "Vectors":
        """What the network's trained part of the backbone makes of the frozen prefix's outputs."""
        if self.run.settings.frozen:
            return self
        source = encodings(network, self.whole_source, self.run.pixels)
        target = encodings(network, self.target, self.run.pixels)
        return Vectors(self.run, source.cpu(), target.cpu(), self)

    @cached_property
    def source(self) -> tuple[Tensor, Tensor]:
        """The rows that train, and their classes."""
        run, x = self.run, self.whole_source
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
    def target_x(self) -> Tensor:
        if self.run.target.vectors is not None:
            return torch.from_numpy(self.run.target.vectors)
        return self.target[np.argsort(self.run.target_order)]

    @cached_property
    def adapter(self) -> Adapter:
        run = self.run
        count, names, groups = len(run.classes), run.name_vectors, run.encoder.groups
        return Adapter(*self.source, self.target, count, names=names, groups=groups, seed=run.seed)

    @cached_property
    def unanswered(self) -> Fit:
        return self.adapter.fit()

    @cached_property
    def seen(self) -> Seen:
        run, source, target = self.run, self.source_x, self.target_x
        if not run.settings.frozen:
            # Each method trains other vectors, and all must be scored on the same trials.
            source, target = torch.zeros(len(source), 1), torch.zeros(len(target), 1)
        return Seen.of(run.source, source, run.target, target, run.workspace)

    def fit(self, run: Run) -> Fit:
        return self.adapter.fit(run.given, len(run.classes), steers=self.steering(run))

    def summary(self, run: Run, probabilities: Tensor, named: list[int]) -> tuple[Summary, float]:
        """Of the `named` classes, with the unfamiliarity above which an image is unknown."""
        # The last entry keeps -1, which marks a row without an answer.
        positions = torch.full([len(run.classes) + 1], -1)
        positions[named] = torch.arange(len(named))
        source, labels = self.source
        if not (is_named := positions[labels] >= 0).all():
            source, labels = source[is_named], labels[is_named]
        names = run.name_vectors
        return summarise(
            source,
            positions[labels],
            self.target,
            F.pad(probabilities, (0, len(named) - probabilities.shape[1])),
            given=positions[run.given],
            none=run.refused,
            names=None if names is None else names[named],
            groups=run.encoder.groups,
            seed=run.seed,
            parent=run.parent.summary if run.parent else None,
            threshold=run.settings.unknown_threshold,
            expects_unknown=run.expects_unknown,
        )

    def steering(self, run: Run) -> Tensor | None:
        """The target rows that steer the adaptation: those of a known class. None for all."""
        if not run.unknown:
            return None
        if not run.settings.frozen:
            return ~run.refused
        # Only answers beyond the source's classes count, so that the others leave a refit quick.
        beyond = {k: name for k, name in run.labels.classes.items() if name not in self.run.classes}
        if (key := frozenset(beyond.items())) not in self._familiar:
            narrowed = run.with_labels(TargetLabels(beyond))
            every_class = list(range(len(narrowed.classes)))
            summary, threshold = self.summary(narrowed, self.unanswered.probabilities, every_class)
            self._familiar[key] = summary.unfamiliarity(self.target) <= threshold
        steers = (self._familiar[key] | (run.given >= 0)) & ~run.refused
        if not steers.any() and run.settings.unknown_threshold is not None:
            raise DataError(
                f"Every image of '{run.target.name}' counts as unknown, so there is nothing to "
                "adapt to. Raise unknown_threshold, or add target images of the source's classes."
            )
        return steers if steers.any() else ~run.refused
