"""Labels for the target from its own structure, with no classifier trained on the source."""

from ida.labelling.labeller import label_target

__all__ = ["label_target"]
