"""GCAN: MSTN on features that a graph convolution over the batch has extended.

Structure scores join each domain's batch into a graph, and a graph convolution of f extends f.
MSTN's terms act on the extended features, and `triplet` on the source's scores.

Notes, and departures from the paper:
- The structure analyser is a linear layer on x, not a second pretrained network. Its scores are
  rectified and of length 1, and the triplet loss has weight 1, with one random positive an anchor.
- At prediction an image is a graph of one node, whose convolution folds exactly into C. The paper's
  predictions depend on the rest of the batch.
- The layout agrees with the paper's overview figure. The formulas and sizes are unconfirmed.
"""

from copy import deepcopy

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ida.methods.base import Batch, Losses, Width
from ida.methods.mstn import Mstn, MstnSettings
from ida.methods.parts import ramp, squared_distances, weighted_mean
from ida.models.network import Network


class GcanSettings(MstnSettings):
    scores: Width = 32
    """Structure scores for each image; their inner products are the graph's edges."""
    graph_width: Width = 64
    """Units that the graph convolution adds to the features."""
    triplet: NonNegativeFloat = 1.0
    """The weight of the triplet loss on the source's structure scores."""
    margin: NonNegativeFloat = 1.0
    """The triplet loss's margin, in squared distance between scores of length 1."""


def adjacency(scores: Tensor) -> Tensor:
    """Deg^-1/2 (G G^T + I) Deg^-1/2 for each (B, S) matrix G of scores, none of them negative."""
    edges = scores @ scores.mT + torch.eye(scores.shape[-2], device=scores.device)
    scale = edges.sum(-1, keepdim=True).rsqrt()
    return scale * edges * scale.mT


def triplet_loss(scores: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Each anchor with one random row of its class, against every row of another class."""
    distances = squared_distances(scores, scores)
    same = labels[:, None] == labels
    draws = ((1 + torch.rand_like(distances)) * same).fill_diagonal_(0)
    drawn, positive = draws.max(1, keepdim=True)
    shortfall = (distances.gather(1, positive) - distances + margin).relu()
    return weighted_mean(shortfall.flatten(), (~same & (drawn > 0)).flatten().float())


class Gcan(Mstn):
    name = "gcan"
    citation = (
        'Ma, Zhang and Xu, "GCAN: Graph Convolutional Adversarial Network for Unsupervised '
        'Domain Adaptation", CVPR 2019'
    )
    settings_type = GcanSettings
    settings: GcanSettings

    def __init__(self, settings: GcanSettings, network: Network) -> None:
        super().__init__(settings, network, settings.graph_width)
        self.analyser = nn.Linear(network.width, settings.scores)
        self.convolution = nn.Linear(network.feature_dim, settings.graph_width, bias=False)
        # The classifier's columns for the added units.
        self.graph_classifier = nn.Linear(settings.graph_width, network.class_count, bias=False)

    def losses(self, batch: Batch, progress: float) -> Losses:
        x = self.network.encoder(batch.inputs)
        features = self.network.bottleneck(x)
        # One graph for each domain. Negative scores could give a negative degree.
        scores = F.normalize(self.analyser(x).float().relu(), eps=1e-6).unflatten(0, (2, -1))
        added = (adjacency(scores) @ self.convolution(features).unflatten(0, (2, -1))).flatten(0, 1)
        logits = self.network.classifier(features) + self.graph_classifier(added)
        triplet = triplet_loss(scores[0], batch.source_labels, self.settings.margin)
        return {
            **self.align(batch, torch.cat([features, added], 1), logits, ramp(progress)),
            "triplet": self.settings.triplet * triplet,
        }

    def export(self) -> Network:
        """One image is a graph of one node, whose convolution folds into the classifier."""
        network = deepcopy(self.network)
        with torch.no_grad():
            network.classifier.weight += self.graph_classifier.weight @ self.convolution.weight
        return network
