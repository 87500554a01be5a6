"""IDA: train F to ignore what changes when a sample is mixed with another of its class.

Equation numbers are the paper's. docs/paper.md lists each reading that the paper leaves open.
Counterfactuals have the shape (2, 2B, ...): [0] holds SS then TT, and [1] holds ST then TS.
"""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ida.encoders.backbones import CUTS
from ida.encoders.names import Cut
from ida.errors import SettingsError
from ida.methods.base import Batch, Losses, Method, MethodSettings, TrainingSet, Width
from ida.methods.parts import domain_losses, entropy, mlp, ramp, reverse_gradient, squared_distances
from ida.models.inference import evaluating
from ida.models.network import Network

Consistency = Literal["features", "l1p", "l2p", "kl"]


class IdaSettings(MethodSettings):
    layer: Literal["conv5", "fc6", "fc7"] = "fc7"
    """Where samples are mixed: at or after the backbone's cut."""
    consistency: Consistency = "features"
    """Eq. 3 on the features, or L1, L2 or KL on the probabilities, which have no margin term."""
    beta: NonNegativeFloat = 0.1
    """The intervention loss's weight, as a share of the ramp gamma."""
    margin: NonNegativeFloat = 9.0
    """t_d: how far F keeps from the counterfactuals of other classes."""
    reversal: NonNegativeFloat = 1.0
    """The domain loss's reversed gradient, as a share of gamma."""
    learn_gate: bool = True
    """False fixes the gate at 0.5."""
    certainty: bool = True
    """False weights all samples alike."""
    hidden: Width = 256
    """Units in each hidden layer of the gate and the discriminator."""

    def check(self, cut: Cut) -> None:
        if CUTS.index(self.layer) < CUTS.index(cut):
            raise SettingsError(
                f"IDA cannot intervene at {self.layer}: the backbone is frozen up to {cut}. "
                f"Set cut={self.layer}."
            )


