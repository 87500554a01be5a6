"""BUMDA: align features together with their Monte Carlo dropout uncertainty.

The uncertainty U is the entropy of the mean of 12 dropout predictions, over ln K. `class` is on the
mean prediction; `domain` is on (f, U), where a row counts exp(-U), or nothing above U = 0.2; and
`uncertainty` is the squared gap between the domains' mean U, which does not train C.

Notes, and departures from the paper:
- Dropout is sampled only in front of C, and a mask serves the whole batch. The saved model has
  none.
- The idea agrees with summaries of the paper. Every formula and constant is unconfirmed.
"""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from ida.methods.base import Batch, Losses, Method, Passes
from ida.methods.dann import DannSettings
from ida.methods.dropout import dropout_masks, log_mean_probabilities, sampled_logits, uncertainty
from ida.methods.parts import domain_losses, domain_mean, mlp, ramp, reverse_gradient
from ida.models.network import Network


class BumdaSettings(DannSettings):
    passes: Passes = 12
    """Dropout samples of the classifier in a step."""
    class_temperature: PositiveFloat = 1.8
    """Softens the predictions in the class loss."""
    uncertainty_temperature: PositiveFloat = 1.5
    """Softens the predictions whose entropy is the uncertainty."""
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.2
    """Rows of a higher uncertainty, on a scale of 0 to 1, stay out of the domain loss."""
    matching: NonNegativeFloat = 0.25
    """The weight of the gap between the domains' mean uncertainties, as a share of the ramp."""


def adaptive_weights(entropies: Tensor, threshold: float) -> Tensor:
    return (-entropies).exp() * (entropies <= threshold)


def uncertainty_gap(entropies: Tensor) -> Tensor:
    source, target = entropies.view(2, -1).mean(1)
    return (source - target).square()


class Bumda(Method[BumdaSettings]):
    name = "bumda"
    citation = (
        'Wen et al., "Bayesian Uncertainty Matching for Unsupervised Domain Adaptation", IJCAI 2019'
    )
    settings_type = BumdaSettings

    def __init__(self, settings: BumdaSettings, network: Network) -> None:
        super().__init__(settings, network)
        self.discriminator = mlp(network.feature_dim + 1, settings.hidden, settings.hidden, 1)

    def losses(self, batch: Batch, progress: float) -> Losses:
        settings = self.settings
        strength = ramp(progress)
        features = self.network(batch.inputs)[0]
        weight = self.network.classifier.weight
        bias = self.network.classifier.bias
        masks = dropout_masks(settings.passes, features)
        source = sampled_logits(features[: batch.size], weight, bias, masks)
        predicted = log_mean_probabilities(source / settings.class_temperature)
        # With the classifier held still, which could otherwise close the gap by growing unsure.
        held = sampled_logits(features, weight.detach(), bias.detach(), masks)
        entropies = uncertainty(held / settings.uncertainty_temperature)

        opposed = reverse_gradient(features, settings.reversal * strength)
        rows = domain_losses(
            self.discriminator(torch.cat([opposed, entropies.detach()[:, None]], 1))
        )
        return {
            "class": F.nll_loss(predicted, batch.source_labels),
            "domain": domain_mean(rows, adaptive_weights(entropies.detach(), settings.threshold)),
            "uncertainty": settings.matching * strength * uncertainty_gap(entropies),
        }
