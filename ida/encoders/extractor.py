"""Running a backbone's frozen prefix over images, as fast as the device allows."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ida.console import log
from ida.data.domain import Sample
from ida.data.images import Picture
from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.batch_norm import fold_batch_norm
from ida.encoders.cache import SHARD_IMAGES, FeatureCache, Progress, counting
from ida.encoders.depths import Reading, Tapped, has_blocks, tower_config, usual_depths
from ida.encoders.devices import explaining_out_of_memory
from ida.encoders.engines import Precision, cpu_has, has_bfloat16, is_mkl_slow, memory_format
from ida.encoders.frozen_files import weights_digest
from ida.encoders.graph import compiled
from ida.encoders.int8 import has_int8, int8_graph
from ida.encoders.names import Cut
from ida.encoders.pointwise import with_onednn_pointwise
from ida.encoders.stages import split
from ida.encoders.threads import own_threads, set_own_threads
from ida.files import digest_of
from ida.workspace import Workspace

FEATURE_VERSION = 2
"""Raise it when the same image and weights come to give other features, on any engine."""

_CPU = torch.device("cpu")
_WORTH_A_HINT = 500


def chosen_precision(wanted: str, spec: BackboneSpec, cut: Cut, device: torch.device) -> Precision:
    """`auto` rounds only where that is measured to cost no accuracy: a wholly frozen siglip2."""
    can_int8 = device.type == "cpu" and cut == "fc7" and has_int8(spec)
    if wanted == "auto" and spec.name == "siglip2" and cut == "fc7":
        # With AMX, products are so cheap in bfloat16 that rotating and rounding would not pay.
        is_fast = has_bfloat16(device) and (not can_int8 or cpu_has("amx_bf16"))
        wanted = "bfloat16" if is_fast else "int8"
    if wanted == "bfloat16" and cut != "pixels":
        return "bfloat16"
    return "int8" if wanted == "int8" and can_int8 else "float32"


@dataclass(eq=False)
class Extractor:
    """Images to rows: the prefix's output and then each earlier depth, or canvases when the
    prefix is empty. The depths cost nothing, so one cache serves with them and without."""

    backbone: Backbone
    cut: Cut
    device: torch.device = _CPU
    precision: Precision = "float32"
    depths: tuple[int, ...] | None = None
    """None stands for the usual ones."""
    queries: Tensor | None = None
    unpooled: bool = False

    @property
    def blocks(self) -> tuple[int, ...]:
        if self.cut != "fc7":
            return ()
        return usual_depths(self.backbone.spec) if self.depths is None else self.depths

    @property
    def reading(self) -> Reading:
        return Reading(self.blocks, self.queries, self.unpooled)

    @property
    def key(self) -> str:
        spec = self.backbone.spec
        frozen = [spec.family, spec.digest, self.cut, self.precision, self.blocks]
        if self.queries is not None or self.unpooled:
            frozen.append("patches" if self.queries is None else weights_digest({"": self.queries}))
        way = spec.preprocessing.model_dump()
        return digest_of([FEATURE_VERSION, way, [] if self.cut == "pixels" else frozen])

    @cached_property
    def width(self) -> int:
        """Of the usual output."""
        if has_blocks(self.backbone.spec):
            return tower_config(self.backbone.spec)["hidden_size"]
        return self([Picture(Image.new("RGB", (1, 1)))]).shape[1]

    @property
    def further_widths(self) -> list[int]:
        return [self.width for _ in self.blocks]

    def parted(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The usual output, and the further columns if there are any."""
        return (rows[:, : self.width], rows[:, self.width :]) if self.blocks else (rows, None)

    @cached_property
    def prefix(self) -> nn.Sequential:
        """In float32, whatever the engine: for gradients, and for tracing."""
        return self._new_prefix()

    @cached_property
    def tapped(self) -> nn.Module:
        return Tapped(self.prefix, self.backbone.spec, self.reading).to(self.device)

    def _new_prefix(self) -> nn.Sequential:
        if self.cut == "pixels":
            return nn.Sequential()
        prefix = split(self.backbone, self.cut)[0]
        fold_batch_norm(prefix)
        return prefix.to(self.device, memory_format=memory_format(self.device))  # type: ignore[call-overload]

    @cached_property
    def _engine(self) -> Callable[[Tensor], Tensor]:
        spec = self.backbone.spec
        if self.precision == "int8":
            run = compiled(int8_graph(self.backbone, self.reading))
            return lambda canvas: torch.from_numpy(run(canvas.numpy())[0])
        if self.precision == "float32":
            if spec.family == "timm" and self.device.type == "cpu" and is_mkl_slow():
                return Tapped(with_onednn_pointwise(self._new_prefix()), spec, self.reading)
            return self.tapped
        # Autocast would round these weights to the same values again for every batch.
        prefix = self._new_prefix()
        for layer in prefix.modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()
        return Tapped(prefix, spec, self.reading).to(self.device)

    def cache_in(self, workspace: Workspace) -> FeatureCache:
        return FeatureCache(workspace.features, self.key)

    def embed(
        self, samples: Sequence[Sample], workspace: Workspace | None, progress: Progress | None
    ) -> Tensor:
        if workspace is None:
            with counting(self._label, len(samples), progress) as counted:
                return torch.from_numpy(np.concatenate(list(map(counted, self._arrays(samples)))))
        self.fill(cache := self.cache_in(workspace), samples, progress=progress)
        rows = torch.from_numpy(cache.read(samples))
        if not self.blocks:
            self.width = rows.shape[1]  # which spares building the backbone to find it
        return rows

    def fill(
        self,
        cache: FeatureCache,
        samples: Sequence[Sample],
        at_once: int = SHARD_IMAGES,
        progress: Progress | None = None,
    ) -> int:
        spec = self.backbone.spec
        is_slow = spec.family == "transformers" and self.device.type == "cpu"
        if is_slow and (count := len(cache.missing(samples))) > _WORTH_A_HINT:
            log.info(
                "%s reads %d images once. --backbone resnet18 is several times as fast, and "
                "less accurate.",
                *(spec.name, count),
            )
        return cache.fill(samples, self._arrays, self._label, at_once, progress)

    @property
    def _label(self) -> str:
        return f"{self.backbone.spec.name} features"

    def _arrays(self, samples: Sequence[Sample]) -> Iterator[NDArray[Any]]:
        return (batch.numpy() for batch in self.batches([sample.picture for sample in samples]))

    def __call__(self, pictures: Sequence[Picture]) -> Tensor:
        """The usual output alone."""
        return self.parted(torch.cat(list(self.batches(pictures))))[0]

    def batches(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        """The rows in order, a batch at a time."""
        # Small batches stay in the processor's cache. A thread for each batch keeps every
        # core busy, where threads inside one batch would wait on each other and on decoding.
        on_cpu, size = self.device.type == "cpu", self._batch_size
        chunks = [pictures[i : i + size] for i in range(0, len(pictures), size)]
        with (
            explaining_out_of_memory(self.device),
            ThreadPoolExecutor(own_threads(), initializer=lambda: set_own_threads(1)) as pool,
        ):
            _ = self._engine  # built once, before the threads ask for it
            if on_cpu:
                yield from pool.map(lambda chunk: self._run(self._decode(chunk)), chunks)
            else:
                yield from map(self._run, pool.map(self._decode, chunks))

    @property
    def _batch_size(self) -> int:
        if self.device.type != "cpu" or self.cut == "pixels":
            return 32
        # Coarse rounding would let an image's company in a batch show in its vector.
        return 4 if self.precision == "float32" else 1

    def _decode(self, pictures: Sequence[Picture]) -> Tensor:
        to_canvas = self.backbone.spec.preprocessing.to_canvas
        return torch.from_numpy(np.stack([to_canvas(*picture) for picture in pictures]))

    def _run(self, canvases: Tensor) -> Tensor:
        if self.cut == "pixels":
            return canvases
        bfloat16 = self.precision == "bfloat16"
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, bfloat16):
            rows = self._engine(canvases.to(self.device)).contiguous().cpu()
        return rows.half() if self.unpooled else rows


def join(outputs: Sequence[Tensor]) -> Tensor:
    """Several backbones' vectors as one, each scaled to the same length so that none drowns."""
    if len(outputs) == 1:
        return outputs[0]
    length = (sum(o.shape[1] for o in outputs) / len(outputs)) ** 0.5
    return torch.cat([length * nn.functional.normalize(o, dim=1) for o in outputs], dim=1)
