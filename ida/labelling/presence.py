"""Which classes the target holds, and where its centre lies when it lacks some."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.labelling.geometry import (
    best_of_each_class,
    centred,
    class_means,
    flattened,
    whitening,
    within_scatter,
)
from ida.labelling.neighbours import class_similarities
from ida.labelling.rounds import self_label

_ROUNDS = 10
_FLATTENINGS = (0.0, 0.15, 0.3)
"""The final labels are averaged over these views, which err on different rows."""
_TRIALS = 2
_TRIAL_ROUNDS = 4
_PRIOR_WEIGHT = 0.5
_RIDGE = 2.0
_WITNESSES = 3
"""The clearest rows of a class, which speak for its presence however rare it is."""
_LEAST_CLARITY = 0.15
_PLAINLY_ABSENT = 0.1
_STRICTNESS = 0.4


class SourceFrame:
    """The source about its mean, whitened within classes, as a measure for target rows."""

    def __init__(self, source: Tensor, labels: Tensor) -> None:
        self.origin, self.labels = source.mean(0), labels
        count = int(labels.max()) + 1
        self.means = class_means(source, labels, count)[0]
        self._white = whitening(within_scatter(centred(source), labels, count), _RIDGE)
        self._prototypes, self._source = self._place(self.means), self._place(source)

    def _place(self, rows: Tensor) -> Tensor:
        return F.normalize((rows - self.origin) @ self._white)

    def has_own_centre(self, target: Tensor, source_centre: Tensor) -> bool:
        """Whether the target fits the classes better about its own mean than about the source's.

        Its mean is the domain's offset only if its classes cancel out in it. With a few classes
        it is mostly their content, and taking it away spoils the fit.
        """
        own, shared = (
            (self._place(target - centre + self.origin) @ self._prototypes.T).amax(1).mean()
            for centre in (target.mean(0), source_centre)
        )
        return bool(own > shared)

    def margins(self, rows: Tensor, predicted: Tensor) -> Tensor:
        """How much nearer each row is to its is_predicted class than to any other: by the classes'
        means, plus by their nearest rows."""
        placed = self._place(rows)
        cosines = torch.stack(
            [placed @ self._prototypes.T, class_similarities(placed, self._source, self.labels)]
        )
        is_predicted = F.one_hot(predicted, len(self.means)).bool()
        return (cosines[:, is_predicted] - cosines.masked_fill(is_predicted, -1).amax(2)).sum(0)


def label_present_classes(source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
    """The target's class probabilities: 0 for the classes that it seems to lack."""
    frame = SourceFrame(source, labels)
    count = len(frame.means)

    def label(
        present: Tensor, rounds: int, prior_weight: float, flattening: float
    ) -> tuple[Tensor, Tensor]:
        """The probabilities, and the target moved to where the source holds its classes."""
        rows = present[labels]
        known, centre = source[rows], source[rows].mean(0)
        own_centre = frame.has_own_centre(target, centre)
        unknown = centred(target) if own_centre else F.normalize(target - centre)
        numbers, p = (present.cumsum(0) - 1)[labels[rows]], torch.zeros(len(target), count)
        views = flattened(centred(known), unknown, flattening)
        p[:, present] = self_label(views[0], numbers, views[1], rounds, prior_weight)
        spread = (known - centre).norm(dim=1).mean()
        return p, unknown * spread + (p.mean(0) @ frame.means if own_centre else centre)

    present = torch.ones(count, dtype=torch.bool)
    for _ in range(_TRIALS):
        p, moved = label(present, _TRIAL_ROUNDS, _PRIOR_WEIGHT, 0.0)
        predicted = p.argmax(1)
        before, present = (
            present,
            present_classes(frame.margins(moved, predicted), predicted, count),
        )
        if present.equal(before):
            break
    return torch.stack([label(present, _ROUNDS, 0.0, power)[0] for power in _FLATTENINGS]).mean(0)


def present_classes(margins: Tensor, predicted: Tensor, count: int) -> Tensor:
    """A class is present when it draws many rows, or a few that are clearly its own.

    One weak class may be merely hard or rare, so the bar rises with the share of classes that
    draw next to nothing.
    """
    witnesses = best_of_each_class(margins, predicted, torch.full((count,), _WITNESSES))
    clarity = class_means(margins[witnesses, None], predicted[witnesses], count)[0][:, 0].relu()
    shares = torch.bincount(predicted, minlength=count) / len(predicted)
    # Both are relative to the class of a typical row.
    clarity = (clarity / (shares @ clarity).clamp_min(1e-12)).clamp_min(_LEAST_CLARITY)
    support = clarity * (shares / (shares @ shares)).sqrt()
    bar = _STRICTNESS * (support < _PLAINLY_ABSENT).float().mean()
    return support >= torch.minimum(bar, support.max())
