"""`auto` on a backbone that trains: its candidates, and the rule that keeps one without labels."""

from collections.abc import Mapping

AUTO = "auto"
"""The default. It is no method of the trainer's."""
CANDIDATES = ("source", "ida", "ida-plus")
"""The last is the favourite. IDA's losses pay only where they can reshape the backbone."""
SELECTION_VERSION = 4
"""Raise it when the same candidates come to give another choice."""

_NOISE = 0.01
"""A lead in the score up to this tells nothing, and then the favourite is the safer bet."""


def select(scores: Mapping[str, float]) -> tuple[str, str]:
    """The chosen candidate, and why."""
    best = max(scores, key=scores.__getitem__)
    favourite = list(scores)[-1]
    why = "its classes agree best with those of each image's nearest neighbours"
    if best != favourite and scores[best] - scores[favourite] <= _NOISE:
        best, why = favourite, f"it is the best as a rule, and {best} does not clearly lead it"
    listed = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
    return best, f"{AUTO} chose {best}: {why} ({listed})."
