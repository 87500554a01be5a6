"""The few dimensions in which the default works, free of the features' unit and origin."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.geometry import principal_components

_TINY = 1e-30


class Space:
    """A linear map, so that a head that is fitted here is a head on the raw vectors too."""

    def __init__(
        self, domains: Sequence[Tensor], groups: Sequence[int], generator: torch.Generator
    ) -> None:
        """The output counts as much as all intermediate layers together."""
        sizes = torch.tensor([len(x) for x in domains])
        means = torch.stack([x.mean(0) for x in domains])
        self._origin = (sizes / sizes.sum()) @ means
        self._groups = list(groups)
        # Domains that hardly vary within have only the way between them to give the unit.
        varies = any((x != mean).any() for x, mean in zip(domains, means, strict=True))
        if sizes.sum() <= len(domains) + 1 or not varies:
            means = self._origin.expand_as(means)
        self._maps = []
        # One group of columns at a time, as a copy of all would be the fit's largest table.
        columns = zip(*(x.split(self._groups, 1) for x in (means, *domains)), strict=True)
        for depth, (centres, *parts) in enumerate(columns):
            x = torch.cat(parts)
            for rows, centre in zip(x.split(sizes.tolist()), centres, strict=True):
                rows -= centre
            share = 1 / (len(groups) - 1) if depth else 1.0
            # A few features of a block's tokens are far louder than all others.
            scale = torch.ones(x.shape[1])
            if depth:
                variance = x.square().mean(0)
                scale = (variance + 1e-6 * variance.mean() + _TINY).rsqrt()
            x *= scale
            unit = float(x.norm(dim=1).mean()) or 1.0
            count = max(1, round(share * constants.DIMENSIONS))
            basis = principal_components(F.normalize(x.div_(unit), out=x), count, generator)
            self._maps.append(scale[:, None] * basis * (share / min(2, len(groups))) ** 0.5 / unit)

    def __call__(self, x: Tensor) -> Tensor:
        parts = zip(
            x.split(self._groups, 1), self._origin.split(self._groups), self._maps, strict=True
        )
        return torch.cat([(part - origin) @ projection for part, origin, projection in parts], 1)

    @property
    def output(self) -> int:
        """How many of the first columns come from the encoder's output, and not from its depths."""
        return self._maps[0].shape[1]

    def weigh_depths(self, weight: float) -> None:
        self._maps[1:] = [weight**0.5 * projection for projection in self._maps[1:]]

    def directions(self, names: Tensor) -> Tensor:
        """Unit vectors among the output's features, as directions here."""
        placed = names @ F.normalize(self._maps[0], dim=0, eps=_TINY)
        return F.pad(placed, (0, sum(projection.shape[1] for projection in self._maps[1:])))

    def raw_head(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The head (K, D) and (K) that gives raw vectors the logits `self(x) @ weight + bias`."""
        parts = weight.split([projection.shape[1] for projection in self._maps])
        raw = torch.cat(
            [projection @ part for projection, part in zip(self._maps, parts, strict=True)]
        ).T
        return raw.contiguous(), bias - (raw.double() @ self._origin.double()).float()
