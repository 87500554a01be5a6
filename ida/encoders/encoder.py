"""Images to vectors: frozen backbones, read at one depth or several, through the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from ida.data.domain import Domain, Sample
from ida.data.images import Picture
from ida.data.rows import Rows, as_rows, transformed, whole
from ida.encoders.backbones import Backbone, BackboneSpec, find_backbones
from ida.encoders.cache import Progress
from ida.encoders.devices import CPU, cpu_has, find_device, has_bfloat16
from ida.encoders.extractor import Extractor, join
from ida.encoders.int8 import has_int8, int8_graph
from ida.encoders.names import FROZEN, Cut, Precision
from ida.encoders.readout import OUTPUT_ALONE, Readout, usual_readout
from ida.encoders.text import has_text_tower, phrase_vectors
from ida.encoders.weights import Weights, read_weights, require_intact, weights_digest
from ida.errors import ModelError, SettingsError
from ida.files import digest_of
from ida.workspace import Workspace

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
    device: torch.device = CPU
    trained_in: tuple[Precision, ...] = ()
    """A saved model's own engines, which this device may lack."""

    @classmethod
    def open(
        cls,
        backbone: str,
        weights: str | None = None,
        cut: Cut = FROZEN,
        device: torch.device | str = "auto",
        precision: str = "auto",
        depths: bool = False,
    ) -> "Encoder":
        """Downloads what is missing. No weights are read until an image needs them."""
        device = find_device(str(device))
        extractors = []
        for part in find_backbones(backbone, weights):
            engine = _chosen_precision(precision, part.spec, cut, device)
            extractors.append(Extractor(part, cut, device, engine, usual_readout(part.spec, cut)))
        if precision == "int8" and all(e.precision != "int8" for e in extractors):
            raise SettingsError(
                "precision=int8 runs a wholly frozen SigLIP, such as siglip2, on a CPU. "
                "Set precision=auto, or device=cpu with that backbone and no 'cut'."
            )
        return cls(tuple(extractors), depths, device)

    @classmethod
    def of(
        cls,
        backbones: Sequence[Backbone],
        cut: Cut,
        precisions: Sequence[Precision] = (),
        spec: EncoderSpec | None = None,
        device: torch.device | str = CPU,
        adapter: Path | None = None,
    ) -> "Encoder":
        """A saved model's: on its own engines, or in float32 where the device is bad at those."""
        spec = spec or EncoderSpec()
        device = torch.device(device)
        exact: Precision = "float32"
        engines = tuple(precisions) or (exact,) * len(backbones)
        extractors = []
        for number, (part, engine) in enumerate(zip(backbones, engines, strict=True)):
            runs_well = has_bfloat16(device) if engine == "bfloat16" else device.type == "cpu"
            readout = Readout(spec.depths[number]) if spec.depths else usual_readout(part.spec, cut)
            extractors.append(Extractor(part, cut, device, engine if runs_well else exact, readout))
        encoder = cls(tuple(extractors), bool(spec.depths), device, engines)
        if adapter:
            require_intact(adapter)
            encoder = encoder.with_queries(read_weights(adapter).get(_QUERIES))
        if encoder.spec.adapter != spec.adapter:
            raise ModelError(f"'{adapter}' is not this model's adapter. Copy the model again.")
        return encoder

    @property
    def pooling_extractor(self) -> Extractor | None:
        """The extractor that can learn where to look: the first that is read at several depths."""
        return next((e for e in self.extractors if e.readout.blocks and self.depths), None)

    def with_queries(self, queries: Tensor | None) -> "Encoder":
        """Another frozen encoder, which pools its depths by attention in place of their mean."""
        parts = (
            replace(e, readout=Readout(e.readout.blocks, queries))
            if e is self.pooling_extractor
            else e
            for e in self.extractors
        )
        return replace(self, extractors=tuple(parts))

    def as_trained(self, precision: str = "auto") -> "Encoder":
        """To adapt a saved model further. Its summary stands for the source, so the target must
        pass through the very engines that made it, even where they are slow."""
        engines = self.trained_in or self.precisions
        if engines and precision not in ("auto", *engines):
            raise SettingsError(
                f"This model was adapted in {'+'.join(engines)}, and embeddings in {precision} "
                "would not match it. Leave 'precision' unset, or adapt from the source's images."
            )
        extractors = (
            replace(e, precision=engine, device=CPU if engine == "int8" else e.device)
            for e, engine in zip(self.extractors, engines, strict=True)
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
        queries = self.pooling_extractor.readout.queries if self.pooling_extractor else None
        return None if queries is None else {_QUERIES: queries}

    @property
    def spec(self) -> EncoderSpec:
        depths = tuple(e.readout.blocks for e in self.extractors) if self.pooling_extractor else ()
        adapter = weights_digest(self.adapter) if self.adapter else None
        return EncoderSpec(depths=depths, adapter=adapter)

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
        further = (e.width for e in self.extractors for _ in e.readout.blocks if self.depths)
        return sum(e.width for e in self.extractors), *further

    @property
    def _is_whole(self) -> bool:
        return bool(self.extractors) and self.extractors[0].cut == FROZEN

    def embed(self, domain: Domain, workspace: Workspace) -> Rows:
        """A row for each sample, cached in the workspace."""
        if domain.vectors is not None:
            return as_rows(domain.vectors)
        if not domain.samples:
            return torch.empty(0, sum(self.groups))
        parts = [e.embed(domain.samples, workspace) for e in self._readers]
        return transformed(parts, lambda *rows: self._joined(rows))

    def patches(self, domain: Domain, workspace: Workspace, progress: Progress | None) -> Tensor:
        """What the looker pools: (images, depths, patches, width), in half precision."""
        assert self.pooling_extractor
        if not domain.samples:
            return torch.empty(0)
        reader = replace(
            self.pooling_extractor,
            readout=Readout(self.pooling_extractor.readout.blocks, unpooled=True),
        )
        return whole(reader.cache_in(workspace).read(domain.samples, progress))

    def cache(
        self, samples: Sequence[Sample], workspace: Workspace, progress: Progress | None = None
    ) -> int:
        """Compute what the cache lacks, and return how many images that was."""
        return sum(e.fill(samples, workspace, progress) for e in self.extractors)

    def run(self, pictures: Sequence[Picture]) -> Tensor:
        """With no cache and no progress bar."""
        return self._joined([extractor(pictures) for extractor in self._readers])

    def _joined(self, rows: Sequence[Tensor]) -> Tensor:
        """Each extractor's rows as one: all the outputs first, and then the depths."""
        outputs = []
        further = []
        for extractor, its_rows in zip(self.extractors, rows, strict=True):
            blocks = extractor.readout.blocks
            outputs.append(its_rows[:, : extractor.width] if blocks else its_rows)
            if blocks and self.depths:
                further.append(its_rows[:, extractor.width :])
        if further and len(rows) == 1:
            return rows[0]
        return torch.cat([join(outputs), *further], 1) if further else join(outputs).contiguous()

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
        """The int8 engine as an ONNX model, from one canvas to its vector."""
        (extractor,) = self.extractors
        return int8_graph(extractor.backbone, extractor.readout if self.depths else OUTPUT_ALONE)

    @property
    def reads_names(self) -> bool:
        """A text tower matches its image tower only while that stays frozen."""
        return self._is_whole and any(map(has_text_tower, self.backbones))

    def name_vectors(self, phrases: Sequence[str], workspace: Workspace) -> Tensor | None:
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


def _chosen_precision(wanted: str, spec: BackboneSpec, cut: Cut, device: torch.device) -> Precision:
    """`auto` rounds only where that is measured to cost no accuracy: a wholly frozen siglip2."""
    can_int8 = device.type == "cpu" and cut == FROZEN and has_int8(spec)
    if wanted == "auto" and spec.name == "siglip2" and cut == FROZEN:
        # With AMX, products are so cheap in bfloat16 that rotating and rounding would not pay.
        is_fast = has_bfloat16(device) and (not can_int8 or cpu_has("amx_bf16"))
        wanted = "bfloat16" if is_fast else "int8"
    if wanted == "bfloat16" and cut != "pixels":
        return "bfloat16"
    return "int8" if wanted == "int8" and can_int8 else "float32"


class _Module(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.parts = nn.ModuleList(e.tapped(e.prefix) for e in encoder.extractors)
        self.joined = encoder._joined

    def forward(self, canvases: Sequence[Tensor]) -> Tensor:
        if not self.parts:
            return canvases[0]
        return self.joined([part(batch) for part, batch in zip(self.parts, canvases, strict=True)])
