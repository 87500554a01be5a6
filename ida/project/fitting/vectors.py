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
from ida.models.summarising import summarise
from ida.models.summary import Summary
from ida.project.fitting.run import Run


def answers_of(run: Run) -> tuple[Tensor, Tensor]:
    """By content: each target row's answered class or -1, and whether it is "none of these"."""
    numbers = {name: number for number, name in enumerate(run.classes)}
    answered = {k: -2 if name is None else numbers[name] for k, name in run.labels.classes.items()}
    given = torch.tensor([answered.get(sample.key, -1) for sample in run.target.samples])
    given = given[run.target_order]
    return given.clamp_min(-1), given == -2


@dataclass(frozen=True, eq=False)
class Vectors:
    run: Run
    """Without answers."""
    whole_source: Tensor
    target: Tensor
    """Rows are ordered by content here and below, but for `source_x` and `target_x`."""
    _names: dict[tuple[str, ...], Tensor | None] = field(default_factory=dict, init=False)
    _familiar: dict[frozenset[object], Tensor] = field(default_factory=dict, init=False)

    @cached_property
    def source(self) -> tuple[Tensor, Tensor]:
        """The rows that train, and their classes."""
        run, rows = self.run, self.run.split.trained
        if run.parent:
            summary = run.parent.require_summary("be adapted without its source")
            return summary.stand_in_source(run.seed)
        x = self.whole_source
        if len(run.split.held):
            x = x[np.argsort(run.source_order)[rows]]
        return x, torch.from_numpy(run.source.class_numbers(run.classes)[rows])

    @cached_property
    def source_x(self) -> Tensor:
        return self.whole_source[np.argsort(self.run.source_order)]

    @cached_property
    def target_x(self) -> Tensor:
        if self.run.target.vectors is not None:
            return torch.from_numpy(self.run.target.vectors)
        return self.target[np.argsort(self.run.target_order)]

    @property
    def groups(self) -> tuple[int, ...] | None:
        return self.run.encoder.groups or None

    def names(self, run: Run) -> Tensor | None:
        """A vector for each class of a run with answers, as those may add classes."""
        if run.parent and run.parent.summary:
            # A saved model holds no text tower, so a class that is added now goes without.
            kept = run.parent.summary.names
            return None if kept is None else F.pad(kept, (0, 0, 0, len(run.classes) - len(kept)))
        if run.reads_names and run.phrases not in self._names:
            self._names[run.phrases] = run.encoder.name_vectors(run.phrases, run.workspace)
        return self._names[run.phrases] if run.reads_names else None

    @cached_property
    def adapter(self) -> Adapter:
        run, names = self.run, self.names(self.run)
        return Adapter(
            *self.source,
            self.target,
            len(run.classes),
            names=names,
            groups=self.groups,
            seed=run.seed,
        )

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

    def fit(self, run: Run, steers: Tensor | None) -> Fit:
        if not run.labels and steers is None:
            return self.unanswered
        return self.adapter.fit(answers_of(run)[0], len(run.classes), steers=steers)

    def summary(self, run: Run, probabilities: Tensor) -> tuple[Summary, float]:
        """With the unfamiliarity above which an image is unknown."""
        given, none = answers_of(run)
        return summarise(
            *self.source,
            self.target,
            F.pad(probabilities, (0, len(run.classes) - probabilities.shape[1])),
            given=given,
            none=none,
            names=self.names(run),
            groups=self.groups,
            seed=run.seed,
            parent=run.parent.summary if run.parent else None,
            threshold=run.settings.unknown_threshold,
            expects_unknown=run.expects_unknown,
        )

    def steering(self, run: Run) -> Tensor | None:
        """The target rows that steer the adaptation: those of a known class. None for all."""
        if not run.unknown:
            return None
        given, none = answers_of(run)
        # Only answers beyond the source's classes count, so that the others leave a refit quick.
        beyond = {k: name for k, name in run.labels.classes.items() if name not in self.run.classes}
        if (key := frozenset(beyond.items())) not in self._familiar:
            narrowed = run.with_labels(TargetLabels(beyond))
            summary, threshold = self.summary(narrowed, self.unanswered.probabilities)
            self._familiar[key] = summary.unfamiliarity(self.target) <= threshold
        steers = (self._familiar[key] | (given >= 0)) & ~none
        if not steers.any() and run.settings.unknown_threshold is not None:
            raise DataError(
                f"Every image of '{run.target.name}' counts as unknown, so there is nothing to "
                "adapt to. Raise unknown_threshold, or add target images of the source's classes."
            )
        return steers if steers.any() else ~none
