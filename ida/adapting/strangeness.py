"""How likely each target image is to be of a class that the source lacks.

It reads the source's evidence about an image, and never the target's own class means: a cluster of
unknown images would be taken into one of those, and then look familiar.
"""

import torch
from torch import Tensor

from ida.adapting.labeller import Labelling
from ida.adapting.neighbours import class_similarities, nearest


def strangeness(labelling: Labelling, labels: Tensor) -> Tensor:
    """In standard deviations over the target. `labels` are the source's."""
    graph = labelling.graph
    classes = labels.unique(return_inverse=True)[1]
    similarities = class_similarities(graph.whitened, graph.source, classes)
    familiarity = torch.zeros(len(similarities))
    for scores in (labelling.probe, similarities, labelling.logits):
        best = scores.topk(min(2, scores.shape[1])).values
        familiarity += _standardised(best[:, 0]) + _standardised(best[:, 0] - best[:, -1])
    # An odd image of a known class stands alone, and a class that is unknown comes as a group.
    group = nearest(graph.whitened, graph.whitened, 1 + 2 * graph.neighbours.shape[1])
    return _standardised(-familiarity[group].mean(1))


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0).clamp_min(1e-6)
