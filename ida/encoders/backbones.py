"""Backbones by name: what each is, where its weights lie, and how it wants its images."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from ida.encoders.downloads import hub_file, torch_file
from ida.encoders.names import Cut, backbone_parts
from ida.encoders.preprocessing import Preprocessing
from ida.encoders.processors import as_declared, as_observed
from ida.errors import ModelError, SettingsError
from ida.files import cached_digest, digest_of

CUTS: tuple[Cut, ...] = get_args(Cut)

_ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
_PINNED = {
    "siglip2": ("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"),
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "vit-base": ("google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"),
    "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet50": ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
}
"""Each name's repository and revision on the hub, so that a name always means the same weights."""

_SMALL_IMAGES = Preprocessing(canvas=16, size=16, mean=(0.5,) * 3, std=(0.5,) * 3, flip=False)
_SIGLIP_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
    "vision_use_head": True,
    "max_position_embeddings": 64,
}


class BackboneSpec(BaseModel):
    """All that rebuilds a backbone with no hub at hand, given its weights file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    family: Literal["alexnet", "timm", "transformers", "small-cnn"]
    architecture: dict[str, Any] = {}
    preprocessing: Preprocessing = Preprocessing()
    digest: str | None = None
    """SHA-256 of the weights file; None for a backbone that starts from scratch."""

    def tower(self, name: str = "vision") -> dict[str, Any]:
        """Its configuration, with the defaults that a published file leaves out."""
        return _SIGLIP_DEFAULTS | self.architecture.get(f"{name}_config", self.architecture)

    @property
    def is_siglip(self) -> bool:
        kind = self.architecture.get("model_type")
        return kind in ("siglip", "siglip_vision_model") and self.tower()["vision_use_head"]

    @property
    def has_blocks(self) -> bool:
        return self.is_siglip or self.architecture.get("model_type") in ("vit", "dinov2")


@dataclass(frozen=True)
class Backbone:
    spec: BackboneSpec
    weights: Path | None = None


def find_backbones(name: str, weights: str | None = None) -> tuple[Backbone, ...]:
    """The parts of `a+b`, downloaded where needed. `weights` names their files, joined alike."""
    parts = backbone_parts(name)
    files = weights.split("+") if weights and len(parts) > 1 else [weights] * len(parts)
    if len(files) != len(parts):
        raise SettingsError(
            f"'{name}' joins {len(parts)} backbones, but 'weights' names {len(files)}. "
            "Give a path for each, joined by '+', and leave one empty to download it."
        )
    return tuple(_find(part, _existing(file)) for part, file in zip(parts, files, strict=True))


def _existing(weights: str | None) -> Path | None:
    if not weights:
        return None
    path = Path(weights).expanduser()
    if path.is_dir():
        path /= "model.safetensors"
    if not path.is_file():
        raise ModelError(f"There is no weights file '{path}'. Correct 'weights', or leave it out.")
    return path.absolute()


def _find(name: str, weights: Path | None) -> Backbone:
    if name == "small-cnn":
        spec = BackboneSpec(name=name, family="small-cnn", preprocessing=_SMALL_IMAGES)
    elif name == "alexnet":
        spec = BackboneSpec(name=name, family="alexnet")
        weights = weights or torch_file(_ALEXNET_URL)
    elif name in ("resnet18", "resnet50"):
        spec = BackboneSpec(name=name, family="timm", architecture={"model_name": name})
        weights = weights or hub_file(*_PINNED[name], "model.safetensors")
    elif name.startswith("timm:"):
        spec, weights = _timm(name, weights)
    else:
        spec, weights = _transformers(name, weights)
    digest = weights and _weights_digest(weights)
    return Backbone(spec.model_copy(update={"digest": digest}), weights)


def _weights_digest(path: Path) -> str:
    # The hub's cache names a large file by its SHA-256, which spares reading gigabytes.
    blob = path.resolve()
    is_named = blob.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", blob.name)
    return blob.name if is_named else cached_digest(path)


def model_file(backbone: str, weights: Path | None, name: str) -> Path:
    """A file of a transformers model: beside its weights, or else from the hub."""
    if weights and weights.with_name(name).exists():
        return weights.with_name(name)
    return hub_file(*_PINNED.get(backbone, (backbone.removeprefix("hf:"), "main")), name)


def _timm(name: str, weights: Path | None) -> tuple[BackboneSpec, Path]:
    import timm

    model_name = name.removeprefix("timm:").removeprefix("timm/")
    try:
        known = timm.get_pretrained_cfg(model_name, allow_unregistered=False)
    except RuntimeError as error:
        raise ModelError(f"timm has no model '{model_name}'. See timm.list_models().") from error
    if not (weights or known.hf_hub_id):
        raise ModelError(f"timm publishes no weights for '{model_name}'. Set weights=FILE.")
    size = known.input_size[-1]
    preprocessing = Preprocessing(
        canvas=int(size / known.crop_pct),
        size=size,
        keep_aspect=known.crop_mode != "squash",
        interpolation=known.interpolation,
        mean=known.mean,
        std=known.std,
    )
    architecture = {"model_name": model_name}
    spec = BackboneSpec(
        name=name, family="timm", architecture=architecture, preprocessing=preprocessing
    )
    return spec, weights or hub_file(known.hf_hub_id, "main", "model.safetensors")


def _transformers(name: str, weights: Path | None) -> tuple[BackboneSpec, Path]:
    config = _json(model_file(name, weights, "config.json"))
    processor = model_file(name, weights, "preprocessor_config.json")
    declared = _json(processor)
    if name in _PINNED:
        preprocessing = as_declared(declared)
    else:
        preprocessing = as_observed(name, processor.parent, digest_of([config, declared]))
    architecture = {k: v for k, v in config.items() if k not in ("id2label", "label2id")}
    spec = BackboneSpec(
        name=name, family="transformers", architecture=architecture, preprocessing=preprocessing
    )
    if not weights and config.get("model_type") == "siglip":
        model_file(name, None, "tokenizer.json")  # now, so that no later run needs the network
    return spec, weights or model_file(name, None, "model.safetensors")


def _json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise ModelError(f"'{file}' is damaged. Download it again.") from error
