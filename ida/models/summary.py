"""What a model remembers of its two domains: means and a spread, and nothing of any one image.

It scores how unfamiliar an image is, stands in for the source when the model is adapted again,
and is what `ida monitor` compares new images with. `summarising.py` makes it.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

SOURCE, CORE, FRINGE = range(3)
"""A class's three means: of its source images, moved onto the target; of the clearer half of its
target images; and of the other half."""

BATCH = 1024
_STAND_INS = 2048
_LEAST_STAND_INS = 10


@dataclass(frozen=True, eq=False)
class Summary:
    origin: Tensor
    scale: Tensor
    """Means and axes are kept as (x - origin) * scale, which half precision holds in any unit."""
    means: Tensor
    """(3, classes, width). No image is in two means, here or below."""
    sizes: Tensor
    """(3, classes): the images behind each mean; 0 where there is none."""
    taught: Tensor
    """For each class, whether a person has labelled a target image of it."""
    others: Tensor
    other_sizes: Tensor
    """The mean of the target's images that are in no other, if they are enough."""
    refused: Tensor
    bars: Tensor
    """A mean around each image that a person called "none of these", and how much nearer to it
    than to any class an image must lie to be `unknown`."""
    axes: Tensor
    noise: Tensor
    """The spread within a class: its main directions, and a column's deviation beside them."""
    name_rows: Tensor
    """A vector for each class's name, with no columns where the backbone reads no text."""
    weights: Tensor
    """Of the three similarities."""
    threshold: Tensor
    counts: Tensor
    usual: Tensor
    """For each class, the target's images predicted as it, and the unfamiliarity that few pass."""
    unfamiliar_share: Tensor
    readout: Tensor | None = None
    """Weights for a vector and then a bias. They add what the means cannot tell of how unfamiliar
    an image is. A model of format 3 has none."""

    @property
    def names(self) -> Tensor | None:
        return self.name_rows if self.name_rows.numel() else None

    def tensors(self) -> dict[str, Tensor]:
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def placed(self, x: Tensor) -> Tensor:
        """About the middle of the classes, with each group of columns at its weight."""
        return (x.cpu().float() - self.origin) * self.scale

    def vectors(self, placed: Tensor) -> Tensor:
        """Stored rows, in the encoder's own units."""
        return placed.float() / self.scale + self.origin

    @cached_property
    def prototypes(self) -> Tensor:
        """(2, classes, width): each class by its source, unless answers overrule that, and by its
        target. Either stands in where the other is missing."""
        (source, core) = self.means[:2].float()
        (has_source, has_core) = self.sizes[:2] > 0
        is_astray = (core @ F.normalize(source).T).argmax(1) != torch.arange(len(core))
        overruled = has_core & ((self.taught & is_astray) | ~has_source)
        first = torch.where(overruled[:, None], core, source)
        second = torch.where(has_core[:, None], core, source)
        return F.normalize(torch.stack([first, second]), dim=2)

    def similarities(self, placed: Tensor) -> Tensor:
        """(3, N, classes): the cosines to each class's two prototypes, and to its name."""
        to_means = F.normalize(placed) @ self.prototypes.transpose(1, 2)
        if self.names is None:
            return torch.cat([to_means, torch.zeros_like(to_means[:1])])
        to_names = F.normalize(placed[:, : self.names.shape[1]]) @ self.names.float().T
        return torch.cat([to_means, to_names[None]])

    def class_scores(self, similarities: Tensor) -> Tensor:
        """About 1 for a clear image's own class."""
        return (self.weights[:, None, None] * similarities).sum(0)

    def refusals(self, placed: Tensor, similarities: Tensor) -> Tensor:
        """(N, refused): how much nearer each row lies to that mean than to any class."""
        to_refused = F.normalize(placed) @ F.normalize(self.refused.float()).T
        return to_refused - similarities[1].amax(1, keepdim=True)

    def read_out(self, x: Tensor) -> Tensor | float:
        if self.readout is None:
            return 0.0
        return x.cpu().float() @ self.readout[:-1] + self.readout[-1]

    def unfamiliarity(self, x: Tensor) -> Tensor:
        """For each vector on its own: about 0 for a clear image, and 1 for a stranger."""
        return torch.cat([self.batch_unfamiliarity(batch) for batch in x.split(BATCH)])

    def batch_unfamiliarity(self, x: Tensor) -> Tensor:
        similarities = self.similarities(placed := self.placed(x))
        score = 1 - self.class_scores(similarities).amax(1) + self.read_out(x)
        if not len(self.refused):
            return score
        past_bar = (self.refusals(placed, similarities) - self.bars).amax(1)
        return torch.maximum(score, self.threshold + past_bar)

    def deviations(self, count: int, seed: int) -> Tensor:
        """Random ones, of images from the mean of their class."""
        generator = torch.Generator().manual_seed(seed)
        along = torch.randn(count, len(self.axes), generator=generator) @ self.axes.float()
        return along + torch.randn(along.shape, generator=generator) * self.noise

    def stand_in_source(self, seed: int) -> tuple[Tensor, Tensor]:
        """Vectors drawn from the statistics, and their classes. A class with no mean has none.

        Once a person has taught the model, the target as the model labels it holds what the
        answers said. Before that, its labels are only guesses, and the source is the better one.
        """
        sizes = self.sizes.clone()
        if self.taught.any():
            sizes[SOURCE, sizes[CORE] > 0] = 0
        else:
            sizes[CORE:, sizes[SOURCE] > 0] = 0
        counts = (sizes * min(1, _STAND_INS / max(1, int(sizes.sum())))).long()
        counts = torch.where(sizes > 0, counts.clamp_min(_LEAST_STAND_INS), 0).flatten()
        cells = torch.repeat_interleave(counts)
        spread = self.deviations(len(cells), seed)
        # The draw's own means would only blur the true ones.
        totals = spread.new_zeros(len(counts), len(self.origin)).index_add_(0, cells, spread)
        spread -= totals[cells] / counts[cells, None]
        return self.vectors(self.means.flatten(0, 1)[cells] + spread), cells % len(self.taught)
