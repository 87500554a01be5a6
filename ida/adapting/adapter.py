"""The default from end to end: vectors, names and answers in, a linear head out."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.agreement import score_agreement, temperature_for
from ida.adapting.answers import UNANSWERED, Answers
from ida.adapting.fit import Fit
from ida.adapting.geometry import Regression, centred, stratified_rows
from ida.adapting.head import fit_head
from ida.adapting.labeller import label
from ida.adapting.names import name_classifier, nearest_names
from ida.adapting.neighbours import nearest
from ida.adapting.parent import Parent
from ida.adapting.posterior import Posterior, posterior_of
from ida.adapting.space import Space
from ida.adapting.subset import Subset
from ida.data.rows import Rows

LABELLING_VERSION = 5
"""Raise it when the same vectors come to give another head: it is part of a run's key."""

SAMPLE_SIZE = 8192
"""The rows of each domain that a fit works on, which bounds its time and memory."""


class Adapter:
    """Keeps all that answers do not change, so that a fit after one more answer is quick."""

    def __init__(
        self,
        source: Tensor,
        labels: Tensor,
        target: Rows,
        class_count: int,
        *,
        names: Tensor | None = None,
        groups: Sequence[int] | None = None,
        parent: Parent | None = None,
        seed: int = 0,
    ) -> None:
        """`names` has a row for each class, as wide as the first of the column `groups`.

        With a `parent`, the source was drawn from that model's summary.
        """
        self._target = target.cpu().float() if isinstance(target, Tensor) else target
        self._class_count = class_count
        self._parent = parent
        self._seed = seed
        generator = torch.Generator().manual_seed(seed)
        labels = labels.cpu()
        rows = stratified_rows(labels, SAMPLE_SIZE, generator) if len(labels) else labels
        source = source[rows].cpu().float().reshape(len(rows), target.shape[1])
        self._order = torch.randperm(len(target), generator=generator)
        domains = [x for x in (source, self._target[self._order[:SAMPLE_SIZE]]) if len(x)]
        self._space = Space(domains, groups or [target.shape[1]], generator)
        self._labels = labels[rows]
        self._names = None if names is None else names.cpu().float()
        self._name_weight = self._weigh_names(self._space(source))
        # Intermediate layers hold what no caption says, so they count as far as the names fail.
        self._space.weigh_depths(1 - (self._name_weight or 0))
        self._source = self._space(source)
        self._whole: Subset | None = None
        self._last: Subset | None = None

    def fit(
        self,
        answers: Answers | Tensor | None = None,
        class_count: int | None = None,
        *,
        steers: Tensor | None = None,
    ) -> Fit:
        """A tensor is the classes of answers that were asked for. `class_count` grows where answers
        add a class. `steers` is false for rows that seem to be of no known class."""
        if answers is None:
            answers = torch.full([len(self._target)], UNANSWERED)
        if isinstance(answers, Tensor):
            answers = Answers.asked(answers)
        sample = self._sample(answers, steers)
        count = class_count or self._class_count
        posterior = posterior_of(sample, answers.take(sample.rows), count)
        weight, bias, logits = self._head(sample, posterior, count)
        estimate = score_agreement(sample.labelling, posterior, logits.argmax(1)).accuracy
        temperature = temperature_for(logits, estimate / 100)
        return Fit(weight / temperature, bias / temperature, self._target, sample, posterior)

    def source_only(self) -> tuple[Tensor, Tensor]:
        """The head of a plain probe on the source's output, or else of the nearest name."""
        if not len(self._labels):
            assert self._names is not None
            weight = F.pad(self._names, (0, self._target.shape[1] - self._names.shape[1]))
            return weight, torch.zeros(len(weight))
        y = constants.SHARPNESS * F.one_hot(self._labels, self._class_count)
        output = self._source * (torch.arange(self._source.shape[1]) < self._space.output)
        return self._space.raw_head(*Regression(output, constants.RIDGE).solve(y))

    def _head(
        self, sample: Subset, posterior: Posterior, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Its weight and its bias on the raw vectors, and its logits for the sample's rows."""
        if self._parent is None:
            weight, bias = fit_head(sample, posterior, None)
            return *self._space.raw_head(weight, bias), sample.target @ weight + bias
        x = self._target[sample.rows]
        weight, bias = self._parent.head(x, count)
        added = self._space.raw_head(*fit_head(sample, posterior, F.linear(x, weight, bias)))
        weight = weight + added[0]
        bias = bias + added[1]
        return weight, bias, F.linear(x, weight, bias)

    def _sample(self, answers: Answers, steers: Tensor | None) -> Subset:
        """The first rows of the random order, and any answered ones beyond. The last is kept."""
        beyond = self._order[SAMPLE_SIZE:]
        answered = beyond[answers.is_given[beyond]][:SAMPLE_SIZE]
        rows = torch.cat([self._order[:SAMPLE_SIZE], answered])
        set_aside = torch.zeros(len(rows), dtype=torch.bool)
        if steers is not None and steers[rows].any():
            set_aside = ~steers[rows]
        if self._whole is None or not self._whole.rows.equal(rows):
            self._whole = self._last = self._labelled(rows)
        if self._last is None or not self._last.set_aside.equal(set_aside):
            self._last = self._without(self._whole, set_aside)
        return self._last

    def _without(self, whole: Subset, set_aside: Tensor) -> Subset:
        """The other rows are labelled again, as if these were not there."""
        if not set_aside.any():
            return whole
        rest = self._labelled(whole.rows[~set_aside])
        graph = whole.labelling.graph
        # A row that was set aside takes after the nearest one that was not.
        model = (~set_aside).cumsum(0) - 1
        model[set_aside] = nearest(graph.whitened[set_aside], graph.whitened[~set_aside], 1)[:, 0]
        of_the_rest = rest.labelling
        labelling = of_the_rest._replace(
            logits=of_the_rest.logits[model],
            neighbour_labels=of_the_rest.neighbour_labels[model],
            graph=graph,
        )
        return replace(
            whole,
            source=rest.source,
            labels=rest.labels,
            labelling=labelling,
            set_aside=set_aside,
            whole=whole,
        )

    def _labelled(self, rows: Tensor) -> Subset:
        source = self._source
        labels = self._labels
        names = self._names
        target = self._space(self._target[rows])
        names_alone = not len(labels)
        # Target rows that fit its name stand in for a class without images. Names that do badly
        # on the other classes would let it swallow its look-alikes.
        reliable = self._name_weight is None or self._name_weight > constants.DOUBTFUL
        if names is not None and reliable and len(labels.unique()) < self._class_count:
            by_name, clear = nearest_names(self._target[rows], names)
            old = torch.isin(by_name, labels)
            shift = source.mean(0) - target[old].mean(0) if old.any() else 0
            stand_ins = clear[~old[clear]]
            source = torch.cat([source, target[stand_ins] + shift])
            labels = torch.cat([labels, by_name[stand_ins]])
        # Names that chose every source row must not count a second time.
        directions = None if names is None or names_alone else self._space.directions(names)
        generator = torch.Generator().manual_seed(self._seed)
        labelling = label(source, labels, target, directions, self._space.output, generator)
        if names_alone:
            # Stand-ins would bear witness to themselves, so the neighbours' nearest names do.
            others = labelling.graph.neighbours
            neighbour_labels = by_name[others] if others.numel() else labelling.neighbour_labels
            labelling = labelling._replace(neighbour_labels=neighbour_labels, name_weight=1.0)
        nothing = torch.zeros(len(rows), dtype=torch.bool)
        sample = Subset(self._space, source, labels, target, rows, labelling, names_alone, nothing)
        return self._parent.relabelled(sample, self._target[rows]) if self._parent else sample

    def _weigh_names(self, source: Tensor) -> float | None:
        """None where there are no names, or too few classes with images to try them on."""
        classes, labels = self._labels.unique(return_inverse=True)
        if self._names is None or len(classes) < 2:
            return None
        directions = self._space.directions(self._names[classes])
        return name_classifier(centred(source), labels, directions)[1]
