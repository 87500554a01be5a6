"""Running a backbone's frozen prefix over images, as fast as the device allows."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ida.data.images import Picture
from ida.encoders.backbones import Backbone
from ida.encoders.batch_norm import fold_batch_norm
from ida.encoders.engines import Precision, is_mkl_slow, memory_format
from ida.encoders.int8 import INT8_VERSION, Int8Siglip
from ida.encoders.names import Cut
from ida.encoders.pointwise import with_onednn_pointwise
from ida.encoders.stages import split
from ida.files import digest_of

FEATURE_VERSION = 1
"""Raise it when the same image and weights come to give other features."""

_CPU = torch.device("cpu")
_IN_KEY = {"float32": False, "bfloat16": True, "int8": f"int8-{INT8_VERSION}"}


class Extractor:
    """Images to what training reads: the prefix's output, or canvases when it is empty."""

    def __init__(
        self,
        backbone: Backbone,
        cut: Cut,
        device: torch.device = _CPU,
        precision: Precision = "float32",
    ) -> None:
        self.backbone, self.cut, self.device = backbone, cut, device
        self.precision: Precision = "float32" if cut == "pixels" else precision

    @property
    def key(self) -> str:
        spec = self.backbone.spec
        frozen = [spec.family, spec.digest, self.cut, _IN_KEY[self.precision]]
        return digest_of(
            [
                FEATURE_VERSION,
                spec.preprocessing.model_dump(),
                [] if self.cut == "pixels" else frozen,
            ]
        )

    @cached_property
    def prefix(self) -> nn.Module:
        """In float32, whatever the engine: for gradients, and for tracing."""
        return self._new_prefix()

    def _new_prefix(self) -> nn.Module:
        prefix = split(self.backbone, self.cut)[0]
        fold_batch_norm(prefix)
        return prefix.to(self.device, memory_format=memory_format(self.device))  # type: ignore[call-overload]

    @cached_property
    def _engine(self) -> Callable[[Tensor], Tensor]:
        if self.precision == "int8":
            return Int8Siglip(self.backbone)
        if self.precision == "float32":
            if self.backbone.spec.family == "timm" and self.device.type == "cpu" and is_mkl_slow():
                return with_onednn_pointwise(self._new_prefix())
            return self.prefix
        # Autocast would round these weights to the same values again for every batch.
        prefix = self._new_prefix()
        for layer in prefix.modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()
        return prefix

    def __call__(self, pictures: Sequence[Picture]) -> Tensor:
        return torch.cat(list(self.batches(pictures)))

    def batches(self, pictures: Sequence[Picture]) -> Iterator[Tensor]:
        """The output in order, a batch at a time."""
        # Small batches stay in the processor's cache. A thread for each batch keeps every
        # core busy, where threads inside one batch would wait on each other and on decoding.
        work = self._decode_and_run if self.device.type == "cpu" else self._decode
        size = self._batch_size
        chunks = [pictures[i : i + size] for i in range(0, len(pictures), size)]
        if self.cut != "pixels":
            _ = self._engine  # built once, before the threads ask for it
        threads = torch.get_num_threads()
        try:
            with ThreadPoolExecutor(threads, initializer=lambda: torch.set_num_threads(1)) as pool:
                for batch in pool.map(work, chunks):
                    yield batch if self.device.type == "cpu" else self._run(batch)
        finally:
            torch.set_num_threads(threads)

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
        pixels = self.backbone.spec.preprocessing.centre(canvases.to(self.device))
        bfloat16 = self.precision == "bfloat16"
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, bfloat16):
            return self._engine(pixels).float().contiguous().cpu()

    def _decode_and_run(self, pictures: Sequence[Picture]) -> Tensor:
        return self._run(self._decode(pictures))


def join(outputs: Sequence[Tensor]) -> Tensor:
    """Several backbones' vectors as one, each scaled to the same length so that none drowns."""
    if len(outputs) == 1:
        return outputs[0]
    length = (sum(o.shape[1] for o in outputs) / len(outputs)) ** 0.5
    return torch.cat([length * nn.functional.normalize(o, dim=1) for o in outputs], dim=1)
