"""The default: a linear head for the target, from the source, the names and the answers."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.labeller import PseudoLabels, label_target
from ida.adapting.sample import Hints


@dataclass(frozen=True, eq=False)
class Fit:
    weight: Tensor
    bias: Tensor
    probabilities: Tensor
    name_weight: float
    pseudo: PseudoLabels
    source: Tensor
    labels: Tensor
    target: Tensor
    given: Tensor
    suggests_thorough: bool = False


class Adapter:
    def __init__(
        self,
        source: Tensor,
        labels: Tensor,
        target: Tensor,
        class_count: int,
        *,
        names: Tensor | None = None,
        groups: tuple[int, ...] | None = None,
        seed: int = 0,
    ) -> None:
        self.source, self.labels, self.target = source.float(), labels, target.float()
        self.class_count, self.names, self.seed = class_count, names, seed

    def source_only(self) -> tuple[Tensor, Tensor]:
        if not len(self.source):
            assert self.names is not None
            names = F.pad(self.names, (0, self.target.shape[1] - self.names.shape[1]))
            return names, torch.zeros(len(names))
        fit = Adapter(self.source, self.labels, self.source, self.class_count).fit(self.labels)
        return fit.weight, fit.bias

    def fit(
        self,
        given: Tensor | None = None,
        class_count: int | None = None,
        names: Tensor | None = None,
        steers: Tensor | None = None,
    ) -> Fit:
        count, names = class_count or self.class_count, self.names if names is None else names
        given = torch.full([len(self.target)], -1) if given is None else given
        steers = torch.ones(len(given), dtype=torch.bool) if steers is None else steers
        source, labels, target = self.source, self.labels, self.target[steers]
        if names is not None:
            names = F.pad(names, (0, target.shape[1] - names.shape[1], 0, count - len(names)))
        if not len(source):
            assert names is not None
            source, labels = target, (target @ names.T).argmax(1)
        pseudo = label_target(source, labels, target, self.seed, hints=Hints(names, given[steers]))
        p = F.pad(pseudo.probabilities, (0, count - pseudo.probabilities.shape[1]))
        x, y = torch.cat([source, target]), torch.cat([F.one_hot(labels, count), p])
        mean = x.mean(0)
        gram = (x - mean).T @ (x - mean)
        gram += (gram.diag().mean() + 1e-20) * 0.1 * torch.eye(len(gram))
        weight = 8 * torch.linalg.solve(gram, (x - mean).T @ y).T
        bias = 8 * y.mean(0) - weight @ mean
        p = (self.target @ weight.T + bias).softmax(1)
        pseudo = pseudo._replace(probabilities=p, rows=steers.nonzero()[:, 0][pseudo.rows])
        return Fit(
            weight, bias, p, float(pseudo.name_weight), pseudo, source, labels, self.target, given
        )
