"""The references: the same networks and losses, as one would first write them in PyTorch."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ida.methods.base import TrainingSet
from ida.methods.ida import draw_partners
from ida.methods.parts import entropy, mlp, reverse_gradient


def plain_sgd(parameters: Iterable[nn.Parameter]) -> torch.optim.SGD:
    return torch.optim.SGD(parameters, 0.01, momentum=0.9, nesterov=True, weight_decay=5e-4)


def supervised_step(
    model: nn.Module, sgd: torch.optim.SGD, images: Tensor, labels: Tensor, bfloat16: bool
) -> None:
    sgd.zero_grad()
    with torch.autocast(images.device.type, torch.bfloat16, bfloat16):
        loss = F.cross_entropy(model(images), labels)
    loss.backward()
    sgd.step()


def plain_ida(data: TrainingSet, steps: int, size: int = 64) -> None:
    width = data.source.shape[1]
    classes = int(data.source_labels.max()) + 1
    bottleneck = nn.Sequential(nn.Linear(width, 256), nn.BatchNorm1d(256), nn.ReLU())
    classifier = nn.Linear(256, classes)
    discriminator = mlp(256, 256, 256, 1)
    gate = mlp(2 * width, 256, width)
    sgd = plain_sgd(nn.ModuleList([bottleneck, classifier, discriminator, gate]).parameters())
    is_source = (torch.arange(2 * size) < size).float()
    for step in range(steps):
        gamma = 2 / (1 + math.exp(-10 * step / steps)) - 1
        sgd.param_groups[0]["lr"] = 0.01 * (1 + 10 * step / steps) ** -0.75
        rows = torch.randint(len(data.source), (size,))
        x = torch.cat([data.source[rows], data.target[torch.randint(len(data.target), (size,))]])
        y = data.source_labels[rows]
        features = bottleneck(x)
        logits = classifier(features)
        labels = torch.cat([y, logits[size:].argmax(1)])
        partners, exists = (values.flatten() for values in draw_partners(labels))
        parent = x.repeat(2, 1)
        partner = x[partners]
        a = reverse_gradient(gate(torch.cat([parent, partner], dim=1)).sigmoid())
        mixed = bottleneck(a * parent + (1 - a) * partner)
        others = (labels[:, None] != labels.repeat(2)) & exists
        push = (F.relu(9 - torch.cdist(features, mixed)) * others).sum(1) / others.sum(1).clamp(1)
        distances = (features.repeat(2, 1) - mixed).norm(dim=1) + push.repeat(2)
        certainty = (-entropy(logits.detach())).exp().repeat(2)
        held = a.detach()[: 2 * size]
        within = bottleneck(held * x + (1 - held) * partner[: 2 * size])
        judged = discriminator(reverse_gradient(within, gamma)).squeeze(1)
        loss = (
            F.cross_entropy(logits[:size], y)
            + F.cross_entropy(classifier(within[:size]), y)
            + 0.1 * gamma * (distances * certainty * exists).sum() / size
            + F.binary_cross_entropy_with_logits(judged, is_source)
        )
        sgd.zero_grad()
        loss.backward()
        sgd.step()
