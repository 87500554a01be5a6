"""Every backbone as three stages, which end at conv5, fc6 and fc7."""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ida.errors import ModelError, SettingsError
from ida.models.backbones import CUTS, Backbone, BackboneSpec
from ida.models.batch_norm import shorten_filters
from ida.models.names import Cut
from ida.models.preprocessing import Normalise

TEXT_TOWER = "text_model."
"""How the names of a text tower's tensors start."""

Weights = dict[str, Tensor]
Layers = tuple[Sequence[nn.Module], Sequence[nn.Module], Sequence[nn.Module]]


def split(backbone: Backbone, cut: Cut) -> tuple[nn.Sequential, nn.Sequential]:
    """The frozen prefix up to `cut` and the trainable suffix after it, as named stages."""
    spec = backbone.spec
    try:
        weights = read_weights(backbone.weights) if backbone.weights else None
        first, second, third = _FAMILIES[spec.family](spec, weights)
    except (RuntimeError, SafetensorError, pickle.UnpicklingError, EOFError) as error:
        reason = " ".join(str(error).split())[:200]
        raise ModelError(
            f"'{backbone.weights}' does not hold the weights of {spec.name} ({reason}). "
            "Give that model's state dict, as .safetensors or .pth."
        ) from error
    if not second and cut in ("conv5", "fc6"):
        raise SettingsError(f"{spec.name} has no known blocks to cut at {cut}. Use fc7 or pixels.")
    layers = [[Normalise(spec.preprocessing), *first], second, third]
    stages = [(name, nn.Sequential(*stage)) for name, stage in zip(CUTS[1:], layers, strict=True)]
    at = CUTS.index(cut)
    prefix, suffix = (nn.Sequential(OrderedDict(part)) for part in (stages[:at], stages[at:]))
    # Only the last two blocks: a short run spoils the earlier ones if they move as freely.
    shorten_filters(suffix[-2:])
    return prefix.eval().requires_grad_(False), suffix.train()


def read_weights(path: Path) -> Weights:
    """All that reads images. A text tower would only make saved models four times as large."""
    if path.suffix == ".safetensors":
        weights = load_file(path)
    else:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    return {name: value for name, value in weights.items() if not name.startswith(TEXT_TOWER)}


def _load(model: nn.Module, weights: Weights | None) -> None:
    # Extra keys are the publisher's classifier; a missing one would stay random unnoticed.
    if weights is not None and (missing := model.load_state_dict(weights, strict=False)[0]):
        raise RuntimeError(f"it lacks {len(missing)} tensors, such as {missing[0]}")


def _alexnet(_spec: BackboneSpec, weights: Weights | None) -> Layers:
    from torchvision.models import AlexNet

    model = AlexNet()
    del model.classifier[6]
    _load(model, weights)
    conv5 = [*model.features, nn.Flatten()]
    return conv5, list(model.classifier[:3]), list(model.classifier[3:])


def _small_cnn(_spec: BackboneSpec, weights: Weights | None) -> Layers:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]

    layers = block(3, 16), block(16, 32), [nn.Flatten(), nn.Linear(512, 128), nn.ReLU()]
    _load(nn.Sequential(*(nn.Sequential(*stage) for stage in layers)), weights)
    return layers


def _timm(spec: BackboneSpec, weights: Weights | None) -> Layers:
    import timm

    model: Any = timm.create_model(spec.architecture["model_name"], num_classes=0)
    _load(model, weights)
    if not isinstance(model, timm.models.ResNet):
        return [model], [], []
    stem = [model.conv1, model.bn1, model.act1, model.maxpool]
    blocks = [*model.layer1, *model.layer2, *model.layer3, *model.layer4]
    return [*stem, *blocks[:-2]], [blocks[-2]], [blocks[-1], model.global_pool]


class ClassToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


class Pooled(nn.Module):
    """A transformers model of any other kind, read at its pooled output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        pooled: Tensor = self.model(pixel_values=images).pooler_output
        return pooled.flatten(1)


def _only_class_token(_module: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0][:, :1],)


def transformers_config(spec: BackboneSpec) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoConfig.for_model(**spec.architecture)


def pretrained(build: Any, config: Any, weights: Weights) -> Any:
    model, report = build.from_pretrained(
        None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
    )
    unused = ("pooler",) if config.model_type == "vit" else ()
    if missing := sorted(k for k in report["missing_keys"] if not k.startswith(unused)):
        raise RuntimeError(f"it lacks {len(missing)} tensors, such as {missing[0]}")
    return model


def _transformers(spec: BackboneSpec, weights: Weights | None) -> Layers:
    from transformers import MODEL_MAPPING

    config = transformers_config(spec)
    config = getattr(config, "vision_config", config)
    build: Any = MODEL_MAPPING[type(config)]
    model = build(config) if weights is None else pretrained(build, config, weights)
    if config.model_type not in ("vit", "dinov2"):
        return [Pooled(model)], [], []
    *early, last_but_one, last = model.layers if config.model_type == "vit" else model.encoder.layer
    # Only the class token is read, so the last MLP skips the patches.
    last.mlp.register_forward_pre_hook(_only_class_token)
    return [model.embeddings, *early], [last_but_one], [last, ClassToken(), model.layernorm]


_FAMILIES: dict[str, Callable[[BackboneSpec, Weights | None], Layers]] = {
    "alexnet": _alexnet,
    "small-cnn": _small_cnn,
    "timm": _timm,
    "transformers": _transformers,
}
