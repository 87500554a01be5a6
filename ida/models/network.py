"""The trainable network: x = E(input), F = M(x), logits = C(F)."""

from copy import deepcopy
from typing import Literal, Self

import torch
from torch import Tensor, nn

FEATURE_DIM = 256

Bottleneck = Literal["batch-norm", "linear"]
HeadKind = Bottleneck | Literal["none"]


class Network(nn.Module):
    """`encoder` is the backbone's trainable suffix; it is empty on fully cached features."""

    def __init__(
        self,
        encoder: nn.Sequential,
        width: int,
        class_count: int,
        bottleneck: HeadKind = "batch-norm",
    ) -> None:
        super().__init__()
        self.width = width
        self.feature_dim = FEATURE_DIM
        self.class_count = class_count
        self.bottleneck_kind = bottleneck
        self.encoder = encoder
        if bottleneck == "none":
            self.feature_dim = width
            self.bottleneck = nn.Sequential()
            # Its weights are always given, so it draws none. `skip_init` would import sympy.
            self.classifier = nn.Linear(width, class_count, device="meta")
            self.classifier.weight = nn.Parameter(torch.empty(class_count, width))
            self.classifier.bias = nn.Parameter(torch.empty(class_count))
            return
        adaptation = nn.Linear(width, FEATURE_DIM)
        self.bottleneck = nn.Sequential(adaptation)
        self.classifier = nn.Linear(FEATURE_DIM, class_count)
        if bottleneck == "batch-norm":
            self.bottleneck.extend([nn.BatchNorm1d(FEATURE_DIM), nn.ReLU(inplace=True)])
        else:
            # The Caffe recipe: with no normalisation, small weights keep the first steps stable.
            nn.init.normal_(adaptation.weight, std=0.005)
            nn.init.constant_(adaptation.bias, 0.1)
            nn.init.normal_(self.classifier.weight, std=0.01)

    @classmethod
    def linear(cls, weight: Tensor, bias: Tensor) -> Self:
        """A head that was fitted directly on the encoder's vectors."""
        network = cls(nn.Sequential(), weight.shape[1], len(weight), "none")
        network.classifier.load_state_dict({"weight": weight, "bias": bias})
        return network.eval()

    def narrowed(self, classes: list[int]) -> Self:
        """A copy that scores only the classes at these positions."""
        network = deepcopy(self)
        network.class_count = network.classifier.out_features = len(classes)
        network.classifier.weight = nn.Parameter(self.classifier.weight.detach()[classes])
        network.classifier.bias = nn.Parameter(self.classifier.bias.detach()[classes])
        return network

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The features F and the logits."""
        features = self.bottleneck(self.encoder(inputs))
        return features, self.classifier(features)
