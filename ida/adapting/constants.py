"""Every number of the default that bears on its accuracy. See docs/auto.md."""

DIMENSIONS = 256
"""The principal components that are kept of the output. Earlier depths share as many."""
NEIGHBOURS = 5
RIDGE = 1.0
"""Added to a covariance whose mean eigenvalue is 1, and to a regression on unit vectors."""
SHARPNESS = 8.0
"""Turns a cosine, or a regression's output, into a logit."""
ROUNDS = 8
PRIOR = 5.0
"""The weight of the target's class prior, times how uneven its class mix is."""
VOTE = 4.0
"""What the clusters add to the logit of their class."""
DOUBTFUL = 0.55
CLEAR = 0.7
"""Between these two, the source comes to count as clustered, and the target as recognised."""
MODES = 64
"""Into how many parts coarse classes are split, all together."""
COARSE = 0.25
"""Classes are coarse when they explain less than this share of the variance between modes."""
CORRECTION = 40.0
"""The prior variance of what the answers add to the logits."""
LOCALITY = 2.0
"""How fast the likeness of two images falls with their cosine, for answers and questions."""
RESISTANCE = 30.0
"""As how many answers the model's labels count, where all answers narrowly overrule them."""
SOURCE_WEIGHT = 0.1
"""Of a source image in the head, where a target image has 1."""
