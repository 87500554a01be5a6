"""A domain as training reads it: the frozen prefix's output, through the cache."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ida.console import log
from ida.data.cache import FeatureCache
from ida.data.domain import Domain, Sample
from ida.models.backbones import Backbone, find_backbones
from ida.models.extractor import Extractor, join
from ida.runs.settings import RunSettings
from ida.training.devices import explaining_out_of_memory, find_device, uses_bfloat16
from ida.workspace import Workspace

_WORTH_A_HINT = 500


def extractors(settings: RunSettings, backbones: Sequence[Backbone] = ()) -> list[Extractor]:
    """For the backbones that the settings name, unless a saved model brings its own."""
    device = find_device(settings.device)
    bfloat16 = uses_bfloat16(settings.precision, device)
    backbones = backbones or find_backbones(settings.backbone, settings.weights)
    return [Extractor(backbone, settings.frozen_to, device, bfloat16) for backbone in backbones]


def cache_features(
    samples: Sequence[Sample], parts: Sequence[Extractor], workspace: Workspace
) -> int:
    """Compute what the cache lacks, and return how many images that was."""
    computed = 0
    for extractor in parts:
        cache, spec = FeatureCache(workspace.features, extractor.key), extractor.backbone.spec
        slow = spec.family == "transformers" and extractor.device.type == "cpu"
        if slow and (count := len(cache.missing(samples))) > _WORTH_A_HINT:
            log.info(
                "%s reads %d images once. --backbone resnet18 is several times as fast, and "
                "less accurate.",
                *(spec.name, count),
            )
        with explaining_out_of_memory(extractor.device):
            computed += cache.fill(samples, partial(_compute, extractor), f"{spec.name} features")
    return computed


def _compute(extractor: Extractor, samples: Sequence[Sample]) -> Iterator[NDArray[Any]]:
    for batch in extractor.batches([(sample.path, sample.tint) for sample in samples]):
        yield batch.numpy()


def outputs_of(domain: Domain, parts: Sequence[Extractor], workspace: Workspace) -> list[Tensor]:
    """Of each backbone."""
    cache_features(domain.samples, parts, workspace)
    caches = [FeatureCache(workspace.features, extractor.key) for extractor in parts]
    return [torch.from_numpy(cache.read(domain.samples)) for cache in caches]


def inputs_of(domain: Domain, parts: Sequence[Extractor], workspace: Workspace) -> Tensor:
    if domain.vectors is not None:
        return torch.from_numpy(domain.vectors)
    return join(outputs_of(domain, parts, workspace))
