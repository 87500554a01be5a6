"""The logits that the Gaussian process starts from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.geometry import Regression
from ida.adapting.subset import Subset


def prior_logits(sample: Subset, labels: Tensor, count: int) -> Tensor:
    """`labels` are the rows' answers among `count` classes, or negative. The last class is "none
    of these". A class that neither the source nor an answer shows is impossible."""
    labelling = sample.labelling
    answered = labels[labels >= 0]
    prior_logits = sample.belief * (labelling.logits - labelling.logits.mean(1, keepdim=True))
    logits = torch.full([len(labels), count], -torch.inf)
    logits[:, labelling.classes] = prior_logits
    for new in answered[~torch.isin(answered, labelling.classes)].unique():
        logits[:, new] = _new_class(sample, prior_logits.amax(1), labels == new)
    logits[sample.set_aside, -1] = prior_logits[sample.set_aside].amax(1) + 2
    if len(answered):
        share = len(answered) / (len(answered) + len(sample.source))
        logits += constants.PROBE * share * labelling.linear * _probe(sample, labels, count)
    return logits


def _new_class(sample: Subset, best: Tensor, is_answered: Tensor) -> Tensor:
    """The logits of a class that the source lacks, against the `best` one's of each row.

    Its images are probably strange, and taken for the same classes as the answered ones were. In
    rows that were set aside as unknown, it leads.
    """
    p = sample.labelling.logits.softmax(1)
    overlap = (p @ p[is_answered].amax(0)).clamp_max(1)
    start = (overlap - 1 / 2) * best + sample.strangeness.clamp_max(1)
    return start.where(~sample.set_aside, best + 1)


def _probe(sample: Subset, labels: Tensor, count: int) -> Tensor:
    """A regression on the source and the answers together, in which all classes count alike. So a
    rare class keeps what its source images say, while answers pile up for the common ones."""
    rows = (labels >= 0).nonzero()[:, 0]
    classes = torch.cat([sample.labels, labels[rows]])
    sizes = classes.bincount()
    weights = len(classes) / (sizes > 0).sum() / sizes[classes]
    x = torch.cat([sample.source, sample.target[rows]])
    regression = Regression(x, constants.FINE_RIDGE, weights)
    wanted = F.one_hot(classes, count).float()
    weight, bias = regression.solve(wanted)
    outputs = sample.target @ weight + bias
    # An answer must not vouch for itself.
    target_rows = slice(len(sample.source), None)
    leverages = regression.leverages(target_rows)[:, None]
    outputs[rows] = (outputs[rows] - leverages * wanted[target_rows]) / (1 - leverages).clamp_min(
        1e-3
    )
    return outputs
