"""A backbone's text tower, which puts a phrase among the vectors of the images that it fits."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open

from ida.encoders.backbones import Backbone, model_file
from ida.encoders.hugging_face import pretrained, transformers_config
from ida.encoders.weights import TEXT_TOWER, explaining_wrong_weights
from ida.errors import ModelError

_BATCH = 16


def has_text_tower(backbone: Backbone) -> bool:
    weights = backbone.weights
    if backbone.spec.architecture.get("model_type") != "siglip" or not weights:
        return False
    if weights.suffix != ".safetensors":
        return False
    with explaining_wrong_weights(backbone), safe_open(weights, "pt") as file:
        names = file.keys()
    return any(name.startswith(TEXT_TOWER) for name in names)


def embed_phrases(backbone: Backbone, phrases: Sequence[str]) -> Iterator[NDArray[np.float32]]:
    """The phrases' vectors in order, a batch at a time."""
    from safetensors.torch import load_file
    from tokenizers import Tokenizer
    from transformers import SiglipTextModel

    assert backbone.weights
    config = transformers_config(backbone.spec).text_config
    file = model_file(backbone.spec.name, backbone.weights, "tokenizer.json")
    tokenizer = Tokenizer.from_file(str(file))
    if tokenizer.get_vocab_size() > config.vocab_size:
        raise ModelError(
            f"The tokenizer does not fit the text tower in '{backbone.weights}'. "
            "Put the model's own tokenizer.json beside that file."
        )
    # SigLIP reads its last position, and was trained on lower case padded to full length.
    length, padding = config.max_position_embeddings, tokenizer.padding or {}
    tokenizer.enable_padding(length=length, pad_id=padding.get("pad_id", 0))
    tokenizer.enable_truncation(length)
    ids = torch.tensor([e.ids for e in tokenizer.encode_batch([p.lower() for p in phrases])])
    tower: Any = pretrained(SiglipTextModel, config, load_file(backbone.weights)).eval()
    for batch in ids.split(_BATCH):
        with torch.no_grad():
            vectors = tower(input_ids=batch).pooler_output
        yield vectors.numpy()
