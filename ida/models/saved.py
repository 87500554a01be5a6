"""The saved model: safetensors and JSON, complete enough to predict from image files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import starmap, zip_longest
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from ida.console import log
from ida.data.training_index import TrainingIndex
from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.encoder import Encoder
from ida.encoders.hugging_face import from_format_1, trained_weights
from ida.encoders.names import FROZEN, Cut
from ida.encoders.stages import split
from ida.encoders.weights import (
    Weights,
    is_intact,
    opens,
    read_weights,
    require_intact,
    save_tensors,
    store_frozen,
)
from ida.errors import ModelError
from ida.files import atomic, link_file, write_json
from ida.models.card import MODEL_FORMAT, Card
from ida.models.model import Model
from ida.models.network import Network
from ida.models.pair import Pair
from ida.models.summarising import summarise
from ida.models.summary import Summary

TEACHER = "teacher"
_NETWORK = "network.safetensors"
_ENCODER = "encoder.safetensors"
_ENCODER_START = "encoder."
_SUMMARY = "summary.safetensors"
_ADAPTER = "adapter.safetensors"
_REFERENCE, _TRAINED_ON = "reference.safetensors", "trained-on.json"
"""Of format 2."""


def save_model(model: Model, folder: Path, backbone_store: Path) -> None:
    """Save the trained part. A frozen backbone goes to `backbone_store`, once for all runs."""
    store_backbones(model.backbones, model.card, backbone_store)
    with atomic(folder) as draft:
        _write_own(model, draft)


def write_model(
    model: Model, folder: Path, store: Path | None = None, verify: bool = False
) -> None:
    """Save it with its frozen backbone, so that it needs nothing else.

    The backbone is a hard link to the one that `folder` or `store` holds, where the disk allows.
    Only with `verify` is the folder's own read through.
    """
    with atomic(folder) as draft:
        _write_own(model, draft)
        frozen = dict(zip(model.card.frozen_files, model.backbones, strict=False))
        is_whole = is_intact if verify else opens
        for name, backbone in frozen.items():
            if (folder / name).exists() and is_whole(folder / name):
                link_file(folder / name, draft / name)
            elif backbone.weights and backbone.weights.name == name:
                require_intact(backbone.weights)
                link_file(backbone.weights, draft / name)
            elif store:
                store_frozen(backbone, store / name, verify=True)
                link_file(store / name, draft / name)
            else:
                store_frozen(backbone, draft / name)
        if isinstance(model, Pair):
            write_model(model.teacher, draft / TEACHER, store)


def _write_own(model: Model, folder: Path) -> None:
    folder.mkdir()
    network = model.network.state_dict()
    if spec := _trained_transformer(model.card):
        save_tensors(trained_weights(spec, model.network.encoder), folder / _ENCODER)
        network = {k: v for k, v in network.items() if not k.startswith(_ENCODER_START)}
    save_tensors(network, folder / _NETWORK)
    if model.summary:
        save_tensors(model.summary.tensors(), folder / _SUMMARY)
    if adapter := model.encoder.adapter:
        save_tensors(adapter, folder / _ADAPTER)
    write_card(model.card.model_copy(update={"format": MODEL_FORMAT}), folder)


def store_backbones(backbones: Sequence[Backbone], card: Card, store: Path) -> None:
    for backbone, name in zip(backbones, card.frozen_files, strict=False):
        store_frozen(backbone, store / name)


def size_in_bytes(model: Model) -> int:
    """Of the tensors that a shipped copy holds."""
    frozen = model.backbones[: len(model.card.frozen_files)]
    parts = [read_weights(backbone.weights) for backbone in frozen if backbone.weights]
    parts += [model.network.state_dict(), model.summary.tensors() if model.summary else {}]
    parts += [model.encoder.adapter or {}]
    size = sum(tensor.nbytes for part in parts for tensor in part.values())
    return size + (size_in_bytes(model.teacher) if isinstance(model, Pair) else 0)


def _trained_transformer(card: Card) -> BackboneSpec | None:
    trains = card.cut != FROZEN and card.backbones[0].family == "transformers"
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


def verify_bundle(folder: Path) -> None:
    card = read_card(folder)
    files = {folder / _NETWORK, *folder.glob("*.safetensors")}
    files.update(_frozen_file(folder, name, ()) for name in card.frozen_files)
    if card.encoder.adapter:
        files.add(folder / _ADAPTER)
    if card.policy.unknown_threshold is not None:
        files.add(folder / _SUMMARY)
    for file in files:
        with _reading(file):
            require_intact(file)
    if card.handover:
        verify_bundle(folder / TEACHER)


def load_model(
    folder: Path, device: torch.device | str = "cpu", stores: Sequence[Path] = ()
) -> Model:
    """`stores` are the folders that may hold a frozen backbone which is not bundled."""
    card = read_card(folder)
    engines = card.precisions + (read_card(folder / TEACHER).precisions if card.handover else ())
    if card.policy.certificate and "int8" in engines and torch.device(device).type != "cpu":
        log.warning("This model runs on the CPU, as its error was proven on the CPU's int8 engine.")
        device = "cpu"
    files = [_frozen_file(folder, name, stores) for name in card.frozen_files]
    backbones = tuple(starmap(Backbone, zip_longest(card.backbones, files)))
    adapter = folder / _ADAPTER if card.encoder.adapter else None
    if adapter:
        with _reading(adapter):
            require_intact(adapter)
    encoder = Encoder.of(backbones, card.cut, card.precisions, card.encoder, device, adapter)
    model = Model(card, _read_network(folder, card, backbones).to(device), encoder)
    if card.format < 3:
        return _from_format_2(model, folder)
    if (folder / _SUMMARY).exists() or card.policy.unknown_threshold is not None:
        with _reading(folder / _SUMMARY) as file:
            model = replace(model, summary=Summary(**load_file(file)))
    if card.handover:
        model = Pair.of(model, load_model(folder / TEACHER, device, stores), card.handover)
    return _as_certified(model)


def _read_network(folder: Path, card: Card, backbones: Sequence[Backbone]) -> Network:
    with _reading(folder / _NETWORK) as file:
        stored = load_file(file)
        trained = None
    if spec := _trained_transformer(card):
        names = [name for name in stored if name.startswith(_ENCODER_START)]
        old = {name.removeprefix(_ENCODER_START): stored.pop(name) for name in names}
        with _reading(folder / _ENCODER) as file:
            trained = from_format_1(spec, old) if old else load_file(file)
    with torch.random.fork_rng(devices=[]):
        suffix = trainable_suffix(backbones, card.cut, trained)
        network = Network(suffix, card.width, len(card.classes), card.bottleneck)
    with _reading(folder / _NETWORK):
        network.load_state_dict(stored | (suffix.state_dict(prefix=_ENCODER_START) if spec else {}))
    return network.eval()


def _as_certified(model: Model) -> Model:
    """A certificate holds for one digest and one threshold. Without it, the model still defers."""
    proof = model.policy.certificate
    if not proof:
        return model
    if proof.get("model") == model.digest and proof.get("threshold") == model.policy.defer_below:
        return model
    proven_in = "+".join(engine for part in model.parts for engine in part.encoder.trained_in)
    here = "+".join(engine for part in model.parts for engine in part.encoder.precisions)
    cause = "it has changed since"
    if proven_in != here:
        cause = f"it was proven in {proven_in}, and runs in {here} here"
    log.warning(
        "This model still defers where it is unsure, but its proven error does not hold: %s. "
        "Run `ida certify` again where it is to run.",
        cause,
    )
    return model.with_policy(certificate=None)


def _from_format_2(model: Model, folder: Path) -> Model:
    """Its digests stay in memory, and its sample of vectors becomes a summary."""
    if (folder / _TRAINED_ON).exists():
        with _reading(folder / _TRAINED_ON) as file:
            model = replace(
                model,
                training_index=TrainingIndex.of_digests(json.loads(file.read_bytes())["digests"]),
            )
    if not (folder / _REFERENCE).exists():
        return model
    with _reading(folder / _REFERENCE) as file:
        old = load_file(file)
        source = old["source"].float() * old["unit"] + old["origin"]
        target = old["target"].float() * old["unit"] + old["origin"]
        labels = old["source_labels"]
        names = old["names"]
    p = torch.from_numpy(model.scores(target).probabilities)
    has_names = names.any() and len(names) == len(model.classes)
    summary, threshold = summarise(source, labels, target, p, names=names if has_names else None)
    return replace(model, summary=summary).with_policy(unknown_threshold=threshold)


@contextmanager
def _reading(file: Path) -> Iterator[Path]:
    try:
        yield file
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise ModelError(f"'{file}' is missing or damaged. Copy the model again.") from error


def trainable_suffix(
    backbones: Sequence[Backbone], cut: Cut, trained: Weights | None = None
) -> nn.Sequential:
    if not backbones or cut == FROZEN:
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
