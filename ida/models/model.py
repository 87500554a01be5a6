"""A trained classifier, and the one rule that turns its scores into labels."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import save
from torch import Tensor

from ida.console import log, progress_bar
from ida.data.decoding import decode
from ida.data.domain import Domain
from ida.data.images import ImageFacts, ImageSource, Picture, UnreadableImage, image_facts
from ida.data.rows import LazyRows, Rows, as_rows, mapped_columns, transformed, whole
from ida.data.target_labels import UNKNOWN, refuse_class_named_unknown
from ida.data.training_index import TrainingIndex
from ida.data.wording import counted
from ida.data.workers import chunks
from ida.encoders.backbones import Backbone
from ida.encoders.encoder import Encoder
from ida.encoders.framing import framing_warnings
from ida.encoders.names import FROZEN
from ida.encoders.preprocessing import Preprocessing
from ida.errors import DataError, ModelError, SettingsError
from ida.files import digest_of
from ida.models.card import Card, Policy
from ida.models.inference import encodings, outputs_from_encodings
from ida.models.network import Network
from ida.models.summary import BATCH, Summary
from ida.workspace import Workspace

PREDICTION_BATCH = 128
GUESSES = 3
DEFERRED = -1
_LOOKED_AT = 8

Inputs = ImageSource | Iterable[ImageSource] | NDArray[Any] | Domain
"""Also a pandas Series of paths, and a DataFrame of numbers or with a column of paths."""


class Scores(NamedTuple):
    probabilities: NDArray[np.float32]
    unfamiliarity: NDArray[np.float32]
    margin: NDArray[np.float32]
    """What a certified model defers by."""

    @classmethod
    def joined(cls, parts: Iterable[Iterable[Any]]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Decisions(NamedTuple):
    classes: NDArray[np.intp]
    """Positions in the model's classes; one past the last for `unknown`, and -1 where it defers."""
    labels: list[str | None]
    confidence: NDArray[np.float32]
    guesses: list[tuple[str, ...]]
    """The likeliest classes, the best first."""


def decided(
    best: Tensor, unfamiliarity: Tensor, margin: Tensor, policy: Policy, count: int
) -> Tensor:
    """The one rule, from each image's likeliest of `count` classes. ONNX files hold it too."""
    if policy.unknown and policy.unknown_threshold is not None:
        best = torch.where(unfamiliarity > policy.unknown_threshold, count, best)
    if policy.defer_below is not None:
        best = torch.where(margin < policy.defer_below, DEFERRED, best)
    return best


@dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier. `ida.load` gives one."""

    card: Card
    network: Network
    encoder: Encoder
    summary: Summary | None = None
    training_index: TrainingIndex | None = None
    """What its fit has seen, if that is known. It is never saved in the model's folder."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def policy(self) -> Policy:
        return self.card.policy

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        return self.encoder.backbones

    @property
    def parts(self) -> tuple["Model", ...]:
        """The networks that may read an image, each as a model. The most accurate is the last."""
        return (self,)

    @property
    def vector_width(self) -> int:
        """Of what `encode` gives."""
        return self.card.width

    @property
    def pixels(self) -> Preprocessing | None:
        """The preprocessing, where the network itself reads pixels."""
        return self.card.backbones[0].preprocessing if self.card.cut == "pixels" else None

    @cached_property
    def digest(self) -> str:
        """Of all that scores an image and names its class, the engine included. Certifying, which
        only adds a deferral, leaves it as it is."""
        parts = {"classes", "cut", "temperature", "pixel_scale"}
        rule = self.policy.unknown and self.policy.unknown_threshold
        tensors = self.network.state_dict() | (self.summary.tensors() if self.summary else {})
        content = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
        weights = hashlib.sha256(content).hexdigest()
        return digest_of([self.card.model_dump(include=parts), rule, self.encoder.key, weights])

    def with_policy(self, **changes: Any) -> Self:
        policy = Policy(**self.policy.model_dump() | changes)
        return replace(self, card=self.card.model_copy(update={"policy": policy}))

    def to_learn_from(self) -> "Model":
        """The model that a student, or a fit to a new target, starts from."""
        return self

    def with_encoders_of(self, other: "Model") -> Self:
        """With the engines that the other has built already, where they are the same."""
        is_same = other.encoder.key == self.encoder.key
        return replace(self, encoder=other.encoder) if is_same else self

    def with_classes(self, names: Iterable[str]) -> Self:
        """The model with its classes under other names. Classes that were merged share one."""
        return replace(self, card=self.card.model_copy(update={"classes": tuple(names)}))

    def with_rule(
        self,
        unknown: bool | None = None,
        threshold: float | None = None,
        defer: bool = True,
        warn: bool = False,
    ) -> Self:
        """The model under a caller's options. What they change is no longer certified."""
        if threshold is not None and not math.isfinite(threshold):
            raise SettingsError(f"The threshold cannot be {threshold}. Give a number, such as 0.4.")
        if unknown is None:
            unknown = self.policy.unknown or threshold is not None
        if unknown:
            refuse_class_named_unknown(self.classes)
            self.require_summary("tell unknown images")
        changed = self.with_policy(unknown=unknown)
        if unknown and threshold is not None:
            changed = changed.with_policy(unknown_threshold=threshold)
        if not defer:
            changed = changed.with_policy(defer_below=None)
        if changed.policy == self.policy:
            return self
        if warn and defer and self.policy.certificate:
            log.warning("With another rule for `unknown`, the model's proven error does not hold.")
        return changed.with_policy(certificate=None)

    def predict(
        self, images: Inputs, unknown: bool | None = None, threshold: float | None = None
    ) -> list[str | None]:
        """The class name of each image: paths or PIL images, or rows of features.

        By the model's policy, an unfamiliar image is `unknown`, and a certified model gives None
        where it defers. `unknown` turns the first on or off, and `threshold` moves its line.
        """
        return self.classify(images, unknown, threshold)[0].labels

    def predict_proba(self, images: Inputs) -> NDArray[np.float32]:
        """Calibrated probabilities: a row for each image, a column for each of `classes`."""
        return self._scores_of(images).probabilities

    def embed(self, images: Inputs) -> NDArray[np.float32]:
        """The backbone's vector for each image."""
        width = (*self.encoder.groups, self.card.width)[0]
        return torch.cat([x[:, :width] for x in self._vectors(images)]).numpy()

    def unfamiliarity(self, images: Inputs) -> NDArray[np.float32]:
        """For each image on its own: the higher, the less it is like any known class."""
        return self._scores_of(images).unfamiliarity

    def classify(
        self, images: Inputs, unknown: bool | None = None, threshold: float | None = None
    ) -> tuple[Decisions, Scores]:
        """As `predict`, with each image's confidence and best guesses, and its scores."""
        ruled = self.with_rule(unknown, threshold, warn=True)
        scores = self._scores_of(images)
        return ruled.decide(scores), scores

    def decide(self, scores: Scores) -> Decisions:
        p = scores.probabilities
        names = (*self.classes, UNKNOWN, None)
        parts = np.array_split(p, 1 + len(p) // BATCH)
        order = np.concatenate(
            [np.argsort(-part, kind="stable")[:, :GUESSES].copy() for part in parts]
        )
        best, unfamiliarity, margin = map(torch.tensor, (order[:, 0], *scores[1:]))
        classes = decided(best, unfamiliarity, margin, self.policy, len(self.classes)).numpy()
        # Rows with the same guesses share one tuple.
        codes = order @ len(names) ** np.arange(order.shape[1])
        _, firsts, kinds = np.unique(codes, return_index=True, return_inverse=True)
        distinct = [tuple(self.classes[number] for number in order[row]) for row in firsts]
        guesses = [distinct[kind] for kind in kinds]
        return Decisions(classes, [names[n] for n in classes.tolist()], p.max(1), guesses)

    def encode(self, domain: Domain, workspace: Workspace | None = None) -> Tensor:
        """The vectors that `scores` reads, cached in the workspace if there is one."""
        return whole(self.encoded(domain, workspace))

    def encoded(self, domain: Domain, workspace: Workspace | None) -> Rows:
        """As `encode`, but many vectors stay on the disk."""
        if isinstance(domain.vectors, LazyRows):
            return transformed([domain.vectors], lambda rows: self._checked(rows.numpy()))
        if workspace is None or domain.vectors is not None or not self.backbones or not domain:
            return torch.cat(list(self._vectors(domain)))
        # Only a deep image has a scale, and it is read by the model's.
        scaled = (s._replace(scale=self.card.pixel_scale) if s.scale else s for s in domain.samples)
        inputs = self.encoder.embed(replace(domain, samples=tuple(scaled)), workspace)
        return transformed([inputs], lambda rows: encodings(self.network, rows, self.pixels).cpu())

    def own_columns(self, x: Rows) -> Rows:
        """The network's own embeddings, of what `encoded` gives."""
        if self.vector_width == self.card.width:
            return x
        return transformed([x], lambda rows: rows[:, : self.card.width])

    def scores(self, x: Rows) -> Scores:
        return Scores(*(column.numpy() for column in mapped_columns(x, self._scores)))

    def _scores(self, x: Tensor) -> Scores:
        batches = x.split(BATCH)
        logits = (outputs_from_encodings(self.network, batch).logits for batch in batches)
        return Scores.joined(map(self.scored, batches, logits))

    def scored(self, x: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fields of `Scores`, in operations that ONNX can hold."""
        p = (logits / self.card.temperature).softmax(1)
        best = p.topk(min(2, len(self.classes))).values
        # With no summary, only the confidence can tell.
        unfamiliarity = self.summary.batch_unfamiliarity(x) if self.summary else 1 - best[:, 0]
        return p, unfamiliarity, best[:, 0] - best[:, -1]

    def scores_of_domain(self, domain: Domain, workspace: Workspace | None) -> Scores:
        return self.scores(self.encoded(domain, workspace))

    def require_backbone(self) -> None:
        if not self.backbones:
            raise DataError(
                "This model was trained on feature files and has no backbone to read images. "
                f"Give it vectors of {self.card.width} values."
            )

    def require_summary(self, purpose: str) -> Summary:
        if self.summary is None:
            raise ModelError(
                f"This model holds no summary of its images, which it needs to {purpose}. It gains "
                "one when you run its `ida adapt` again, from the source's images."
            )
        return self.summary

    def scores_of_images(self, images: Sequence[ImageSource]) -> Scores:
        """Of one batch, with no progress bar and no warning."""
        return self.scores(self._run([Picture(image) for image in images]))

    def warnings_about(self, domain: Domain, workspace: Workspace | None) -> Iterator[str]:
        facts = Counter(decode(domain, workspace).facts())
        these = counted(len(domain), "image")
        return framing_warnings(f"the {these}", facts, self.card.backbones, self.card.pixel_scale)

    def warn_about(self, images: Sequence[ImageSource]) -> None:
        """Judged by the first few."""
        facts = Counter[ImageFacts]()
        for image in images[:_LOOKED_AT]:
            with suppress(UnreadableImage):
                facts[image_facts(image, whole=False)] += 1
        these = f"the first {counted(facts.total(), 'image')}"
        for warning in framing_warnings(these, facts, self.card.backbones, self.card.pixel_scale):
            log.warning(warning)

    def _scores_of(self, images: Inputs) -> Scores:
        return Scores.joined(map(self.scores, self._vectors(images)))

    def _vectors(self, images: Inputs) -> Iterator[Tensor]:
        """A batch at a time, on the CPU. The first is empty, so that no images give no rows."""
        yield torch.empty(0, self.vector_width)
        inputs = _vectors_or_pictures(images)
        if isinstance(inputs, np.ndarray):
            yield self._checked(inputs)
            return
        self.require_backbone()
        total = len(images) if isinstance(images, Sized) and not isinstance(images, str) else None
        with progress_bar("Predicting", total, "image") as bar:
            for number, batch in enumerate(chunks(inputs, PREDICTION_BATCH)):
                if not number:
                    self.warn_about([picture.source for picture in batch])
                yield self._run(batch)
                bar.update(len(batch))

    def _run(self, pictures: Sequence[Picture]) -> Tensor:
        scaled = [picture._replace(scale=self.card.pixel_scale) for picture in pictures]
        return encodings(self.network, self.encoder.run(scaled), self.pixels).cpu()

    def _checked(self, vectors: NDArray[Any]) -> Tensor:
        width = self.card.width
        if self.card.cut != FROZEN or vectors.shape[1:] != (width,) or not len(vectors):
            takes = "image files or PIL images" if self.backbones else f"rows of {width} values"
            raise DataError(f"This model takes {takes}, not an array of shape {vectors.shape}.")
        if not np.isfinite(vectors).all():
            raise DataError("The features hold NaN or infinity. Give finite numbers.")
        return torch.from_numpy(np.array(vectors, np.float32, order="C"))


def _vectors_or_pictures(images: Any) -> NDArray[Any] | Iterator[Picture]:
    if isinstance(images, Domain):
        pictures = (Picture(sample.path, sample.tint) for sample in images.samples)
        return pictures if images.vectors is None else whole(as_rows(images.vectors)).numpy()
    if _is_image(images):
        images = [images]
    elif hasattr(images, "columns"):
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


def _is_image(image: Any) -> bool:
    return isinstance(image, str | os.PathLike | Image.Image) or hasattr(image, "read")


def _picture(image: Any) -> Picture:
    if not _is_image(image):
        raise DataError(
            f"An input of the type {type(image).__name__} is no image. Give paths or PIL images, "
            "or features as one array or DataFrame."
        )
    return Picture(os.fspath(image) if isinstance(image, os.PathLike) else image)
