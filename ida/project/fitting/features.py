"""A domain as training reads it: the frozen prefix's output, through the cache."""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ida.console import log
from ida.data.domain import Domain, Sample
from ida.encoders.backbones import BackboneSpec, find_backbones
from ida.encoders.cache import SHARD_IMAGES, FeatureCache
from ida.encoders.devices import explaining_out_of_memory, find_device, uses_bfloat16
from ida.encoders.engines import Precision, cpu_has, has_bfloat16
from ida.encoders.extractor import Extractor, join
from ida.encoders.int8 import has_int8
from ida.errors import SettingsError
from ida.project.fitting.settings import RunSettings
from ida.workspace import Workspace

_WORTH_A_HINT = 500


def extractors(settings: RunSettings) -> list[Extractor]:
    device, backbones = (
        find_device(settings.device),
        find_backbones(settings.backbone, settings.weights),
    )
    precisions = [_precision(settings, backbone.spec, device) for backbone in backbones]
    if settings.precision == "int8" and "int8" not in precisions:
        raise SettingsError(
            "precision=int8 runs a wholly frozen SigLIP, such as siglip2, on a CPU. "
            "Set precision=auto, or device=cpu with that backbone and no 'cut'."
        )
    pairs = zip(backbones, precisions, strict=True)
    return [Extractor(backbone, settings.frozen_to, device, own) for backbone, own in pairs]


def with_default_precision(settings: RunSettings, given: Container[str] = ()) -> RunSettings:
    """For users' own images. Other frozen backbones than the default on a CPU stay in float32,
    so that their caches stay valid. `given` names the settings that the user chose."""
    if "precision" in given:
        return settings
    on_cpu = find_device(settings.device).type == "cpu"
    frozen_default = settings.backbone == "siglip2" and settings.frozen_to == "fc7"
    if settings.cut == "pixels" or (frozen_default and on_cpu):
        return settings
    return settings.model_copy(update={"precision": "float32"})


def _precision(settings: RunSettings, spec: BackboneSpec, device: torch.device) -> Precision:
    if device.type == "cpu" and settings.frozen_to == "fc7" and has_int8(spec):
        # Its cost in accuracy is measured for siglip2 alone. With AMX, products are so cheap in
        # bfloat16 that rotating and rounding would cost about what they save.
        pays = spec.name == "siglip2" and not (has_bfloat16(device) and cpu_has("amx_bf16"))
        if settings.precision == "int8" or (settings.precision == "auto" and pays):
            return "int8"
    return "bfloat16" if uses_bfloat16(settings.precision, device) else "float32"


def cache_features(
    samples: Sequence[Sample],
    parts: Sequence[Extractor],
    workspace: Workspace,
    at_once: int = SHARD_IMAGES,
) -> int:
    """Compute what the cache lacks, and return how many images that was."""
    return sum(_fill(FeatureCache(workspace.features, e.key), samples, e, at_once) for e in parts)


def _fill(
    cache: FeatureCache,
    samples: Sequence[Sample],
    extractor: Extractor,
    at_once: int = SHARD_IMAGES,
) -> int:
    spec, device = extractor.backbone.spec, extractor.device
    if (
        (count := len(cache.missing(samples))) > _WORTH_A_HINT
        and spec.family == "transformers"
        and device.type == "cpu"
    ):
        log.info(
            "%s reads %d images once. --backbone resnet18 is several times as fast, and "
            "less accurate.",
            *(spec.name, count),
        )
    with explaining_out_of_memory(device):
        return cache.fill(samples, partial(_compute, extractor), f"{spec.name} features", at_once)


def _compute(extractor: Extractor, samples: Sequence[Sample]) -> Iterator[NDArray[Any]]:
    for batch in extractor.batches([sample.picture for sample in samples]):
        yield batch.numpy()


def outputs_of(domain: Domain, parts: Sequence[Extractor], workspace: Workspace) -> list[Tensor]:
    """Of each backbone."""
    outputs = []
    for extractor in parts:
        _fill(cache := FeatureCache(workspace.features, extractor.key), domain.samples, extractor)
        outputs.append(extractor.parted(torch.from_numpy(cache.read(domain.samples)))[0])
    return outputs


def inputs_of(domain: Domain, parts: Sequence[Extractor], workspace: Workspace) -> Tensor:
    if domain.vectors is not None:
        return torch.from_numpy(domain.vectors)
    return join(outputs_of(domain, parts, workspace))
