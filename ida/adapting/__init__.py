"""From vectors to a linear head for the target, with no network trained."""

from ida.adapting.adapter import LABELLING_VERSION, Adapter
from ida.adapting.answers import Answers
from ida.adapting.fit import Fit

__all__ = ["LABELLING_VERSION", "Adapter", "Answers", "Fit"]
