"""From vectors to class probabilities for the target, with no network trained."""

from ida.labelling.labeller import LABELLING_VERSION, PseudoLabels, label_target
from ida.labelling.sample import Hints

__all__ = ["LABELLING_VERSION", "Hints", "PseudoLabels", "label_target"]
