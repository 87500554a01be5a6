"""Images to vectors: frozen backbones, read at one depth or several, through the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from ida.data.domain import Domain, Sample
from ida.data.images import Picture
from ida.encoders.backbones import Backbone, find_backbones
from ida.encoders.cache import SHARD_IMAGES, Progress
from ida.encoders.depths import Reading
from ida.encoders.devices import find_device
from ida.encoders.engines import Precision, nearest_precision
from ida.encoders.extractor import Extractor, chosen_precision, join
from ida.encoders.frozen_files import require_intact, weights_digest
from ida.encoders.int8 import int8_graph
from ida.encoders.names import Cut
from ida.encoders.text import has_text_tower, phrase_vectors
from ida.encoders.weights import Weights, read_weights
from ida.errors import ModelError, SettingsError
from ida.files import digest_of
from ida.workspace import Workspace

_CPU = torch.device("cpu")
_PATCH_SHARD = 32
_QUERIES = "queries"


class EncoderSpec(BaseModel):
    """What a saved model needs, beside its backbones, to make the same vectors again."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    depths: tuple[tuple[int, ...], ...] = ()
    """For each backbone, the earlier blocks that are read too."""
    adapter: str | None = None
    """The digest of what the encoder has learned."""


@dataclass(frozen=True, eq=False)
class Encoder:
    """With no extractors, it stands for feature files."""

    extractors: tuple[Extractor, ...] = ()
    depths: bool = False
    device: torch.device = _CPU
    trained_in: tuple[Precision, ...] = ()
    """A saved model's own engines, which this device may lack."""

    @classmethod
    def open(
        cls,
        backbone: str,
        weights: str | None = None,
        cut: Cut = "fc7",
        device: torch.device | str = "auto",
        precision: str = "auto",
        depths: bool = False,
    ) -> "Encoder":
        """Downloads what is missing. No weights are read until an image needs them."""
        device = find_device(str(device))
        extractors = tuple(
            Extractor(part, cut, device, chosen_precision(precision, part.spec, cut, device))
            for part in find_backbones(backbone, weights)
        )
        if precision == "int8" and all(e.precision != "int8" for e in extractors):
            raise SettingsError(
                "precision=int8 runs a wholly frozen SigLIP, such as siglip2, on a CPU. "
                "Set precision=auto, or device=cpu with that backbone and no 'cut'."
            )
        return cls(extractors, depths, device)

    @classmethod
    def of(
        cls,
        backbones: Sequence[Backbone],
        cut: Cut,
        precisions: Sequence[Precision] = (),
        spec: EncoderSpec | None = None,
        device: torch.device | str = _CPU,
        adapter: Path | None = None,
    ) -> "Encoder":
        """A saved model's: on its own engines, or in float32 where the device is bad at those."""
        spec, device = spec or EncoderSpec(), torch.device(device)
        exact: Precision = "float32"
        own = tuple(precisions) or (exact,) * len(backbones)
        extractors = tuple(
            Extractor(backbone, cut, device, nearest_precision(precision, device), depths)
            for backbone, precision, depths in zip_longest(backbones, own, spec.depths)
        )
        encoder = cls(extractors, bool(spec.depths), device, own)
        if adapter:
            require_intact(adapter)
            encoder = encoder.with_queries(read_weights(adapter).get(_QUERIES))
        if encoder.spec.adapter != spec.adapter:
            raise ModelError(f"'{adapter}' is not this model's adapter. Copy the model again.")
        return encoder

    @property
    def looker(self) -> Extractor | None:
        """The extractor that can learn where to look: the first that is read at several depths."""
        return next((e for e in self.extractors if e.blocks and self.depths), None)

    def with_queries(self, queries: Tensor | None) -> "Encoder":
        """Another frozen encoder, which pools its depths by attention in place of their mean."""
        parts = (replace(e, queries=queries) if e is self.looker else e for e in self.extractors)
        return replace(self, extractors=tuple(parts))

    def as_trained(self, precision: str = "auto") -> "Encoder":
        """To adapt a saved model further. Its summary stands for the source, so the target must
        pass through the very engines that made it, even where they are slow."""
        own = self.trained_in or self.precisions
        if own and precision not in ("auto", *own):
            raise SettingsError(
                f"This model was adapted in {'+'.join(own)}, and vectors in {precision} would not "
                "match what it holds. Leave 'precision' unset, or adapt from the source's images."
            )
        extractors = (
            replace(e, precision=engine, device=_CPU if engine == "int8" else e.device)
            for e, engine in zip(self.extractors, own, strict=True)
        )
        return replace(self, extractors=tuple(extractors))

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        return tuple(extractor.backbone for extractor in self.extractors)

    @property
    def precisions(self) -> tuple[Precision, ...]:
        return tuple(extractor.precision for extractor in self.extractors)

    @property
    def adapter(self) -> Weights | None:
        queries = self.looker.queries if self.looker else None
        return None if queries is None else {_QUERIES: queries}

    @property
    def spec(self) -> EncoderSpec:
        depths = tuple(extractor.blocks for extractor in self.extractors) if self.looker else ()
        return EncoderSpec(
            depths=depths, adapter=weights_digest(self.adapter) if self.adapter else None
        )

    @property
    def key(self) -> str:
        """Equal keys give equal vectors."""
        parts = [(e.key, e.backbone.spec.digest) for e in self.extractors]
        return digest_of([parts, self.spec.model_dump()])

    @property
    def groups(self) -> tuple[int, ...]:
        """The widths of the usual output and then of each further group of columns. Empty for
        feature files, and for a backbone that is cut before its output."""
        if not self._is_whole:
            return ()
        further = (width for e in self.extractors for width in e.further_widths if self.depths)
        return sum(e.width for e in self.extractors), *further

    @property
    def _is_whole(self) -> bool:
        return bool(self.extractors) and self.extractors[0].cut == "fc7"

    def embed(
        self, domain: Domain, workspace: Workspace | None, progress: Progress | None = None
    ) -> Tensor:
        """A row for each sample, cached in the workspace if there is one."""
        if domain.vectors is not None:
            return torch.from_numpy(domain.vectors)
        if not domain.samples:
            return torch.empty(0, sum(self.groups))
        rows = [e.embed(domain.samples, workspace, progress) for e in self._readers]
        return _joined(self.extractors, rows, self.depths)

    def patches(self, domain: Domain, workspace: Workspace, progress: Progress | None) -> Tensor:
        """What the looker pools: (images, depths, patches, width), in half precision."""
        assert self.looker
        if not domain.samples:
            return torch.empty(0)
        cache = (reader := replace(self.looker, queries=None, unpooled=True)).cache_in(workspace)
        reader.fill(cache, domain.samples, _PATCH_SHARD, progress)
        return torch.from_numpy(cache.read(domain.samples))

    def cache(
        self, samples: Sequence[Sample], workspace: Workspace, at_once: int = SHARD_IMAGES
    ) -> int:
        """Compute what the cache lacks, and return how many images that was."""
        return sum(e.fill(e.cache_in(workspace), samples, at_once) for e in self.extractors)

    def run(self, pictures: Sequence[Picture]) -> Tensor:
        """With no cache and no progress bar."""
        rows = [torch.cat(list(e.batches(pictures))) for e in self._readers]
        return _joined(self.extractors, rows, self.depths)

    @property
    def _readers(self) -> tuple[Extractor, ...]:
        if not self.extractors:
            raise ModelError("A model of feature files has no backbone. Give it vectors.")
        return self.extractors

    def module(self) -> nn.Module:
        """In float32, for tracing and gradients: a batch of canvases for each backbone, to the
        same vectors. Where the whole backbone trains, to the cropped pixels that it reads."""
        return _Module(self)

    def int8_graph(self) -> Any:
        """The int8 engine as an ONNX model, from one canvas to its vector. None for others."""
        if self.precisions != ("int8",):
            return None
        (extractor,) = self.extractors
        return int8_graph(extractor.backbone, extractor.reading if self.depths else Reading())

    @property
    def reads_names(self) -> bool:
        """A text tower matches its image tower only while that stays frozen."""
        return self._is_whole and any(map(has_text_tower, self.backbones))

    def name_vectors(self, phrases: Sequence[str], workspace: Workspace | None) -> Tensor | None:
        """A unit row for each phrase, as wide as the first group: 0 in a backbone that reads no
        text. None if none does."""
        if not self.reads_names:
            return None
        parts = [
            phrase_vectors(e.backbone, phrases, workspace)
            if phrases and has_text_tower(e.backbone)
            else torch.zeros(len(phrases), e.width)
            for e in self.extractors
        ]
        return F.normalize(torch.cat(parts, dim=1))


def _joined(extractors: Sequence[Extractor], rows: Sequence[Tensor], depths: bool) -> Tensor:
    usual, further = zip(*(e.parted(r) for e, r in zip(extractors, rows, strict=True)), strict=True)
    wanted = [columns for columns in further if depths and columns is not None]
    return torch.cat([join(usual), *wanted], dim=1) if wanted else join(usual).contiguous()


class _Module(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.extractors, self.depths = encoder.extractors, encoder.depths
        self.parts = nn.ModuleList(extractor.tapped for extractor in self.extractors)

    def forward(self, canvases: Sequence[Tensor]) -> Tensor:
        if not self.extractors:
            return canvases[0]
        rows = [part(batch) for part, batch in zip(self.parts, canvases, strict=True)]
        return _joined(self.extractors, rows, self.depths)
