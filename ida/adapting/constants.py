"""Every number of the default that bears on its accuracy. See docs/design.md."""

DIMENSIONS = 256
"""The principal components that are kept of the output. Intermediate layers share as many."""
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
LOCALITY = 2.0
"""How fast the likeness of two images falls with their cosine, for answers and questions."""
CORRECTION = 70.0
"""The prior variance of what the answers add to the logits."""
RENAMING = 3.0
"""Times that variance, what a whole class may move by where all its answers overrule it alike."""
SLIPS = 0.08
"""The share of answers that is taken to be wrong, before any is seen."""
SCEPTICISM = 3.0
"""An answer weighs as much as the probability that it is right, to this power."""
PROBE = 32.0
"""Turns the output of the probe on the source and the answers into a logit."""
FINE_RIDGE = 0.3
"""Of that probe, and of the linear function that tells how strange an image is."""
RESISTANCE = 0.5
"""The silent images that bear witness against each correction, at even odds on the model."""
CURIOSITY = 1.0
"""How far questions go after strange images, where doubt has 1."""
SOURCE_WEIGHT = 0.1
"""Of a source image in the head, where a target image has 1."""
ANSWER_WEIGHT = 4.0
"""What an answer adds to its image's weight there, where the other answers bear it out."""
BALANCE = 0.75
"""In a taught head, an image weighs as much as its class's size to the minus this power."""
TAUGHT_SOURCE = 0.6
"""The least weight of each class's source images in a taught head, against its target images."""
PARENT = 2.0
"""The weight of a parent's logits in a target that has drifted, beside the new labelling's."""
HALF_TAUGHT = 5.0
"""The answers with which the head is halfway from an untaught one to a taught one."""
