"""Grad-CAM (Selvaraju et al., 2017): the parts of an image that speak for a class.

The map is the last spatial tensor that the class's logit depends on. In a convolutional network
that is the input of the final pooling or flattening. A transformer's last block hands on only
its class token, so there it is the patches that enter that block's attention. Each patch
keeps its own gradient there: their mean would lose where the attention went.
"""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ida.data.images import ImageSource, open_image, tinted
from ida.encoders.preprocessing import Preprocessing
from ida.errors import ModelError
from ida.models.inference import evaluating
from ida.models.model import Model
from ida.models.pair import Pair

_MOST_EXTRA_TOKENS = 8
"""The class token and any registers, which come before the patches."""


class Explanation(NamedTuple):
    picture: Image.Image
    heat: NDArray[np.float32]
    """From 0 to 1 for each pixel of `picture`; 0 where the backbone's crop does not reach."""
    label: str
    probability: float

    def overlay(self) -> Image.Image:
        from matplotlib import colormaps

        colours = Image.fromarray(colormaps["turbo"](self.heat, bytes=True)[..., :3])
        return Image.blend(self.picture, colours, 0.5)


def grad_cam(
    model: Model,
    image: ImageSource,
    label: str | None = None,
    tint: str | None = None,
    side: int = 448,
) -> Explanation:
    """Explain `label`, or else the predicted class, on a picture whose longer side is `side`."""
    if not model.backbones:
        raise ModelError(
            "This model was trained on feature files and has no backbone to read images. "
            "Explain a model that was trained on images."
        )
    if isinstance(model, Pair):
        is_passed_on = model.passes_on(model.student.scores_of_images([image]))[0]
        model = model.teacher if is_passed_on else model.student
    canvas = max(backbone.spec.preprocessing.canvas for backbone in model.backbones)
    decoded = open_image(image, canvas, model.card.pixel_scale)
    scale = side / max(decoded.size)
    picture = decoded.resize([max(1, round(scale * length)) for length in decoded.size])
    with evaluating(model.network), torch.enable_grad():
        logits, traces = _traced_logits(model, decoded, tint)
        number = int(logits.argmax()) if label is None else model.classes.index(label)
        heats = [
            _placed(_map(logits[number], trace), backbone.spec.preprocessing, picture)
            for backbone, trace in zip(model.backbones, traces, strict=True)
        ]
    probability = (logits / model.card.temperature).softmax(0)[number].item()
    picture = tinted(picture, tint) if tint else picture
    return Explanation(picture, _scaled(np.sum(heats, 0)), model.classes[number], probability)


def _traced_logits(
    model: Model, image: Image.Image, tint: str | None
) -> tuple[Tensor, list[list[Tensor]]]:
    """The logits, and for each backbone the spatial tensors that its layers read, in order."""
    extractors = model.encoder.extractors
    network = model.network
    canvases = [e.backbone.spec.preprocessing.to_canvas(image, tint)[None] for e in extractors]
    # Frozen layers record gradients only for an input that asks for them.
    inputs = [
        torch.tensor(c, device=model.encoder.device).float().requires_grad_() for c in canvases
    ]
    traces: list[list[Tensor]] = [[] for _ in extractors]
    with ExitStack() as hooks:
        for extractor, trace in zip(extractors, traces, strict=True):
            # Joined backbones are frozen whole, so the encoder is empty wherever there are two.
            for layer in nn.ModuleList([extractor.prefix, network.encoder]).modules():
                hooks.enter_context(layer.register_forward_pre_hook(partial(_record, trace)))
        return network(model.encoder.module()(inputs))[1][0], traces


def _record(trace: list[Tensor], layer: nn.Module, inputs: tuple[Any, ...]) -> None:
    # This pooling reads tokens transposed, so their channels could pass for a grid.
    if inputs and not isinstance(layer, nn.AdaptiveAvgPool1d):
        value = inputs[0]
        if isinstance(value, Tensor) and value.requires_grad and _as_grid(value) is not None:
            trace.append(value)


def _as_grid(batch: Tensor) -> Tensor | None:
    """One image's tensor as (channels, side, side), or None where it is no square map."""
    match batch.shape:
        case (1, _, height, width) if height == width > 1:
            return batch[0]
        case (1, height, width, _) if height == width > 1:
            return batch[0].permute(2, 0, 1)
        case (1, tokens, _) if tokens >= 4:
            side = math.isqrt(tokens)
            if tokens - side**2 <= _MOST_EXTRA_TOKENS:
                return batch[0, -(side**2) :].T.unflatten(1, (side, side))
    return None


def _map(logit: Tensor, trace: list[Tensor]) -> NDArray[np.float32]:
    # Captum's LayerGradCam gives the same map on a ResNet, but must be told the layer, and on a
    # transformer it sums over the patches and leaves no map.
    for tensor in reversed(trace):
        (gradient,) = torch.autograd.grad(logit, tensor, retain_graph=True, materialize_grads=True)
        slopes = _as_grid(gradient)
        activations = _as_grid(tensor.detach())
        if slopes is not None and activations is not None and slopes.any():
            weights = slopes if tensor.ndim == 3 else slopes.mean((1, 2), keepdim=True)
            return _scaled((weights * activations).sum(0).relu().cpu().numpy())
    return np.zeros((1, 1), np.float32)


def _placed(
    grid: NDArray[np.float32], preprocessing: Preprocessing, picture: Image.Image
) -> NDArray[np.float32]:
    """The map over the part of the picture that the backbone saw."""
    canvas = [min(picture.size)] * 2 if preprocessing.keep_aspect else picture.size
    seen = [max(1, round(length * preprocessing.size / preprocessing.canvas)) for length in canvas]
    heat = Image.new("F", picture.size)
    corner = (picture.width - seen[0]) // 2, (picture.height - seen[1]) // 2
    heat.paste(Image.fromarray(grid).resize(seen, Image.Resampling.BILINEAR), corner)
    return np.asarray(heat)


def _scaled(heat: NDArray[np.float32]) -> NDArray[np.float32]:
    return heat / (heat.max() or np.float32(1))
