"""A person's answers, row by row, and how each came about."""

from typing import NamedTuple

import torch
from torch import Tensor

UNANSWERED = -1
NONE_OF_THESE = -2


class Answers(NamedTuple):
    """Each field has an entry for every row of the target."""

    classes: Tensor
    """The number of a class, `NONE_OF_THESE` or `UNANSWERED`."""
    volunteered: Tensor
    """Nobody asked about the image, so it may have been sent because the model got it wrong."""
    confirmed: Tensor
    """A person has looked again, and given the same answer."""
    labellers: Tensor
    """The same number for the same person."""

    @classmethod
    def asked(cls, classes: Tensor) -> "Answers":
        """One person's answers to the model's questions."""
        no = torch.zeros(len(classes), dtype=torch.bool)
        return cls(classes.cpu(), no, no.clone(), torch.zeros(len(classes), dtype=torch.long))

    @property
    def is_given(self) -> Tensor:
        return self.classes != UNANSWERED

    def take(self, rows: Tensor) -> "Answers":
        return Answers(*(field[rows] for field in self))
