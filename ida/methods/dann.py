"""DANN: learn features that do not reveal their domain.

The loss terms are `class`, and `domain`: a discriminator's cross-entropy on f.
"""

from pydantic import NonNegativeFloat

from ida.methods.base import Batch, Losses, Method, MethodSettings, Width
from ida.methods.parts import domain_losses, mlp, ramp, reverse_gradient
from ida.models.network import Network


class DannSettings(MethodSettings):
    reversal: NonNegativeFloat = 1.0
    """Scales the reversed gradient, not the loss, so the discriminator still learns at 0."""
    hidden: Width = 256
    """Units in each of the discriminator's two hidden layers."""


class Dann(Method[DannSettings]):
    name = "dann"
    citation = 'Ganin et al., "Domain-Adversarial Training of Neural Networks", JMLR 2016'
    settings_type = DannSettings

    def __init__(self, settings: DannSettings, network: Network) -> None:
        super().__init__(settings, network)
        self.discriminator = mlp(network.feature_dim, settings.hidden, settings.hidden, 1)

    def losses(self, batch: Batch, progress: float) -> Losses:
        # One pass, so that BatchNorm cannot normalise each domain on its own.
        features, logits = self.network(batch.inputs)
        reversed_features = reverse_gradient(features, self.settings.reversal * ramp(progress))
        return {
            "class": batch.class_loss(logits),
            "domain": domain_losses(self.discriminator(reversed_features)).mean(),
        }
