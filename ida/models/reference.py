"""What a model remembers of its two domains: a bounded sample of vectors, and no images.

It scores how unfamiliar an image is, stands in for the source when the model is adapted again,
and is what `ida monitor` compares new images with.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

REFERENCE_FORMAT = 1

_NEIGHBOURS, _MUTUAL_WITHIN = 5, 10
_OWN_WEIGHT = 2.0
"""Of an image's own class scores, where each neighbour's have 1."""
_CHUNK = 1024


@dataclass(frozen=True, eq=False)
class Reference:
    origin: Tensor
    unit: Tensor
    """Vectors are kept as (x - origin) / unit, which half precision holds in any unit."""
    source: Tensor
    source_labels: Tensor
    target: Tensor
    target_centre: Tensor
    names: Tensor
    """A vector for each class's name; 0 where the backbone has no text tower."""
    probe: Tensor
    probe_bias: Tensor
    weights: Tensor
    """Of the three similarities."""

    def tensors(self) -> dict[str, Tensor]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"format": torch.tensor(REFERENCE_FORMAT), **own}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        return cls(**{field.name: tensors[field.name] for field in fields(cls)})

    def vectors(self, stored: Tensor) -> Tensor:
        """Stored rows, as the encoder gave them."""
        return stored.float() * self.unit + self.origin

    def placed(self, x: Tensor) -> Tensor:
        """Target vectors about the target's centre, at length 1."""
        return F.normalize((x.cpu().float() - self.origin) / self.unit - self.target_centre)

    @cached_property
    def placed_target(self) -> Tensor:
        return F.normalize(self.target.float() - self.target_centre)

    def similarities(self, placed: Tensor) -> Tensor:
        """(3, N, classes): to each class's nearest source image, by the probe, and to its name."""
        labels = self._source_columns.expand(len(placed), -1)
        nearest = placed.new_full((len(placed), len(self.names)), -1)
        nearest.scatter_reduce_(1, labels, placed @ self._placed_source.T, "amax")
        return torch.stack([nearest, placed @ self.probe + self.probe_bias, placed @ self.names.T])

    def class_scores(self, x: Tensor) -> Tensor:
        """How well each class fits each vector: about 1 for a typical image's own class.

        Close images of the reference have a say, which steadies the score. An image that is
        unlike all of them has none, so a novelty is not pulled towards the known.
        """
        target, (scores, radii), parts = self.placed_target, self._neighbours, []
        for placed in map(self.placed, x.split(_CHUNK)):
            cosines, near = (placed @ target.T).topk(min(_NEIGHBOURS, len(target)))
            say = (cosines >= radii[near] - 1e-3).float()[..., None]
            total = _OWN_WEIGHT * self._own_scores(placed) + (say * scores[near]).sum(1)
            parts.append(total / (_OWN_WEIGHT + say.sum(1)))
        return torch.cat(parts)

    def unfamiliarity(self, x: Tensor) -> Tensor:
        """For each vector on its own. Higher is less familiar."""
        return 1 - self.class_scores(x).amax(1)

    def _own_scores(self, placed: Tensor) -> Tensor:
        return torch.einsum("s,snk->nk", self.weights, self.similarities(placed))

    @cached_property
    def _source_columns(self) -> Tensor:
        # A student may know no image of a class, and the probe and the names then lack it too.
        return self.source_labels.unique(return_inverse=True)[1]

    @cached_property
    def _placed_source(self) -> Tensor:
        return F.normalize(self.source.float())

    @cached_property
    def _neighbours(self) -> tuple[Tensor, Tensor]:
        """Each reference target row's class scores, and the cosine within which it has a say."""
        target = self.placed_target
        # Few enough that most neighbours can be of its class.
        within = min(_MUTUAL_WITHIN, len(target) // len(self.names) // 2) + 1
        return self._own_scores(target), (target @ target.T).topk(within).values[:, -1]
