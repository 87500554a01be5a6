"""A trained classifier, and the one rule that turns its probabilities into labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from ida.console import progress_bar
from ida.data.domain import Domain
from ida.data.images import ImageSource
from ida.data.target_labels import UNKNOWN, refuse_class_named_unknown
from ida.errors import DataError, ModelError, SettingsError
from ida.models.backbones import Backbone, BackboneSpec
from ida.models.extractor import Extractor, Picture, join
from ida.models.inference import encodings, outputs, outputs_from_encodings
from ida.models.names import Cut
from ida.models.network import Bottleneck, Network
from ida.models.preprocessing import Preprocessing
from ida.models.reference import Reference

MODEL_FORMAT = 1
_PREDICTION_BATCH = 64

Inputs = ImageSource | Sequence[ImageSource] | NDArray[Any] | Domain


class Decisions(NamedTuple):
    classes: NDArray[np.intp]
    """Positions in the model's classes; one past the last for `unknown`."""
    labels: list[str]
    confidence: NDArray[np.float32]


class Scores(NamedTuple):
    probabilities: NDArray[np.float32]
    unfamiliarity: NDArray[np.float32]


class Card(BaseModel):
    """The content of `model.json`."""

    format: int = MODEL_FORMAT
    classes: tuple[str, ...]
    backbones: tuple[BackboneSpec, ...]
    """Empty for a model that was trained on feature files, and so reads vectors."""
    cut: Cut
    width: int
    bottleneck: Bottleneck
    temperature: float = 1.0
    method: str
    run_key: str
    unknown_threshold: float | None = None
    """The unfamiliarity above which an image is of no known class."""
    source: str | None = None
    """The source's name."""

    @property
    def frozen_files(self) -> list[str]:
        frozen = self.backbones if self.cut != "pixels" else ()
        return [f"{spec.digest}.safetensors" for spec in frozen]

    @property
    def rule(self) -> dict[str, Any]:
        """`decide`, for a caller that has only an exported graph."""
        return {"label": "argmax"}

    def probabilities(self, logits: Tensor) -> NDArray[np.float32]:
        return (logits / self.temperature).softmax(1).numpy()

    def decide(
        self,
        probabilities: NDArray[np.float32],
        unfamiliarity: NDArray[np.float32] | None = None,
        threshold: float | None = None,
    ) -> Decisions:
        """The one rule that turns probabilities into labels, for every caller.

        With `unfamiliarity`, images above the threshold, by default the model's, are `unknown`.
        """
        best = probabilities.argmax(1)
        if unfamiliarity is not None:
            threshold = self.unknown_threshold if threshold is None else threshold
            assert threshold is not None, "a model with a reference has a threshold"
            best = np.where(unfamiliarity > threshold, len(self.classes), best)
        names = (*self.classes, UNKNOWN)
        return Decisions(best, [names[number] for number in best.tolist()], probabilities.max(1))


@dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier. `ida.load` gives one."""

    card: Card
    network: Network
    backbones: tuple[Backbone, ...]
    reference: Reference | None = None
    trained_on: frozenset[str] | None = None
    """The short digests of the images whose labels it learned; None if it does not know."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def pixels(self) -> Preprocessing | None:
        """The preprocessing, where the network itself reads pixels."""
        return self.card.backbones[0].preprocessing if self.card.cut == "pixels" else None

    @cached_property
    def extractors(self) -> list[Extractor]:
        device = self.network.classifier.weight.device
        return [Extractor(backbone, self.card.cut, device) for backbone in self.backbones]

    def predict(
        self, images: Inputs, unknown: bool = False, threshold: float | None = None
    ) -> list[str]:
        """The class name of each image: paths or PIL images, or rows of features.

        With `unknown`, unfamiliar images get that label. `threshold` moves the line.
        """
        return self.classify(images, unknown, threshold)[0].labels

    def predict_proba(self, images: Inputs) -> NDArray[np.float32]:
        """Calibrated probabilities: a row for each image, a column for each of `classes`."""
        none = np.empty((0, len(self.classes)), np.float32)
        return np.concatenate([none, *map(self.probabilities, self._inputs(images))])

    def embed(self, images: Inputs) -> NDArray[np.float32]:
        """The backbone's vector for each image."""
        parts = [encodings(self.network, x, self.pixels).cpu() for x in self._inputs(images)]
        return torch.cat([torch.empty(0, self.card.width), *parts]).numpy()

    def unfamiliarity(self, images: Inputs) -> NDArray[np.float32]:
        """For each image on its own: the higher, the less it is like any known class."""
        return self.classify(images)[1].unfamiliarity

    def classify(
        self, images: Inputs, unknown: bool = False, threshold: float | None = None
    ) -> tuple[Decisions, Scores]:
        rejects = unknown or threshold is not None
        if threshold is not None and not math.isfinite(threshold):
            raise SettingsError(f"The threshold cannot be {threshold}. Give a number, such as 0.4.")
        if rejects:
            refuse_class_named_unknown(self.classes)
            self.require_reference("tell unknown images")
        parts = [self.scores(encodings(self.network, x, self.pixels)) for x in self._inputs(images)]
        none = Scores(np.empty((0, len(self.classes)), np.float32), np.empty(0, np.float32))
        scores = Scores(*map(np.concatenate, zip(none, *parts, strict=True)))
        unfamiliarity = scores.unfamiliarity if rejects else None
        return self.card.decide(scores.probabilities, unfamiliarity, threshold), scores

    def probabilities(self, inputs: Tensor) -> NDArray[np.float32]:
        """From the frozen prefix's output."""
        return self.card.probabilities(outputs(self.network, inputs, self.pixels).logits)

    def scores(self, x: Tensor) -> Scores:
        """From the backbone's vectors. With no reference, only the confidence can tell."""
        p = self.card.probabilities(outputs_from_encodings(self.network, x).logits)
        return Scores(
            p, self.reference.unfamiliarity(x).numpy() if self.reference else 1 - p.max(1)
        )

    def require_reference(self, purpose: str) -> Reference:
        if self.reference is None:
            raise ModelError(
                f"This model holds no reference of vectors, which it needs to {purpose}. It gains "
                "one when you run its `ida adapt` again, from the source's images and without "
                "reference=false. What is cached is not computed again."
            )
        return self.reference

    def _inputs(self, images: Inputs) -> Iterator[Tensor]:
        """The frozen prefix's output, a batch at a time."""
        vectors = images.vectors if isinstance(images, Domain) else images
        if isinstance(vectors, np.ndarray):
            yield self._checked(vectors)
            return
        if not self.backbones:
            raise DataError(
                "This model was trained on feature files and has no backbone to read images. "
                f"Give it vectors of {self.card.width} values."
            )
        pictures: list[Picture]
        if isinstance(images, Domain):
            pictures = [(sample.path, sample.tint) for sample in images.samples]
        else:
            several = isinstance(images, Sequence) and not isinstance(images, str)
            pictures = [(image, None) for image in (images if several else [images])]  # type: ignore[union-attr, misc]
        with progress_bar("Predicting", len(pictures), "image") as bar:
            for start in range(0, len(pictures), _PREDICTION_BATCH):
                batch = pictures[start : start + _PREDICTION_BATCH]
                yield join([extractor(batch) for extractor in self.extractors])
                bar.update(len(batch))

    def _checked(self, vectors: NDArray[Any]) -> Tensor:
        width = self.card.width
        if self.card.cut != "fc7" or vectors.shape[1:] != (width,) or not len(vectors):
            takes = "image files or PIL images" if self.backbones else f"rows of {width} values"
            raise DataError(f"This model takes {takes}, not an array of shape {vectors.shape}.")
        return torch.tensor(vectors, dtype=torch.float32)
