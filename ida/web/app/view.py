"""What one fit makes of each target image. A refit makes a new view, so reading needs no lock."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import count
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ida.data.domain import Domain, Sample
from ida.data.rows import mapped
from ida.data.target_labels import UNKNOWN, TargetLabels
from ida.fitting.fitted import Fitted
from ida.project.inputs import Inputs

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

_GUESSES = 3
_ROWS_AT_ONCE = 1024
_numbers = count(1)


def _first_rows(domain: Domain, inputs: Inputs) -> dict[str, int]:
    """By digest. A copy of an image is that image."""
    if domain.samples == inputs.target.samples:
        return inputs.rows
    rows: dict[str, int] = {}
    for row, sample in enumerate(domain.samples):
        rows.setdefault(sample.digest, row)
    return rows


def named(sample: Sample) -> dict[str, Any]:
    return {"id": sample.digest, "name": PurePath(sample.path).name, "path": sample.path}


def guesses_of(p: NDArray[np.float32], classes: Sequence[str]) -> list[tuple[str, float]]:
    return [(classes[n], round(float(p[n]), 3)) for n in np.argsort(-p, kind="stable")[:_GUESSES]]


class View:
    def __init__(self, fitted: Fitted, earlier: "View | None", inputs: Inputs) -> None:
        self.fitted = fitted
        self.number = next(_numbers)
        self.target = fitted.run.target
        if earlier and earlier.target is not self.target:
            earlier = None
        self.rows: dict[str, int] = earlier.rows if earlier else _first_rows(self.target, inputs)
        self.labels = _labels(fitted)
        self.changed: Mask | None = None
        """The images without an answer to which the fit before gave another label."""
        if earlier:
            answered = self.mask(fitted.run.labels.classes)
            self.changed = (self.labels != earlier.labels) & self.distinct & ~answered
        self._untaught: NDArray[np.object_] | None = earlier._untaught if earlier else None

    def mask(self, digests: Collection[str]) -> Mask:
        mask = np.zeros(len(self.target), bool)
        mask[[self.rows[digest] for digest in digests if digest in self.rows]] = True
        return mask

    @cached_property
    def distinct(self) -> Mask:
        mask = np.zeros(len(self.target), bool)
        mask[np.fromiter(self.rows.values(), np.intp)] = True
        return mask

    @property
    def untaught(self) -> NDArray[np.object_]:
        """The labels that the model gives with no answer at all."""
        if self._untaught is None:
            self._untaught = _labels(self.fitted.with_labels(TargetLabels()))
        return self._untaught

    @cached_property
    def confidence(self) -> NDArray[np.float32]:
        return self.fitted.probabilities.max(1)

    @property
    def unfamiliar(self) -> Mask:
        threshold = self.fitted.model.policy.unknown_threshold
        return self.fitted.scores.unfamiliarity > (np.inf if threshold is None else threshold)

    def item(self, row: int) -> dict[str, Any]:
        guesses = guesses_of(self.fitted.probabilities[row], self.fitted.classes)
        return named(self.target.samples[row]) | {"label": self.labels[row], "guesses": guesses}

    def likeness(self, digest: str) -> NDArray[np.float32]:
        """Cosines about the target's mean, for which the fit's sample stands."""
        fitted = self.fitted
        mean = self._output(fitted.embeddings.target[fitted.direct.sample.rows]).mean(0)
        return self._cosines(self._output(fitted.target_x[[self.rows[digest]]])[0], mean)

    def likeness_to_words(self, words: str) -> NDArray[np.float32] | None:
        """None where the encoder reads no text."""
        run = self.fitted.run
        if (phrase := run.encoder.name_vectors([words], run.workspace)) is None:
            return None
        return self._cosines(phrase[0], torch.zeros(phrase.shape[1]))

    def _cosines(self, wanted: Tensor, origin: Tensor) -> NDArray[np.float32]:
        direction = F.normalize(wanted - origin, dim=0)

        def cosines(rows: Tensor) -> Tensor:
            parts = self._output(rows).split(_ROWS_AT_ONCE)
            return torch.cat([F.normalize(part - origin) @ direction for part in parts])

        return mapped(self.fitted.target_x, cosines).numpy()

    def _output(self, x: Tensor) -> Tensor:
        """The encoder's usual output, without its intermediate layers."""
        groups = self.fitted.run.encoder.groups
        return (x[:, : groups[0]] if groups else x.flatten(1)).float().cpu()


def _labels(fitted: Fitted) -> NDArray[np.object_]:
    """Only a model that says `unknown` needs its summary for them, which takes far longer."""
    classes = fitted.decisions.classes if fitted.run.unknown else fitted.probabilities.argmax(1)
    return np.array([*fitted.classes, UNKNOWN], object)[classes]
