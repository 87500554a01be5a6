"""The saved model: safetensors and JSON, complete enough to predict from image files."""

import json
import shutil
from collections.abc import Iterable, Sequence
from itertools import starmap, zip_longest
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.frozen_files import require_intact, save_tensors, store_frozen
from ida.encoders.hugging_face import from_format_1, trained_weights
from ida.encoders.names import Cut
from ida.encoders.stages import split
from ida.encoders.weights import Weights, read_weights
from ida.errors import ModelError
from ida.files import atomic, write_json
from ida.models.model import MODEL_FORMAT, Card, Model
from ida.models.network import Network
from ida.models.reference import REFERENCE_FORMAT, Reference

_REFERENCE, _TRAINED_ON = "reference.safetensors", "trained-on.json"
_NETWORK, _ENCODER, _ENCODER_START = "network.safetensors", "encoder.safetensors", "encoder."
_DIGITS_KEPT = 16


def save_model(model: Model, folder: Path, backbone_store: Path) -> None:
    """Save the trained part. A frozen backbone goes to `backbone_store`, once for all runs."""
    store_backbones(model.backbones, model.card, backbone_store)
    with atomic(folder) as draft:
        draft.mkdir()
        network = model.network.state_dict()
        if spec := _trained_transformer(model.card):
            save_tensors(trained_weights(spec, model.network.encoder), draft / _ENCODER)
            network = {k: v for k, v in network.items() if not k.startswith(_ENCODER_START)}
        save_tensors(network, draft / _NETWORK)
        if model.reference:
            save_tensors(model.reference.tensors(), draft / _REFERENCE)
        if model.trained_on is not None:
            write_json(draft / _TRAINED_ON, {"format": 1, "digests": sorted(model.trained_on)})
        write_card(model.card.model_copy(update={"format": MODEL_FORMAT}), draft)


def store_backbones(
    backbones: Sequence[Backbone], card: Card, store: Path, verify: bool = False
) -> None:
    for backbone, name in zip(backbones, card.frozen_files, strict=False):
        store_frozen(backbone, store / name, verify)


def size_in_bytes(model: Model) -> int:
    """Of the tensors that a shipped copy holds."""
    frozen = model.backbones[: len(model.card.frozen_files)]
    parts = [read_weights(backbone.weights) for backbone in frozen if backbone.weights]
    parts += [model.network.state_dict(), model.reference.tensors() if model.reference else {}]
    return sum(tensor.nbytes for part in parts for tensor in part.values())


def _trained_transformer(card: Card) -> BackboneSpec | None:
    trains = card.cut != "fc7" and card.backbones[0].family == "transformers"
    return card.backbones[0] if trains else None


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
            require_intact(file := _frozen_file(folder, name, stores))
            shutil.copyfile(file, draft / name)


def verify_bundle(folder: Path) -> None:
    for name in read_card(folder).frozen_files:
        _frozen_file(folder, name, ())
    for file in {folder / _NETWORK, *folder.glob("*.safetensors")}:
        if not file.exists():
            raise _damaged(file)
        require_intact(file)


def load_model(
    folder: Path, device: torch.device | str = "cpu", stores: Sequence[Path] = ()
) -> Model:
    """`stores` are the folders that may hold a frozen backbone which is not bundled."""
    card = read_card(folder)
    files = [_frozen_file(folder, name, stores) for name in card.frozen_files]
    backbones = tuple(starmap(Backbone, zip_longest(card.backbones, files)))
    stored, trained = _read_tensors(folder / _NETWORK), None
    if spec := _trained_transformer(card):
        names = [name for name in stored if name.startswith(_ENCODER_START)]
        old = {name.removeprefix(_ENCODER_START): stored.pop(name) for name in names}
        trained = from_format_1(spec, old) if old else _read_tensors(folder / _ENCODER)
    with torch.random.fork_rng(devices=[]):
        suffix = trainable_suffix(backbones, card.cut, trained)
        network = Network(suffix, card.width, len(card.classes), card.bottleneck)
    try:
        network.load_state_dict(stored | (suffix.state_dict(prefix=_ENCODER_START) if spec else {}))
    except RuntimeError as error:
        raise _damaged(folder / _NETWORK) from error
    network = network.eval().to(device)
    return Model(card, network, backbones, _read_reference(folder), read_trained_on(folder))


def _read_tensors(file: Path) -> Weights:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise _damaged(file) from error


def _damaged(file: Path) -> ModelError:
    return ModelError(f"'{file}' is missing or damaged. Copy the model again.")


def _read_reference(folder: Path) -> Reference | None:
    if not (folder / _REFERENCE).exists():
        return None
    try:
        tensors = load_file(folder / _REFERENCE)
        if tensors["format"] > REFERENCE_FORMAT:
            raise ModelError(f"A newer release wrote '{folder / _REFERENCE}'. Upgrade ida.")
        return Reference.from_tensors(tensors)
    except (KeyError, SafetensorError) as error:
        raise ModelError(f"'{folder / _REFERENCE}' is damaged. Copy the model again.") from error


def read_trained_on(folder: Path) -> frozenset[str] | None:
    try:
        return frozenset(json.loads((folder / _TRAINED_ON).read_bytes())["digests"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"'{folder / _TRAINED_ON}' is damaged. Copy the model again.") from error


def short_digests(digests: Iterable[str]) -> list[str]:
    return [digest[:_DIGITS_KEPT] for digest in digests]


def trainable_suffix(
    backbones: Sequence[Backbone], cut: Cut, trained: Weights | None = None
) -> nn.Sequential:
    if not backbones or cut == "fc7":
        return nn.Sequential()
    return split(backbones[0], cut, trained)[1]


def _frozen_file(folder: Path, name: str, stores: Sequence[Path]) -> Path:
    for place in (folder, *stores):
        if (place / name).is_file():
            return place / name
    raise ModelError(
        f"'{folder}' lacks its frozen backbone, {name}. Copy that file into the folder, "
        "from data/backbones of the project that trained the model."
    )
