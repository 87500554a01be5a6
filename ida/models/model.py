"""A trained classifier, and the one rule that turns its probabilities into labels."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel
from torch import Tensor

from ida.console import log, progress_bar
from ida.data.decoding import chunks
from ida.data.domain import Domain
from ida.data.images import ImageSource, Picture, UnreadableImage, image_facts
from ida.data.pixel_scale import PixelScale
from ida.data.target_labels import UNKNOWN, refuse_class_named_unknown
from ida.data.wording import counted
from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.engines import Precision, nearest_precision
from ida.encoders.extractor import Extractor, join
from ida.encoders.framing import framing_warnings
from ida.encoders.names import Cut
from ida.encoders.preprocessing import Preprocessing
from ida.errors import DataError, ModelError, SettingsError
from ida.models.inference import encodings, outputs, outputs_from_encodings
from ida.models.network import Bottleneck, Network
from ida.models.reference import Reference

MODEL_FORMAT = 2
PREDICTION_BATCH = 128
_LOOKED_AT = 8

Inputs = ImageSource | Iterable[ImageSource] | NDArray[Any] | Domain
"""Also a pandas Series of paths, and a DataFrame of numbers or with a column of paths."""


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
    precisions: tuple[Precision, ...] = ()
    """That each backbone ran in during training; none stands for float32."""
    pixel_scale: PixelScale | None = None
    """For images of more than 8 bits."""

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
        return self.extractors_on(self.network.classifier.weight.device)

    def extractors_on(self, device: torch.device) -> list[Extractor]:
        return [
            Extractor(backbone, self.card.cut, device, nearest_precision(own or "float32", device))
            for backbone, own in zip_longest(self.backbones, self.card.precisions)
        ]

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
        decide = self.decider(unknown, threshold)
        parts = [self.scores(encodings(self.network, x, self.pixels)) for x in self._inputs(images)]
        none = Scores(np.empty((0, len(self.classes)), np.float32), np.empty(0, np.float32))
        scores = Scores(*map(np.concatenate, zip(none, *parts, strict=True)))
        return decide(scores), scores

    def decider(self, unknown: bool, threshold: float | None) -> Callable[[Scores], Decisions]:
        """The card's rule for these options, which are checked before any image is read."""
        if not unknown and threshold is None:
            return lambda scores: self.card.decide(scores.probabilities)
        if threshold is not None and not math.isfinite(threshold):
            raise SettingsError(f"The threshold cannot be {threshold}. Give a number, such as 0.4.")
        refuse_class_named_unknown(self.classes)
        self.require_reference("tell unknown images")
        return lambda scores: self.card.decide(*scores, threshold)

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

    def scores_of_images(self, images: Sequence[ImageSource]) -> Scores:
        """Of one batch, with no progress bar and no warning."""
        inputs = self._prefix_output([Picture(image) for image in images])
        return self.scores(encodings(self.network, inputs, self.pixels))

    def warn_about(self, images: Sequence[ImageSource]) -> None:
        """Judged by the first few."""
        facts = []
        for image in images[:_LOOKED_AT]:
            with suppress(UnreadableImage):
                facts.append(image_facts(image, whole=False))
        these = f"the first {counted(len(facts), 'image')}"
        for warning in framing_warnings(these, facts, self.card.backbones, self.card.pixel_scale):
            log.warning(warning)

    def _inputs(self, images: Inputs) -> Iterator[Tensor]:
        """The frozen prefix's output, a batch at a time."""
        found = _vectors_or_pictures(images)
        if isinstance(found, np.ndarray):
            yield self._checked(found)
            return
        if not self.backbones:
            raise DataError(
                "This model was trained on feature files and has no backbone to read images. "
                f"Give it vectors of {self.card.width} values."
            )
        total = len(images) if isinstance(images, Sized) and not isinstance(images, str) else None
        with progress_bar("Predicting", total, "image") as bar:
            for number, batch in enumerate(chunks(found, PREDICTION_BATCH)):
                if not number:
                    self.warn_about([picture.source for picture in batch])
                yield self._prefix_output(batch)
                bar.update(len(batch))

    def _prefix_output(self, pictures: Sequence[Picture]) -> Tensor:
        scaled = [picture._replace(scale=self.card.pixel_scale) for picture in pictures]
        return join([extractor(scaled) for extractor in self.extractors])

    def _checked(self, vectors: NDArray[Any]) -> Tensor:
        width = self.card.width
        if self.card.cut != "fc7" or vectors.shape[1:] != (width,) or not len(vectors):
            takes = "image files or PIL images" if self.backbones else f"rows of {width} values"
            raise DataError(f"This model takes {takes}, not an array of shape {vectors.shape}.")
        if not np.isfinite(vectors).all():
            raise DataError("The features hold NaN or infinity. Give finite numbers.")
        return torch.from_numpy(np.array(vectors, np.float32, order="C"))


def _vectors_or_pictures(images: Any) -> NDArray[Any] | Iterator[Picture]:
    if isinstance(images, Domain):
        pictures = (Picture(sample.path, sample.tint) for sample in images.samples)
        return pictures if images.vectors is None else images.vectors
    if isinstance(images, str | os.PathLike | Image.Image) or hasattr(images, "read"):
        return iter([_picture(images)])
    if hasattr(images, "columns"):
        images = _paths_or_numbers(images)
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        return images
    return map(_picture, images)


def _paths_or_numbers(table: Any) -> Any:
    others = table.select_dtypes(exclude=["number", "bool"])
    if others.columns.empty:
        return table.to_numpy(np.float32)
    if "path" not in others and len(others.columns) > 1:
        raise DataError("The table has several columns of text. Pass the one that holds the paths.")
    return others["path"] if "path" in others else others.iloc[:, 0]


def _picture(image: Any) -> Picture:
    if not (isinstance(image, str | os.PathLike | Image.Image) or hasattr(image, "read")):
        raise DataError(
            f"An input of the type {type(image).__name__} is no image. Give paths or PIL images, "
            "or features as one array or DataFrame."
        )
    return Picture(os.fspath(image) if isinstance(image, os.PathLike) else image)
