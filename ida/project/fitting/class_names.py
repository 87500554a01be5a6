"""Class names as vectors among the images', where the backbone has a text tower."""

import re
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.data.domain import Sample
from ida.encoders.backbones import Backbone
from ida.encoders.cache import FeatureCache
from ida.encoders.text import embed_phrases, has_text_tower
from ida.files import digest_of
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
    samples, parts = [Sample(text, digest_of(text)) for text in texts], []
    for backbone, width in zip(backbones, widths, strict=True):
        if has_text_tower(backbone):
            parts.append(_cached(samples, backbone, workspace))
        else:
            parts.append(torch.zeros(len(texts), width))
    return F.normalize(torch.cat(parts, dim=1))


def _cached(samples: Sequence[Sample], backbone: Backbone, workspace: Workspace) -> Tensor:
    cache = FeatureCache(workspace.features, digest_of(["text", backbone.spec.digest]))
    cache.fill(samples, lambda new: embed_phrases(backbone, [s.path for s in new]), "Class names")
    return torch.from_numpy(cache.read(samples))
