"""Why the target's mean is not the source's: the domain has moved, or its class mix has changed.

Given the target's class mix, the rest of the difference is the domain's offset, and is removed.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.constants import ramp
from ida.adapting.geometry import class_means, whitening, within_scatter
from ida.adapting.sample import Subsample

_RIDGE = 2.0
_SPOILT = (0.1, 0.4)
"""The share of the fit that centring loses, from harmless to plainly wrong."""


class Shift:
    def __init__(self, sample: Subsample) -> None:
        count = len(sample.classes)
        self._target = sample.target - sample.target.mean(0)
        self._means, sizes = class_means(sample.source, sample.labels, count)
        # Between the classes, so that a common class does not shrink to the origin.
        self.centre = self._means.mean(0)
        self.source = F.normalize(sample.source - self.centre)
        self.source_mix = sizes / sizes.sum()

        scatter = within_scatter(sample.source, sample.labels, count)
        white = whitening(scatter, _RIDGE, floor=1e-5 * len(sample.source))
        prototypes = F.normalize((self._means - self.centre) @ white)
        placed = [x @ white for x in (sample.source - self.centre, sample.target - self.centre)]
        placed.append(self._target @ white)
        full, as_it_lies, centred = (float((x @ prototypes.T).amax(1).mean()) for x in placed)
        self.reach, self.centred_reach = (x / max(full, 1e-12) for x in (as_it_lies, centred))
        """How far a target image lies towards its nearest class, as a share of a source image."""

        shared, own = ((F.normalize(x) @ prototypes.T).max(1) for x in placed[1:])
        self.plain_mix = torch.bincount(shared.indices, minlength=count) / len(sample.target)
        """The shares of the nearest classes, with no offset removed."""
        loss = 1 - float(own.values.mean() / shared.values.mean().clamp_min(1e-12))
        self.mean_is_content = ramp(loss, _SPOILT)
        """1 where centring spoils the fit, as the mean of a few classes is mostly their content."""

    def offset(self, mix: Tensor) -> Tensor:
        """What to add to the target about its own mean, if it holds the classes in this mix."""
        return mix @ self._means - self.centre

    def target(self, mix: Tensor) -> Tensor:
        """The target, moved to where the source holds that mix of classes, at length 1."""
        return F.normalize(self._target + self.offset(mix))