def draw_partners(labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each of the 2B rows, a partner of its class from its own domain and from the other.

    Returns the partners' rows and whether they exist, both (2, 2B). A row that is alone in
    its domain partners itself; so does one whose class the other domain lacks, and it is masked.
    """
    rows = torch.arange(len(labels), device=labels.device)
    size = len(labels) // 2
    # One draw for each pair: the highest draw among the same class is a uniform choice.
    draws = (1 + torch.rand(len(labels), len(labels), device=labels.device)).fill_diagonal_(0.5)
    best, within = (draws * (labels[:, None] == labels)).view(-1, 2, size).max(2)
    domain = torch.stack([rows // size, 1 - rows // size])
    exists = best.T.gather(0, domain) > 0
    return torch.where(exists, within.T.gather(0, domain) + size * domain, rows), exists


def _channels(x: Tensor) -> Tensor:
    """A vector for each sample: maps (N, C, H, W) and tokens (N, T, C) are averaged."""
    return x if x.ndim == 2 else x.mean((2, 3) if x.ndim == 4 else 1)


class Gate(nn.Module):
    """a = sigmoid(W([x, x_partner])), with one value for each of x's channels."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, hidden)
        self.partner = nn.Linear(width, hidden, bias=False)
        self.second = nn.Linear(hidden, width)

    def forward(self, x: Tensor, partners: Tensor) -> Tensor:
        # W [x, x'] = W1 x + W2 x', so the first layer runs once a sample, not once a pair.
        vectors = _channels(x)
        hidden = (self.own(vectors) + _rows(self.partner(vectors), partners)).relu_()
        a = self.second(hidden.flatten(0, 1)).sigmoid_().unflatten(0, partners.shape)
        return a if x.ndim == 2 else a[..., None, None] if x.ndim == 4 else a[:, :, None]


def _rows(values: Tensor, rows: Tensor) -> Tensor:
    # Plain indexing has a far slower backward pass.
    return values.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def intervene(x: Tensor, x_partner: Tensor, a: Tensor) -> Tensor:
    """Eq. 2: a * x + (1 - a) * x_partner."""
    return (a * (x - x_partner)).add_(x_partner)


def feature_distances(
    features: Tensor, mixed: Tensor, labels: Tensor, exists: Tensor, margin: float
) -> Tensor:
    """Eq. 3 for each counterfactual: its distance from its parent, plus the parent's mean
    shortfall from the margin to the counterfactuals of other classes."""
    pull = torch.linalg.vector_norm(mixed - features, dim=2)
    # The floor keeps the root's gradient finite at distance 0.
    apart = squared_distances(features, mixed.flatten(0, 1)).clamp_min(1e-8).sqrt()
    others = ((labels[:, None] != labels.repeat(2)) & exists.flatten()).float()
    push = ((margin - apart).relu_() * others).sum(1) / others.sum(1).clamp_min(1)
    return pull + push


def probability_distances(logits: Tensor, mixed_logits: Tensor, kind: Consistency) -> Tensor:
    """The paper's L1P, L2P and KL(p || p~), for each counterfactual."""
    log_p = logits.log_softmax(-1)
    log_mixed = mixed_logits.log_softmax(-1)
    if kind == "kl":
        return (log_p.exp() * (log_p - log_mixed)).sum(-1)
    return torch.linalg.vector_norm(log_p.exp() - log_mixed.exp(), 1 if kind == "l1p" else 2, -1)


def certainty(logits: Tensor) -> Tensor:
    """Q = exp(-H(p))."""
    return (-entropy(logits.detach())).exp()


def intervention_loss(distances: Tensor, weights: Tensor, exists: Tensor) -> Tensor:
    """Eq. 4: the four sets' distances, each weighted by its parent's Q, over B."""
    return (distances * (weights * exists)).sum() / (len(weights) // 2)


class Ida(Method[IdaSettings]):
    name = "ida"
    version = 2
    citation = '"Interventional Domain Adaptation", arXiv 2011.03737'
    settings_type = IdaSettings
    variants = {
        **{layer: {"layer": layer} for layer in ("conv5", "fc6", "fc7")},
        **{kind: {"consistency": kind} for kind in ("l1p", "l2p", "kl")},
        "fixed-gate": {"learn_gate": False},
        "no-intervention": {"beta": 0.0},
        "no-domain": {"reversal": 0.0},
        "no-certainty": {"certainty": False},
    }

    def __init__(self, settings: IdaSettings, network: Network) -> None:
        super().__init__(settings, network)
        self.discriminator = mlp(network.feature_dim, settings.hidden, settings.hidden, 1)
        self.gate: Gate | None = None
        stages = list(network.encoder)
        at = len(stages) - (len(CUTS) - 1 - CUTS.index(settings.layer))
        # A backbone whose blocks are unknown lies whole in its first stage.
        if any(isinstance(stage, nn.Sequential) and not len(stage) for stage in stages[at:]):
            raise SettingsError(
                f"IDA cannot intervene at {settings.layer}: this backbone has no known blocks to "
                "split there. Intervene at fc7, or use a built-in backbone such as resnet18."
            )
        below = nn.Sequential(*stages[:at])
        above = nn.Sequential(*stages[at:], network.bottleneck)
        # Only their functions are kept: the network owns these modules.
        self._below = below.forward
        self._above = above.forward
        self._norms = [
            layer
            for layer in above.modules()
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.track_running_stats
        ]

    def prepare(self, data: TrainingSet) -> None:
        if self.settings.learn_gate:
            sample = data.source[:1].to(self.network.classifier.weight.device)
            with evaluating(self):
                x = self._below(data.pixels.centre(sample) if data.pixels else sample)
            self.gate = Gate(_channels(x).shape[1], self.settings.hidden)

    def target_labels(self, batch: Batch, target_logits: Tensor) -> Tensor:
        """The classes that the target rows are taken to have."""
        return target_logits.argmax(1)

    def _counterfactual_features(self, x: Tensor) -> Tensor:
        """F of mixed samples, which stay out of the running statistics that predictions use."""
        for norm in self._norms:
            norm.track_running_stats = False
        features = self._above(x)
        for norm in self._norms:
            norm.track_running_stats = True
        return features

    def losses(self, batch: Batch, progress: float) -> Losses:
        return self.terms(batch, progress)[0]

    def terms(self, batch: Batch, progress: float) -> tuple[Losses, Tensor]:
        """Eq. 1's terms, and the logits of the batch's 2B rows."""
        size = batch.size
        gamma = ramp(progress)
        classifier = self.network.classifier
        x = self._below(batch.inputs)
        features = self._above(x)
        logits = classifier(features)
        labels = torch.cat([batch.source_labels, self.target_labels(batch, logits[size:].detach())])

        partners, exists = draw_partners(labels)
        x_partner = _rows(x, partners)
        if self.gate:
            # The gate ascends the loss. It reads a detached x, so that E does not ascend too.
            a = reverse_gradient(self.gate(x.detach(), partners))
        else:
            a = x.new_full((2, *[1] * x.ndim), 0.5)
        counterfactuals = intervene(x, x_partner, a)
        mixed = self._counterfactual_features(counterfactuals.flatten(0, 1)).unflatten(0, (2, -1))
        if self.settings.consistency == "features":
            distances = feature_distances(features, mixed, labels, exists, self.settings.margin)
        else:
            distances = probability_distances(logits, classifier(mixed), self.settings.consistency)
        weights = certainty(logits) if self.settings.certainty else logits.new_ones(2 * size)

        # SS and TT again, now with the gate held still: it plays in the intervention loss only.
        within = self._counterfactual_features(intervene(x, x_partner[0], a.detach()[0]))
        judged = self.discriminator(reverse_gradient(within, self.settings.reversal * gamma))
        intervention = intervention_loss(distances, weights, exists)
        return {
            "class": batch.class_loss(logits),
            "counterfactual_class": batch.class_loss(classifier(within[:size])),
            "intervention": self.settings.beta * gamma * intervention,
            "domain": domain_losses(judged).mean(),  # Half of Eq. 5, as for DANN here
        }, logits
