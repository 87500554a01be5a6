"""The labeller's constants that bear on accuracy. docs/auto.md says how they were chosen."""

from typing import NamedTuple

Ramp = tuple[float, float]
"""The values at which a weight leaves 0 and reaches 1."""


class Constants(NamedTuple):
    probe_c: float = 10.0
    """The inverse of the logistic regression's penalty."""
    clustered: Ramp = (0.55, 0.75)
    """Of the kappa between a source image's class and its neighbours'."""
    recognised: Ramp = (0.45, 0.65)
    """Of how far the target, as it lies, reaches towards the source's classes."""
    prior: float = 3.0
    """The class prior's weight, times the share of classes that draw few images."""
    vote: float = 4.0
    """What the clusters add to the logit of their class."""
    rounds: int = 8
    neighbours: int = 5
    ridge: float = 0.8
    sharpness: float = 20.0
    """Turns cosines into logits."""
    nearest: float = 0.5
    """The weight of the cosine to a class's nearest source image, beside those to its means."""


DEFAULTS = Constants()


def ramp(value: float, between: Ramp) -> float:
    return min(1.0, max(0.0, (value - between[0]) / (between[1] - between[0])))
