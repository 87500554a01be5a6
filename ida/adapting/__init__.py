"""From vectors to class probabilities for the target, with no network trained."""

from ida.adapting.adapter import Adapter, Fit
from ida.adapting.labeller import LABELLING_VERSION, PseudoLabels, label_target
from ida.adapting.sample import Hints

__all__ = ["LABELLING_VERSION", "Adapter", "Fit", "Hints", "PseudoLabels", "label_target"]
