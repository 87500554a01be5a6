"""Class names as vectors among the images', where the backbone has a text tower."""

import re
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.encoders.backbones import Backbone
from ida.encoders.text import has_text_tower, phrase_vectors
from ida.workspace import Workspace


def phrases(
    classes: Sequence[str], descriptions: Mapping[str, str], about: str | None
) -> list[str]:
    """A description stands in for its class's name."""

    def phrase(name: str) -> str:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)
        subject = re.sub(r"(?i)^an? ", "", descriptions.get(name, words)).rstrip(".")
        return f"a photo of a {subject}{f', {about}' if about else ''}".rstrip(".") + "."

    return [phrase(name) for name in classes]


def name_vectors(
    texts: Sequence[str], backbones: Sequence[Backbone], widths: Sequence[int], workspace: Workspace
) -> Tensor:
    """A row for each phrase, as wide as the joined backbones: 0 in those with no text tower."""
    parts = []
    for backbone, width in zip(backbones, widths, strict=True):
        if has_text_tower(backbone):
            parts.append(phrase_vectors(backbone, texts, workspace))
        else:
            parts.append(torch.zeros(len(texts), width))
    return F.normalize(torch.cat(parts, dim=1))
