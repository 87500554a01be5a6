"""The saved model: safetensors and JSON, complete enough to predict from image files."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap, zip_longest
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from ida.console import log
from ida.data.seen import Seen
from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.encoder import Encoder
from ida.encoders.frozen_files import is_intact, opens, require_intact, save_tensors, store_frozen
from ida.encoders.hugging_face import from_format_1, trained_weights
from ida.encoders.names import Cut
from ida.encoders.stages import split
from ida.encoders.weights import Weights, read_weights
from ida.errors import ModelError
from ida.files import atomic, write_json
from ida.models.card import MODEL_FORMAT, Card
from ida.models.model import Model
from ida.models.network import Network
from ida.models.summarising import summarise
from ida.models.summary import Summary

_NETWORK, _ENCODER, _ENCODER_START = "network.safetensors", "encoder.safetensors", "encoder."
_SUMMARY, _ADAPTER = "summary.safetensors", "adapter.safetensors"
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
        for name, backbone in dict(
            zip(model.card.frozen_files, model.backbones, strict=False)
        ).items():
            held = folder / name
            if not (held.exists() and (is_intact if verify else opens)(held)):
                if backbone.weights and backbone.weights.name == name:
                    require_intact(held := backbone.weights)
                else:
                    store_frozen(backbone, held := (store or draft) / name, verify=True)
            if held.parent != draft:
                try:
                    os.link(held, draft / name)
                except OSError:
                    shutil.copyfile(held, draft / name)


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


def store_backbones(
    backbones: Sequence[Backbone], card: Card, store: Path, verify: bool = False
) -> None:
    for backbone, name in zip(backbones, card.frozen_files, strict=False):
        store_frozen(backbone, store / name, verify)


def size_in_bytes(model: Model) -> int:
    """Of the tensors that a shipped copy holds."""
    frozen = model.backbones[: len(model.card.frozen_files)]
    parts = [read_weights(backbone.weights) for backbone in frozen if backbone.weights]
    parts += [model.network.state_dict(), model.summary.tensors() if model.summary else {}]
    parts += [model.encoder.adapter or {}]
    return sum(tensor.nbytes for part in parts for tensor in part.values())


def _trained_transformer(card: Card) -> BackboneSpec | None:
    trains = card.cut != "fc7" and card.backbones[0].family == "transformers"
    return card.backbones[0] if trains else None


def _has_summary(card: Card) -> bool:
    return card.policy.unknown_threshold is not None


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
    for name in card.frozen_files:
        _frozen_file(folder, name, ())
    own = [_NETWORK, *[_ADAPTER] * bool(card.encoder.adapter), *[_SUMMARY] * _has_summary(card)]
    for file in {*(folder / name for name in own), *folder.glob("*.safetensors")}:
        if not file.exists():
            raise _damaged(file)
        require_intact(file)


def load_model(
    folder: Path, device: torch.device | str = "cpu", stores: Sequence[Path] = ()
) -> Model:
    """`stores` are the folders that may hold a frozen backbone which is not bundled."""
    card = read_card(folder)
    if card.policy.certificate and "int8" in card.precisions and torch.device(device).type != "cpu":
        log.warning("This model runs on the CPU, as its error was proven on the CPU's int8 engine.")
        device = "cpu"
    files = [_frozen_file(folder, name, stores) for name in card.frozen_files]
    backbones = tuple(starmap(Backbone, zip_longest(card.backbones, files)))
    adapter = folder / _ADAPTER if card.encoder.adapter else None
    if adapter and not opens(adapter):
        raise _damaged(adapter)
    encoder = Encoder.of(backbones, card.cut, card.precisions, card.encoder, device, adapter)
    model = Model(card, _read_network(folder, card, backbones).to(device), encoder)
    if card.format < 3:
        return _from_format_2(model, folder)
    if (folder / _SUMMARY).exists() or _has_summary(card):
        try:
            model = replace(model, summary=Summary(**_read_tensors(folder / _SUMMARY)))
        except TypeError as error:
            raise _damaged(folder / _SUMMARY) from error
    return _as_certified(model)


def _read_network(folder: Path, card: Card, backbones: Sequence[Backbone]) -> Network:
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
    return network.eval()


def _as_certified(model: Model) -> Model:
    """A certificate holds for one digest and one threshold. Without it, the model still defers."""
    proof = model.policy.certificate
    if not proof or (proof.get("model"), proof.get("threshold")) == (
        model.digest,
        model.policy.defer_below,
    ):
        return model
    own, here = (
        "+".join(engines) for engines in (model.encoder.trained_in, model.encoder.precisions)
    )
    cause = (
        f"it was proven in {own}, and runs in {here} here"
        if own != here
        else "it has changed since"
    )
    log.warning(
        "This model still defers where it is unsure, but its proven error does not hold: %s. "
        "Run `ida certify` again where it is to run.",
        cause,
    )
    return model.with_policy(certificate=None)


def _from_format_2(model: Model, folder: Path) -> Model:
    """Its digests stay in memory, and its sample of vectors becomes a summary."""
    if (file := folder / _TRAINED_ON).exists():
        try:
            model = replace(model, seen=Seen.of_digests(json.loads(file.read_bytes())["digests"]))
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(file) from error
    if not (folder / _REFERENCE).exists():
        return model
    old = _read_tensors(folder / _REFERENCE)
    try:
        source, target = (
            old[side].float() * old["unit"] + old["origin"] for side in ("source", "target")
        )
        labels, p = old["source_labels"], torch.from_numpy(model.scores(target).probabilities)
        names = old["names"] if old["names"].any() and len(old["names"]) == p.shape[1] else None
    except KeyError as error:
        raise _damaged(folder / _REFERENCE) from error
    summary, threshold = summarise(source, labels, target, p, names=names)
    return replace(model, summary=summary).with_policy(unknown_threshold=threshold)


def _read_tensors(file: Path) -> Weights:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise _damaged(file) from error


def _damaged(file: Path) -> ModelError:
    return ModelError(f"'{file}' is missing or damaged. Copy the model again.")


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
