"""The default from end to end: vectors, names and answers in, a linear head out."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.fit import Fit, Sample
from ida.adapting.geometry import Regression, centred, stratified_rows
from ida.adapting.given import with_answers
from ida.adapting.labeller import label
from ida.adapting.names import name_classifier, nearest_names
from ida.adapting.signs import signs_of, temperature_for
from ida.adapting.space import Space

LABELLING_VERSION = 4
"""Raise it when the same vectors come to give another head: it is part of a run's key."""

SAMPLE_SIZE = 8192
"""The rows of each domain that a fit works on, which bounds its time and memory."""


class Adapter:
    """Keeps all that answers do not change, so that a fit after one more answer is quick."""

    def __init__(
        self,
        source: Tensor,
        labels: Tensor,
        target: Tensor,
        class_count: int,
        *,
        names: Tensor | None = None,
        groups: Sequence[int] | None = None,
        seed: int = 0,
    ) -> None:
        """`names` has a row for each class, as wide as the first of the column `groups`."""
        self._target, self._class_count = target.cpu().float(), class_count
        self._seed = seed
        generator, labels = torch.Generator().manual_seed(seed), labels.cpu()
        rows = stratified_rows(labels, SAMPLE_SIZE, generator) if len(labels) else labels
        source = source[rows].cpu().float().reshape(len(rows), target.shape[1])
        self._order = torch.randperm(len(target), generator=generator)
        domains = [x for x in (source, self._target[self._order[:SAMPLE_SIZE]]) if len(x)]
        self._space = Space(domains, groups or [target.shape[1]], generator)
        self._labels, self._names = labels[rows], None if names is None else names.cpu().float()
        self._name_weight = self._weigh_names(self._space(source))
        # Earlier depths hold what no caption says, so they count as far as the names fail.
        self._space.weigh_depths(1 - (self._name_weight or 0))
        self._source = self._space(source)
        self._last: Sample | None = None

    def fit(
        self,
        given: Tensor | None = None,
        class_count: int | None = None,
        *,
        steers: Tensor | None = None,
    ) -> Fit:
        """`given` is each target row's answered class, or -1. `class_count` grows where answers add
        a class. `steers` is false for rows of no known class, which are left out."""
        count = class_count or self._class_count
        given = torch.full([len(self._target)], -1) if given is None else given.cpu()
        sample = self._sample(given, steers)
        labelling, given = sample.labelling, given[sample.rows]
        logits, belief = with_answers(labelling, given, count)
        posterior = logits.softmax(1)

        y = torch.cat([F.one_hot(sample.labels, count), (logits / belief).softmax(1)])
        weight, bias = sample.head.solve(constants.SHARPNESS * y)
        logits = sample.target @ weight + bias
        estimate = signs_of(labelling, posterior, given, logits.argmax(1)).accuracy
        temperature = temperature_for(logits, estimate / 100)
        weight, bias = self._space.raw_head(weight / temperature, bias / temperature)
        return Fit(weight, bias, self._target, sample, given, posterior)

    def source_only(self) -> tuple[Tensor, Tensor]:
        """The head of a plain probe on the source's output, or else of the nearest name."""
        if not len(self._labels):
            assert self._names is not None
            weight = F.pad(self._names, (0, self._target.shape[1] - self._names.shape[1]))
            return weight, torch.zeros(len(weight))
        y = constants.SHARPNESS * F.one_hot(self._labels, self._class_count)
        output = self._source * (torch.arange(self._source.shape[1]) < self._space.output)
        return self._space.raw_head(*Regression(output, constants.RIDGE).solve(y))

    def _sample(self, given: Tensor, steers: Tensor | None) -> Sample:
        """Of the rows that steer, with any answered ones beyond it. The last is kept."""
        order = self._order if steers is None else self._order[steers[self._order]]
        beyond = order[SAMPLE_SIZE:]
        rows = torch.cat([order[:SAMPLE_SIZE], beyond[given[beyond] >= 0][:SAMPLE_SIZE]])
        sample = self._last
        if sample is None or not sample.rows.equal(rows):
            sample = self._last = self._labelled(rows)
        return sample

    def _labelled(self, rows: Tensor) -> Sample:
        source, labels, names = self._source, self._labels, self._names
        target, names_alone = self._space(self._target[rows]), not len(labels)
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
            witnesses = by_name[others] if others.numel() else labelling.witnesses
            labelling = labelling._replace(witnesses=witnesses, name_weight=1.0)
        return Sample(self._space, source, labels, target, rows, labelling, names_alone)

    def _weigh_names(self, source: Tensor) -> float | None:
        """None where there are no names, or too few classes with images to try them on."""
        classes, labels = self._labels.unique(return_inverse=True)
        if self._names is None or len(classes) < 2:
            return None
        directions = self._space.directions(self._names[classes])
        return name_classifier(centred(source), labels, directions)[1]
