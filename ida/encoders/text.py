"""SigLIP's text tower, which puts a phrase among the vectors of the images that it fits.

It runs straight from the mapped weights file. Building it with transformers would take seconds
and a gigabyte, where a search by words has a moment.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from ida.data.domain import Sample
from ida.data.rows import whole
from ida.encoders.backbones import Backbone, model_file
from ida.encoders.cache import FeatureCache
from ida.encoders.weights import TEXT_TOWER, Weights, explaining_wrong_weights
from ida.errors import ModelError
from ida.files import digest_of
from ida.workspace import Workspace

TEXT_VERSION = 2
"""Raise it when the same phrase and weights come to give another vector."""

_BATCH = 16
_GELU = {"gelu_pytorch_tanh": "tanh", "gelu": "none"}


def phrases(
    classes: Sequence[str], descriptions: Mapping[str, str], about: str | None
) -> list[str]:
    """What the tower reads for each class. A description stands in for its class's name."""

    def phrase(name: str) -> str:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)
        subject = re.sub(r"(?i)^an? ", "", descriptions.get(name, words)).rstrip(".")
        return f"a photo of a {subject}{f', {about}' if about else ''}".rstrip(".") + "."

    return [phrase(name) for name in classes]


def has_text_tower(backbone: Backbone) -> bool:
    spec = backbone.spec
    weights = backbone.weights
    if spec.architecture.get("model_type") != "siglip" or not weights:
        return False
    if weights.suffix != ".safetensors" or spec.tower("text")["hidden_act"] not in _GELU:
        return False
    with explaining_wrong_weights(backbone), safe_open(weights, "pt") as file:
        names = file.keys()
    return any(name.startswith(TEXT_TOWER) for name in names)


def phrase_vectors(backbone: Backbone, texts: Sequence[str], workspace: Workspace) -> Tensor:
    recipe = digest_of([TEXT_VERSION, backbone.spec.digest])
    cache = FeatureCache(workspace.features, recipe, partial(_rows, backbone), "Class names")
    return whole(cache.read([Sample(text, digest_of(text)) for text in texts]))


def _rows(backbone: Backbone, texts: Iterable[Sample]) -> Iterator[tuple[Sample, Any]]:
    if samples := list(texts):
        rows = chain.from_iterable(batch.numpy() for batch in _batches(backbone, samples))
        yield from zip(samples, rows, strict=True)


def _batches(backbone: Backbone, texts: Sequence[Sample]) -> Iterator[Tensor]:
    """A sample's path is its phrase."""
    assert backbone.weights
    config = backbone.spec.tower("text")
    file = model_file(backbone.spec.name, backbone.weights, "tokenizer.json")
    tokenizer = _tokenizer(file, config["max_position_embeddings"])
    ids = torch.tensor([tokenizer.encode(text.path.lower()).ids for text in texts])
    with explaining_wrong_weights(backbone), safe_open(backbone.weights, "pt") as stored:
        names = (name for name in stored.keys() if name.startswith(TEXT_TOWER))  # noqa: SIM118
        weights = {name.removeprefix(TEXT_TOWER): stored.get_tensor(name) for name in names}
        if tokenizer.get_vocab_size() > len(weights["embeddings.token_embedding.weight"]):
            raise ModelError(
                f"The tokenizer does not fit the text tower in '{backbone.weights}'. "
                "Put the model's own tokenizer.json beside that file."
            )
        for batch in ids.split(_BATCH):
            yield _tower(batch, weights, config)


@lru_cache(2)
def _tokenizer(file: Path, length: int) -> Any:
    """SigLIP reads its last position, and was trained on text padded to full length."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(file))
    if tokenizer.padding:
        pad_id = tokenizer.padding["pad_id"]
    else:
        settings = file.with_name("tokenizer_config.json")
        declared = json.loads(settings.read_bytes()) if settings.exists() else {}
        token = declared.get("pad_token") or "</s>"  # SigLIP 1 pads with its end of text
        pad_id = tokenizer.token_to_id(token if isinstance(token, str) else token["content"])
    tokenizer.enable_padding(length=length, pad_id=pad_id or 0)
    tokenizer.enable_truncation(length)
    return tokenizer


def _tower(ids: Tensor, weights: Weights, config: Mapping[str, Any]) -> Tensor:
    def of(name: str) -> list[Tensor]:
        return [weights[f"{name}.{kind}"].float() for kind in ("weight", "bias")]

    def normalised(x: Tensor, name: str) -> Tensor:
        weight, bias = of(name)
        return F.layer_norm(x, x.shape[-1:], weight, bias, config["layer_norm_eps"])

    heads = config["num_attention_heads"]
    x = weights["embeddings.token_embedding.weight"][ids].float()
    x = x + weights["embeddings.position_embedding.weight"]
    for number in range(config["num_hidden_layers"]):
        layer = f"encoder.layers.{number}"
        inner = normalised(x, f"{layer}.layer_norm1")
        parts = (F.linear(inner, *of(f"{layer}.self_attn.{c}_proj")) for c in "qkv")
        q, k, v = (part.unflatten(2, (heads, -1)).swapaxes(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v).swapaxes(1, 2).flatten(2)
        x = x + F.linear(attended, *of(f"{layer}.self_attn.out_proj"))
        hidden = F.linear(normalised(x, f"{layer}.layer_norm2"), *of(f"{layer}.mlp.fc1"))
        hidden = F.gelu(hidden, approximate=_GELU[config["hidden_act"]])
        x = x + F.linear(hidden, *of(f"{layer}.mlp.fc2"))
    return F.linear(normalised(x[:, -1], "final_layer_norm"), *of("head"))
