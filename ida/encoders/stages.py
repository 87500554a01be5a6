"""Every backbone as three stages, which end at conv5, fc6 and fc7."""

from collections import OrderedDict
from typing import Any

from torch import nn

from ida.encoders.backbones import CUTS, Backbone, BackboneSpec
from ida.encoders.batch_norm import shorten_filters
from ida.encoders.hugging_face import Layers, transformer_layers
from ida.encoders.names import Cut
from ida.encoders.preprocessing import Normalise
from ida.encoders.weights import Weights, explaining_wrong_weights, read_weights
from ida.errors import SettingsError


def split(
    backbone: Backbone, cut: Cut, trained: Weights | None = None
) -> tuple[nn.Sequential, nn.Sequential]:
    """The frozen prefix up to `cut` and the trainable suffix after it, as named stages.

    `trained` are a transformers model's own weights for the suffix.
    """
    spec = backbone.spec
    with explaining_wrong_weights(backbone):
        weights = read_weights(backbone.weights) if backbone.weights else None
        families = {
            "alexnet": lambda: _alexnet(weights),
            "small-cnn": lambda: _small_cnn(weights),
            "timm": lambda: _timm(spec, weights),
            "transformers": lambda: transformer_layers(spec, weights, trained),
        }
        first, second, third = families[spec.family]()
    if not second and cut in ("conv5", "fc6"):
        raise SettingsError(f"{spec.name} has no known blocks to cut at {cut}. Use fc7 or pixels.")
    layers = [[Normalise(spec.preprocessing), *first], second, third]
    stages = [(name, nn.Sequential(*stage)) for name, stage in zip(CUTS[1:], layers, strict=True)]
    at = CUTS.index(cut)
    prefix, suffix = (nn.Sequential(OrderedDict(part)) for part in (stages[:at], stages[at:]))
    # Only the last two blocks: a short run spoils the earlier ones if they move as freely.
    shorten_filters(suffix[-2:])
    return prefix.eval().requires_grad_(False), suffix.train()


def _load(model: nn.Module, weights: Weights | None) -> None:
    # Extra keys are the publisher's classifier; a missing one would stay random unnoticed.
    if weights is not None and (missing := model.load_state_dict(weights, strict=False)[0]):
        raise RuntimeError(f"it lacks {len(missing)} tensors, such as {missing[0]}")


def _alexnet(weights: Weights | None) -> Layers:
    from torchvision.models import AlexNet

    model = AlexNet()
    del model.classifier[6]
    _load(model, weights)
    conv5 = [*model.features, nn.Flatten()]
    return conv5, list(model.classifier[:3]), list(model.classifier[3:])


def _small_cnn(weights: Weights | None) -> Layers:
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
