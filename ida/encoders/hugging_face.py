"""Backbones from transformers, as three stages, and their weights under the publisher's names.

The library renames its layers from one release to the next, but goes on reading the names in
published files. So a trained backbone is saved under those.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor, nn

from ida.encoders.backbones import BackboneSpec
from ida.encoders.weights import Weights
from ida.errors import ModelError

Layers = tuple[Sequence[nn.Module], Sequence[nn.Module], Sequence[nn.Module]]

_CLASS_TOKEN = ("vit", "deit", "vit_mae", "vit_msn")
"""Their publishers trained no pooler."""

# From the names of transformers 5.27, which models of format 1 hold, to the published ones.
_ATTENTION = {
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attention.output.dense",
}
_PUBLISHED = {
    "dinov2": _ATTENTION,
    "vit": {**_ATTENTION, "mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"},
}


class ClassToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


class Unmasked(nn.Module):
    """A block of SigLIP, which asks for a mask though images need none."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        return self.block(tokens, None)


class Pooled(nn.Module):
    """A whole model, read at its pooled output, or at its class token where it has no pooler."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, images: Tensor) -> Tensor:
        config = self.model.config
        more = {}
        if config.model_type == "vit_mae":
            # It shuffles its patches by this noise, and would draw some at random.
            patches = torch.arange((config.image_size // config.patch_size) ** 2)
            more["noise"] = patches.to(images.device).expand(images.shape[0], -1)
        output = self.model(pixel_values=images, **more)
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        if config.model_type not in _CLASS_TOKEN:
            raise ModelError(
                f"A model of the type '{config.model_type}' gives no vector for a whole image. "
                "Use another backbone."
            )
        return output.last_hidden_state[:, 0]


def _config(spec: BackboneSpec) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoConfig.for_model(**spec.architecture)


def _pretrained(build: Any, config: Any, weights: Weights) -> Any:
    model, report = build.from_pretrained(
        None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
    )
    missing = sorted(report["missing_keys"])
    if config.model_type in _CLASS_TOKEN and any(name.startswith("pooler") for name in missing):
        model.pooler = None
        missing = [name for name in missing if not name.startswith("pooler")]
    if missing:
        raise RuntimeError(f"it lacks {len(missing)} tensors, such as {missing[0]}")
    return model


def _model(spec: BackboneSpec, weights: Weights | None, trained: Weights | None = None) -> Any:
    from transformers import MODEL_MAPPING

    config = _config(spec)
    config = getattr(config, "vision_config", config)
    if type(config) not in MODEL_MAPPING:
        raise ModelError(f"transformers cannot run the image tower of {spec.name} on its own.")
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    build: Any = MODEL_MAPPING[type(config)]
    if trained:
        start = f"{build.base_model_prefix}."
        weights = {name.removeprefix(start): w for name, w in ((weights or {}) | trained).items()}
    return build(config) if weights is None else _pretrained(build, config, weights)


def _only_class_token(_module: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0][:, :1],)


def _stages(spec: BackboneSpec, model: Any) -> Layers:
    if not spec.has_blocks:
        return [Pooled(model)], [], []
    blocks = list(next(m for m in model.modules() if isinstance(m, nn.ModuleList)))
    if spec.is_siglip:
        tower = getattr(model, "vision_model", model)
        blocks = [Unmasked(block) for block in blocks]
        start = tower.embeddings
        end = [tower.post_layernorm, tower.head]
    else:
        start = model.embeddings
        end = [ClassToken(), model.layernorm]
        if mlp := getattr(blocks[-1], "mlp", None):
            # Only the class token is read, so the last MLP skips the patches.
            mlp.register_forward_pre_hook(_only_class_token)
    return [start, *blocks[:-2]], blocks[-2:-1], [blocks[-1], *end]


def transformer_layers(
    spec: BackboneSpec, weights: Weights | None, trained: Weights | None
) -> Layers:
    """`trained` replaces some or all of the weights."""
    return _stages(spec, _model(spec, weights, trained))


def trained_weights(spec: BackboneSpec, suffix: nn.Sequential) -> Weights:
    """What a trained suffix holds, under the published names."""
    if whole := next((part for part in suffix.modules() if isinstance(part, Pooled)), None):
        return _as_published(whole.model, whole.model.state_dict())
    with torch.device("meta"):
        model = _model(spec, None)
    # The same stages of an empty model tell what the library calls the suffix's tensors.
    names = {id(weight): name for name, weight in model.named_parameters()}
    twin = nn.Sequential(*chain(*_stages(spec, model)[-len(suffix) :]))
    pairs = zip(twin.parameters(), suffix.parameters(), strict=True)
    return _as_published(
        model, {names[id(empty)]: tensor.detach().cpu() for empty, tensor in pairs}
    )


def _as_published(model: Any, weights: Weights) -> Weights:
    with TemporaryDirectory() as scratch:
        model.save_pretrained(scratch, state_dict=weights)
        files = Path(scratch).glob("*.safetensors")
        return {name: w for file in files for name, w in load(file.read_bytes()).items()}


def from_format_1(spec: BackboneSpec, stored: Weights) -> Weights:
    """A suffix that was saved as `STAGE.POSITION.NAME`, under the published names."""
    config = _config(spec)
    if config.model_type not in _PUBLISHED:
        return {name.removeprefix("conv5.1.model."): w for name, w in stored.items()}
    depth = config.num_hidden_layers
    places = {f"conv5.{2 + block}": f"encoder.layer.{block}" for block in range(depth - 2)}
    places |= {"fc6.0": f"encoder.layer.{depth - 2}", "fc7.0": f"encoder.layer.{depth - 1}"}
    places |= {"conv5.1": "embeddings", "fc7.2": "layernorm"}
    weights = {}
    for name, value in stored.items():
        stage, position, rest = name.split(".", 2)
        layer, dot, kind = rest.rpartition(".")
        layer = _PUBLISHED[config.model_type].get(layer, layer)
        weights[f"{places[f'{stage}.{position}']}.{layer}{dot}{kind}"] = value
    return weights
