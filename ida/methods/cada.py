"""CADA-P: boost the feature units that make a Bayesian discriminator certain.

C reads f (1 + w), where w favours the units that lower a Bayesian discriminator's uncertainty.
`class` and `domain` each have an `_aleatoric` twin under logit noise of a learned variance.

Notes, and departures from the paper:
- Attention is over the units of f, and only in training: the saved model has no discriminator. The
  weights w sum to at most 1 over 256 units, so the method stays close to DANN.
- Dropout is sampled only in front of the discriminator's last layer. Labels are not smoothed.
- The released code is CADA-A. The predictive uncertainty and the form of the aleatoric loss are
  unconfirmed.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ida.methods.base import Batch, Losses, Method, Passes
from ida.methods.dann import DannSettings
from ida.methods.dropout import dropout_masks, log_mean_probabilities, sampled_logits, uncertainty
from ida.methods.parts import mlp, ramp, reverse_gradient
from ida.models.network import Network


class CadaSettings(DannSettings):
    passes: Passes = 10
    """Samples of dropout and of logit noise in a step."""
    aleatoric: NonNegativeFloat = 0.2
    """The weight of the two losses under logit noise of a learned variance."""


def with_noise(samples: Tensor, variance: Tensor) -> Tensor:
    """(N, T, K) logits, plus Gaussian noise of each row's (N, 1) variance."""
    # The floor keeps the root's gradient finite.
    spread = (variance.float() + 1e-12).sqrt()[:, None]
    return samples + spread * torch.randn(samples.shape, device=samples.device)


def aleatoric_loss(logits: Tensor, variance: Tensor, labels: Tensor, passes: int) -> Tensor:
    samples = with_noise(logits.float()[:, None].expand(-1, passes, -1), variance)
    return F.nll_loss(log_mean_probabilities(samples), labels)


def attention(features: Tensor, uncertainties: Tensor, slope: Tensor) -> Tensor:
    """(1 - U) times a softmax over the units that lower U; `slope` is dU/df."""
    relevance = -features * slope
    shares = relevance.masked_fill(relevance <= 0, -1000).softmax(1)
    return ((1 - uncertainties[:, None]) * shares).clamp(0, 1)


class Cada(Method[CadaSettings]):
    name = "cada"
    citation = (
        'Kurmi, Kumar and Namboodiri, "Attending to Discriminative Certainty for Domain '
        'Adaptation", CVPR 2019'
    )
    settings_type = CadaSettings

    def __init__(self, settings: CadaSettings, network: Network) -> None:
        super().__init__(settings, network)
        width = network.feature_dim
        hidden = settings.hidden
        self.discriminator = mlp(width, hidden, hidden).append(nn.ReLU())
        self.domain_head = nn.Linear(hidden, 2)
        self.domain_variance = nn.Sequential(nn.Linear(hidden, 1), nn.Softplus())
        self.class_variance = nn.Sequential(nn.Linear(width, 1), nn.Softplus())

    def attend(self, features: Tensor) -> Tensor:
        # On a copy, so that no parameter gathers this gradient.
        probe = features.detach().float().requires_grad_()
        head = self.domain_head
        hidden = self.discriminator(probe)
        masks = dropout_masks(self.settings.passes, hidden)
        samples = sampled_logits(hidden, head.weight, head.bias, masks)
        uncertainties = uncertainty(with_noise(samples, self.domain_variance(hidden)))
        (slope,) = torch.autograd.grad(uncertainties.sum(), probe)
        return features * (1 + attention(probe.detach(), uncertainties.detach(), slope))

    def losses(self, batch: Batch, progress: float) -> Losses:
        weight = self.settings.aleatoric
        passes = self.settings.passes
        features = self.network(batch.inputs)[0]
        labels = batch.source_labels
        attended = self.attend(features[: batch.size])
        logits = self.network.classifier(attended)
        noisy_class = aleatoric_loss(logits, self.class_variance(attended), labels, passes)

        opposed = reverse_gradient(features, self.settings.reversal * ramp(progress))
        hidden = self.discriminator(opposed)
        judged = self.domain_head(F.dropout(hidden, training=self.training))
        is_source = (torch.arange(len(features), device=labels.device) < batch.size).long()
        noisy_domain = aleatoric_loss(judged, self.domain_variance(hidden), is_source, passes)
        return {
            "class": batch.class_loss(logits),
            "class_aleatoric": weight * noisy_class,
            "domain": F.cross_entropy(judged, is_source),
            "domain_aleatoric": weight * noisy_domain,
        }
