"""What a name stands for: a list of candidates, and the rule that keeps one without labels."""

from collections.abc import Mapping
from typing import NamedTuple

from ida.encoders.names import Cut
from ida.evidence.scores import SELECTION_SCORE
from ida.methods.registry import AUTO
from ida.project.fitting.record import Record

SELECTION_VERSION = 3
"""Raise it when the same candidates come to give another choice."""

_NOISE = 0.01
"""A lead in the score up to this tells nothing, and then the favourite is the safer bet."""


class Shortlist(NamedTuple):
    """Methods to choose among. The last is the favourite."""

    description: str
    frozen: tuple[str, ...]
    fine_tuned: tuple[str, ...]


SHORTLISTS = {
    AUTO: Shortlist(
        "combines a few candidates, or keeps one of them, without using target labels",
        # Its pseudo-labels are already a vote of candidates. No label-free score knew better when
        # to prefer source only, and IDA's losses pay only where they can reshape the backbone.
        frozen=("self-training",),
        fine_tuned=("source", "ida", "ida-plus"),
    )
}


def candidate_methods(name: str, cut: Cut) -> tuple[str, ...]:
    """A named method is a list of one."""
    shortlist = SHORTLISTS.get(name, Shortlist("", (name,), (name,)))
    return shortlist.frozen if cut == "fc7" else shortlist.fine_tuned


def select(records: Mapping[str, Record]) -> tuple[str, str]:
    """The chosen candidate, and why."""
    scores = {name: record.scores[SELECTION_SCORE] for name, record in records.items()}
    best, favourite = max(scores, key=scores.__getitem__), list(scores)[-1]
    why = "its classes agree best with those of each image's nearest neighbours"
    if best != favourite and scores[best] - scores[favourite] <= _NOISE:
        best, why = favourite, f"it is the best as a rule, and {best} does not clearly lead it"
    listed = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
    return best, f"chose {best}: {why} ({SELECTION_SCORE}: {listed})."
