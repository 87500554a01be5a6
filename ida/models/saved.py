"""The saved model: safetensors and JSON, complete enough to predict from image files."""

import json
import shutil
from collections.abc import Iterable, Sequence
from itertools import starmap, zip_longest
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ida.errors import ModelError
from ida.files import atomic, write_json
from ida.models.backbones import Backbone
from ida.models.model import MODEL_FORMAT, Card, Model
from ida.models.names import Cut
from ida.models.network import Network
from ida.models.reference import REFERENCE_FORMAT, Reference
from ida.models.stages import read_weights, split

_REFERENCE, _TRAINED_ON = "reference.safetensors", "trained-on.json"
_DIGITS_KEPT = 16


def save_model(model: Model, folder: Path, backbone_store: Path) -> None:
    """Save the trained part. A frozen backbone goes to `backbone_store`, once for all runs."""
    for backbone, name in zip(model.backbones, model.card.frozen_files, strict=False):
        if backbone.weights and not (backbone_store / name).exists():
            with atomic(backbone_store / name) as draft:
                _save_tensors(read_weights(backbone.weights), draft)
    with atomic(folder) as draft:
        draft.mkdir()
        _save_tensors(model.network.state_dict(), draft / "network.safetensors")
        if model.reference:
            _save_tensors(model.reference.tensors(), draft / _REFERENCE)
        if model.trained_on is not None:
            write_json(draft / _TRAINED_ON, {"format": 1, "digests": sorted(model.trained_on)})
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
    network = network.eval().to(device)
    return Model(card, network, backbones, _read_reference(folder), read_trained_on(folder))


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
