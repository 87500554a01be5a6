"""Every number of the default that bears on its accuracy. See docs/auto.md."""

from typing import NamedTuple


class Constants(NamedTuple):
    dimensions: int = 256
    """The principal components that are kept of the output. Earlier depths share as many."""
    neighbours: int = 5
    ridge: float = 1.0
    """Added to a covariance whose mean eigenvalue is 1, and to a regression on unit vectors."""
    sharpness: float = 8.0
    """Turns a cosine, or a regression's output, into a logit."""
    rounds: int = 8
    prior: float = 5.0
    """The weight of the target's class prior, times how uneven its class mix is."""
    vote: float = 4.0
    """What the clusters add to the logit of their class."""
    doubtful: float = 0.55
    clear: float = 0.7
    """Between these two, the source comes to count as clustered, and the target as recognised."""
    modes: int = 64
    """Into how many parts coarse classes are split, all together."""
    coarse: float = 0.25
    """Classes are coarse when they explain less than this share of the variance between modes."""
    correction: float = 40.0
    """The prior variance of what the answers add to the logits."""
    locality: float = 2.0
    """How fast the likeness of two images falls with their cosine, for answers and questions."""
    resistance: float = 30.0
    """As how many answers the model's labels count, where all answers narrowly overrule them."""
    source_weight: float = 0.1
    """Of a source image in the head, where a target image has 1."""

    def ramp(self, value: float) -> float:
        return min(1.0, max(0.0, (value - self.doubtful) / (self.clear - self.doubtful)))


DEFAULTS = Constants()
