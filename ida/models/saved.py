"""The saved model: safetensors and JSON, complete enough to predict from image files."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ida.console import progress_bar
from ida.data.domain import Domain
from ida.data.images import ImageSource
from ida.errors import DataError, ModelError
from ida.files import atomic, write_json
from ida.models.backbones import Backbone, BackboneSpec
from ida.models.extractor import Extractor, Picture, join
from ida.models.inference import outputs
from ida.models.names import Cut
from ida.models.network import Bottleneck, Network
from ida.models.preprocessing import Preprocessing
from ida.models.stages import read_weights, split

MODEL_FORMAT = 1
_PREDICTION_BATCH = 64

Inputs = ImageSource | Sequence[ImageSource] | NDArray[Any] | Domain


class Decisions(NamedTuple):
    classes: NDArray[np.intp]
    """Positions in the model's classes."""
    labels: list[str]
    confidence: NDArray[np.float32]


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

    def decide(self, probabilities: NDArray[np.float32]) -> Decisions:
        """The one rule that turns probabilities into labels, for every caller."""
        best = probabilities.argmax(1)
        return Decisions(best, [self.classes[n] for n in best.tolist()], probabilities.max(1))


@dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier. `ida.load` gives one."""

    card: Card
    network: Network
    backbones: tuple[Backbone, ...]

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

    def predict(self, images: Inputs) -> list[str]:
        """The class name of each image: paths or PIL images, or rows of features."""
        return self.card.decide(self.predict_proba(images)).labels

    def predict_proba(self, images: Inputs) -> NDArray[np.float32]:
        """Calibrated probabilities: a row for each image, a column for each of `classes`."""
        vectors = images.vectors if isinstance(images, Domain) else images
        if isinstance(vectors, np.ndarray):
            return self.probabilities(self._checked(vectors))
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
        parts = [np.empty((0, len(self.classes)), np.float32)]
        with progress_bar("Predicting", len(pictures), "image") as bar:
            for start in range(0, len(pictures), _PREDICTION_BATCH):
                batch = pictures[start : start + _PREDICTION_BATCH]
                parts.append(self.probabilities(join([e(batch) for e in self.extractors])))
                bar.update(len(batch))
        return np.concatenate(parts)

    def probabilities(self, inputs: Tensor) -> NDArray[np.float32]:
        """The same, from the frozen prefix's output."""
        return self.card.probabilities(outputs(self.network, inputs, self.pixels).logits)

    def _checked(self, vectors: NDArray[Any]) -> Tensor:
        width = self.card.width
        if self.card.cut != "fc7" or vectors.shape[1:] != (width,) or not len(vectors):
            takes = "image files or PIL images" if self.backbones else f"rows of {width} values"
            raise DataError(f"This model takes {takes}, not an array of shape {vectors.shape}.")
        return torch.tensor(vectors, dtype=torch.float32)


def save_model(model: Model, folder: Path, backbone_store: Path) -> None:
    """Save the trained part. A frozen backbone goes to `backbone_store`, once for all runs."""
    for backbone, name in zip(model.backbones, model.card.frozen_files, strict=False):
        if backbone.weights and not (backbone_store / name).exists():
            with atomic(backbone_store / name) as draft:
                _save_tensors(read_weights(backbone.weights), draft)
    with atomic(folder) as draft:
        draft.mkdir()
        _save_tensors(model.network.state_dict(), draft / "network.safetensors")
        write_card(model.card, draft)


def _save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, path)
    path.chmod(0o644)  # safetensors writes for the owner alone, and models get shared


def write_card(card: Card, folder: Path) -> None:
    write_json(folder / "model.json", card.model_dump())


def read_card(folder: Path) -> Card:
    try:
        stored = json.loads((folder / "model.json").read_text(encoding="utf-8-sig"))
        if stored["format"] > MODEL_FORMAT:
            raise ModelError(
                f"'{folder}' is a model of format {stored['format']}, and this release reads "
                f"up to {MODEL_FORMAT}. Upgrade ida."
            )
        return Card.model_validate(stored)
    except (FileNotFoundError, NotADirectoryError):
        raise ModelError(
            f"'{folder}' holds no model.json. Name the folder 'model' that `ida adapt` wrote."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"'{folder}/model.json' is damaged. Copy the model again.") from error


def bundle_model(folder: Path, destination: Path, stores: Sequence[Path] = ()) -> None:
    """Copy a saved model with its frozen backbone, so that it needs nothing else."""
    with atomic(destination) as draft:
        shutil.copytree(folder, draft)
        for name in read_card(folder).frozen_files:
            shutil.copyfile(_frozen_file(folder, name, stores), draft / name)


def load_model(
    folder: Path, device: torch.device | str = "cpu", stores: Sequence[Path] = ()
) -> Model:
    """`stores` are the folders that may hold a frozen backbone which is not bundled."""
    card = read_card(folder)
    files = [_frozen_file(folder, name, stores) for name in card.frozen_files]
    backbones = tuple(starmap(Backbone, zip_longest(card.backbones, files)))
    with torch.random.fork_rng(devices=[]):
        suffix = trainable_suffix(backbones, card.cut)
        network = Network(suffix, card.width, len(card.classes), card.bottleneck)
    try:
        network.load_state_dict(load_file(folder / "network.safetensors"))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise ModelError(
            f"'{folder}/network.safetensors' is missing or damaged. Copy the model again."
        ) from error
    return Model(card, network.eval().to(device), backbones)


def trainable_suffix(backbones: Sequence[Backbone], cut: Cut) -> nn.Sequential:
    if not backbones or cut == "fc7":
        return nn.Sequential()
    return split(backbones[0], cut)[1]


def _frozen_file(folder: Path, name: str, stores: Sequence[Path]) -> Path:
    for place in (folder, *stores):
        if (place / name).is_file():
            return place / name
    raise ModelError(
        f"'{folder}' lacks its frozen backbone, {name}. Copy that file into the folder, "
        "from data/backbones of the project that trained the model."
    )
