"""JAN: match the joint distribution of features and predictions with a product kernel.

The loss terms are `class`, and `joint_mmd` under the product of a kernel on f and a kernel on p.

Notes, and departures from the paper:
- No dropout follows M. The adversarial form, JAN-A, is not built.
"""

from pydantic import NonNegativeFloat
from torch import Tensor

from ida.methods.base import Batch, Losses, Method, MethodSettings
from ida.methods.parts import five_gaussians, squared_distances, squared_mmd

_PREDICTION_BANDWIDTH = 1.68


class JanSettings(MethodSettings):
    mmd: NonNegativeFloat = 1.0
    """The weight of the joint MMD."""


def joint_mmd(features: Tensor, probabilities: Tensor) -> Tensor:
    on_features = five_gaussians(squared_distances(features, features))
    apart = squared_distances(probabilities, probabilities)
    return squared_mmd(on_features * (apart / -_PREDICTION_BANDWIDTH).exp())


class Jan(Method[JanSettings]):
    name = "jan"
    citation = 'Long et al., "Deep Transfer Learning with Joint Adaptation Networks", ICML 2017'
    settings_type = JanSettings

    def losses(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.network(batch.inputs)
        return {
            "class": batch.class_loss(logits),
            "joint_mmd": self.settings.mmd * joint_mmd(features, logits.float().softmax(1)),
        }
