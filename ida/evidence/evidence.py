"""What a trained network shows of both domains. It holds no label for evaluation."""

from typing import NamedTuple

from torch import Tensor

from ida.adapting import Fit, PseudoLabels
from ida.methods.base import TrainingSet
from ida.models.inference import Outputs, outputs_from_encodings
from ida.models.network import Network


class Evidence(NamedTuple):
    source_x: Tensor
    """x = E(input): the cached features themselves, where the whole backbone is frozen."""
    target_x: Tensor
    source: Outputs
    target: Outputs
    source_labels: Tensor
    pseudo_labels: PseudoLabels
    given: Tensor | None = None
    """The target labels that trained, with -1 for the other rows."""


def gather_evidence(network: Network, data: TrainingSet) -> Evidence:
    source_x, target_x = (x.cpu() for x in data.encode(network))
    source, target = (outputs_from_encodings(network, x) for x in (source_x, target_x))
    pseudo_labels = data.pseudo_labels_from(source_x, target_x)
    return Evidence(
        source_x,
        target_x,
        source,
        target,
        data.source_labels.cpu(),
        pseudo_labels,
        data.hints.given,
    )


def evidence_of(fit: Fit, logits: Tensor | None = None) -> Evidence:
    logits = fit.target @ fit.weight.T + fit.bias if logits is None else logits
    source = Outputs(fit.source, fit.source @ fit.weight.T + fit.bias)
    target = Outputs(fit.target, logits)
    return Evidence(fit.source, fit.target, source, target, fit.labels, fit.pseudo, fit.given)
