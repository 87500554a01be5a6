"""`--thorough`: a run's encoder learns where to look, on a sample of its images."""

from functools import partial

import torch
from torch import Tensor

from ida.adapting import Adapter
from ida.console import log
from ida.data.domain import Domain
from ida.encoders.cache import Progress
from ida.encoders.encoder import Encoder
from ida.errors import SettingsError
from ida.fitting.run import Run
from ida.training import attention_pooling

_MOST_IMAGES = 256
"""Of the source, of the answers, and of the rest of the target. Each takes 600 kB."""


def learn_encoder(run: Run, progress: Progress | None = None) -> Encoder:
    """An encoder that has learned, or the run's own unless the answers show that this pays.

    The patches are cached as they come, so an interruption loses only the seconds of training.
    """
    encoder = run.encoder
    seed = run.seed
    if not encoder.pooling_extractor:
        raise SettingsError(
            "--thorough learns where to look in a vision transformer, such as siglip2, "
            "dinov2-small or vit-base. Use one of those, or leave --thorough out."
        )
    if (count := int((run.given >= 0).sum())) < attention_pooling.FEWEST_ANSWERS:
        log.warning(
            "--thorough needs %d training answers to tell whether it pays, and has %d, so the "
            "encoder stays as it is. Label more with `ida label`, and run it again.",
            *(attention_pooling.FEWEST_ANSWERS, count),
        )
        return encoder
    generator = torch.Generator().manual_seed(seed)

    def sampled(domain: Domain, labels: Tensor) -> attention_pooling.Images:
        order = torch.randperm(len(domain), generator=generator)
        is_labelled = labels[order] >= 0
        rows = torch.cat([order[is_labelled][:_MOST_IMAGES], order[~is_labelled][:_MOST_IMAGES]])
        sample = domain.take(rows.tolist())
        patches = encoder.patches(sample, run.workspace, progress)
        return attention_pooling.Images(run.inputs(sample), patches, labels[rows])

    source = sampled(run.source.take(run.split.trained), run.source_labels)
    known = ~run.refused
    target = sampled(run.target.take(run.target_order[known.numpy()]), run.given[known])
    names = run.name_vectors
    groups = encoder.groups
    head = partial(Adapter, class_count=len(run.classes), names=names, groups=groups, seed=seed)
    queries = attention_pooling.learn_queries(source, target, head, groups[0], encoder.device, seed)
    return encoder if queries is None else encoder.with_queries(queries)
