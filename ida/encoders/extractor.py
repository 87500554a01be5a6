"""Running a backbone's frozen prefix over images, as fast as the device allows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ida.console import log
from ida.data.digests import note_faults
from ida.data.domain import Sample
from ida.data.images import READING_VERSION, Picture, UnreadableImage
from ida.data.rows import Rows
from ida.data.workers import ahead, chunks, downloaded, or_fault, run_job
from ida.encoders import devices
from ida.encoders.backbones import Backbone
from ida.encoders.batch_norm import fold_batch_norm
from ida.encoders.cache import FeatureCache, Progress
from ida.encoders.graph import compiled
from ida.encoders.int8 import int8_graph
from ida.encoders.names import Cut, Precision
from ida.encoders.packed import pack_linear_layers
from ida.encoders.pointwise import give_pointwise_to_onednn
from ida.encoders.readout import OUTPUT_ALONE, Readout, Tapped
from ida.encoders.stages import split
from ida.encoders.weights import store_frozen, weights_digest
from ida.files import atomic, digest_of, scratch_folder
from ida.workspace import Workspace

FEATURE_VERSION = 2
"""Raise it when the same image and weights come to give other features, on any engine."""

_WORTH_A_HINT = 500

Row = NDArray[Any] | UnreadableImage


@dataclass(eq=False)
class Extractor:
    """Images to rows: the prefix's output and then each earlier depth, or canvases when the
    prefix is empty. The depths cost nothing, so one cache serves with them and without."""

    backbone: Backbone
    cut: Cut
    device: torch.device = devices.CPU
    precision: Precision = "float32"
    readout: Readout = OUTPUT_ALONE

    @property
    def key(self) -> str:
        spec = self.backbone.spec
        frozen = [spec.family, spec.digest, self.cut, self.precision, self.readout.blocks]
        if self.readout.unpooled:
            frozen.append("patches")
        elif self.readout.queries is not None:
            frozen.append(weights_digest({"": self.readout.queries}))
        way = spec.preprocessing.model_dump()
        return digest_of([FEATURE_VERSION, way, [] if self.cut == "pixels" else frozen])

    @cached_property
    def width(self) -> int:
        """Of the usual output, and of each depth."""
        if self.backbone.spec.has_blocks:
            return self.backbone.spec.tower()["hidden_size"]
        return self([Picture(Image.new("RGB", (1, 1)))]).shape[1]

    @cached_property
    def prefix(self) -> nn.Sequential:
        """In float32, whatever the engine: for gradients, and for tracing."""
        return self._new_prefix()

    def _new_prefix(self) -> nn.Sequential:
        if self.cut == "pixels":
            return nn.Sequential()
        prefix = split(self.backbone, self.cut)[0]
        fold_batch_norm(prefix)
        return prefix.to(self.device, memory_format=devices.memory_format(self.device))  # type: ignore[call-overload]

    def tapped(self, prefix: nn.Sequential) -> nn.Module:
        return Tapped(prefix, self.backbone.spec, self.readout).to(self.device)

    @cached_property
    def _engine(self) -> Callable[[Tensor], Tensor]:
        if self.precision == "int8":
            return compiled(int8_graph(self.backbone, self.readout))
        if self.precision == "bfloat16":
            # Autocast would round these weights to the same values again for every batch.
            prefix = self._new_prefix()
            for layer in prefix.modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()
            if self._on_cpu and self.backbone.spec.is_siglip and devices.has_bfloat16(self.device):
                pack_linear_layers(prefix)
            return self.tapped(prefix)
        if self.backbone.spec.family == "timm" and self._on_cpu and devices.is_mkl_slow():
            return self.tapped(give_pointwise_to_onednn(self._new_prefix()))
        return self.tapped(self.prefix)

    @property
    def _on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def cache_in(self, workspace: Workspace) -> FeatureCache:
        def compute(samples: Iterable[Sample]) -> Iterator[tuple[Sample, Any]]:
            for sample, row in run_job(_Extraction(self), samples):
                if isinstance(row, UnreadableImage):
                    note_faults({sample.path: row.reason}, workspace)
                yield sample, row

        label = f"{self.backbone.spec.name} features"
        key = digest_of([self.key, READING_VERSION])
        return FeatureCache(workspace.features, key, compute, label)

    def fill(
        self, samples: Sequence[Sample], workspace: Workspace, progress: Progress | None
    ) -> int:
        cache = self.cache_in(workspace)
        spec = self.backbone.spec
        is_slow = spec.family == "transformers" and self._on_cpu
        if is_slow and (count := len(cache.missing(samples))) > _WORTH_A_HINT:
            log.info(
                f"{spec.name} reads {count} images once. "
                "--backbone resnet18 is several times as fast, and less accurate."
            )
        return cache.fill(samples, progress)

    def embed(self, samples: Sequence[Sample], workspace: Workspace) -> Rows:
        rows = self.cache_in(workspace).read(samples)
        if not self.readout.blocks:
            self.width = rows.shape[1]  # which spares building the backbone to find it
        return rows

    def __call__(self, pictures: Sequence[Picture]) -> Tensor:
        rows = []
        for row in self.rows(downloaded(pictures)):
            if isinstance(row, UnreadableImage):
                raise row
            rows.append(row)
        return torch.from_numpy(np.stack(rows))

    def rows(self, pictures: Iterable[Picture]) -> Iterator[Row]:
        """One for each picture, in their order."""
        # Small batches stay in the processor's cache. A thread for each batch keeps every
        # core busy, where threads inside one batch would wait on each other and on decoding.
        batches = chunks(pictures, self._batch_size)
        count = 4 * torch.get_num_threads()
        with devices.explaining_out_of_memory(self.device), devices.single_threads() as pool:
            _ = self._engine  # built once, before the threads ask for it
            if self._on_cpu:
                done = ahead(pool, lambda batch: self._rows(self._decode(batch)), batches, count)
            else:
                done = map(self._rows, ahead(pool, self._decode, batches, count))
            yield from chain.from_iterable(done)

    @property
    def _batch_size(self) -> int:
        if not self._on_cpu or self.cut == "pixels":
            return 32
        # Coarse rounding would let an image's company in a batch show in its vector.
        return 4 if self.precision == "float32" else 1

    def _decode(self, pictures: Sequence[Picture]) -> list[Row]:
        to_canvas = self.backbone.spec.preprocessing.to_canvas
        return [or_fault(lambda image: to_canvas(*image), picture) for picture in pictures]

    def _rows(self, canvases: list[Row]) -> list[Row]:
        """A fault keeps its place among the rows."""
        readable = [canvas for canvas in canvases if isinstance(canvas, np.ndarray)]
        if not readable:
            return canvases
        rows = self._run(torch.from_numpy(np.stack(readable)))
        each = iter((rows.float() if rows.dtype == torch.bfloat16 else rows).numpy())
        return [next(each) if isinstance(canvas, np.ndarray) else canvas for canvas in canvases]

    def _run(self, canvases: Tensor) -> Tensor:
        if self.cut == "pixels":
            return canvases
        bfloat16 = self.precision == "bfloat16"
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, bfloat16):
            rows = self._engine(canvases.to(self.device)).contiguous().cpu()
        return rows.half() if self.readout.unpooled else rows


@dataclass(frozen=True)
class _Extraction:
    """An extractor as a job for workers. Its pickle holds the weights, and no path to them."""

    extractor: Extractor

    def __call__(self, pictures: Iterable[Picture]) -> Iterator[Row]:
        return self.extractor.rows(pictures)

    def __reduce__(self) -> tuple[Any, ...]:
        extractor = self.extractor
        weights = None
        if extractor.backbone.weights and extractor.cut != "pixels":
            with TemporaryDirectory() as scratch:
                store_frozen(extractor.backbone, file := Path(scratch, "frozen.safetensors"))
                weights = file.read_bytes()
        backbone = Backbone(extractor.backbone.spec)
        return _on_a_worker, (replace(extractor, backbone=backbone), weights)


def _on_a_worker(extractor: Extractor, weights: bytes | None) -> _Extraction:
    spec = extractor.backbone.spec
    file = None
    if weights is not None:
        file = scratch_folder() / f"{spec.digest}.safetensors"
        with atomic(file) as draft:
            draft.write_bytes(weights)
    return _Extraction(replace(extractor, backbone=Backbone(spec, file)))


def join(outputs: Sequence[Tensor]) -> Tensor:
    """Several backbones' vectors as one, each scaled to the same length so that none drowns."""
    if len(outputs) == 1:
        return outputs[0]
    length = (sum(o.shape[1] for o in outputs) / len(outputs)) ** 0.5
    return torch.cat([length * nn.functional.normalize(o, dim=1) for o in outputs], dim=1)
