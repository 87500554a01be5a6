"""The cost of a training step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.plain import plain_sgd, supervised_step
from benchmarks.timing import Case, alternate, rate_case, time_case
from ida.encoders.backbones import find_backbones
from ida.encoders.batch_norm import keep_statistics
from ida.encoders.devices import fast_products, threads, uses_bfloat16
from ida.encoders.stages import split
from ida.methods.base import TrainingSet
from ida.methods.parts import mlp, reverse_gradient
from ida.methods.registry import find_method
from ida.models.network import Network
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer

CLASSES = 31


def office_sized(sources: int = 2816, targets: int = 795, width: int = 512) -> TrainingSet:
    """Clustered vectors, as many as amazon->webcam has. A step's time does not depend on values."""
    centres = torch.rand(CLASSES, width)
    labels = torch.arange(max(sources, targets)) % CLASSES
    source, target = (centres[labels[:n]] + torch.rand(n, width) for n in (sources, targets))
    return TrainingSet(source, labels[:sources], target)


def trainer(
    name: str, data: TrainingSet, network: Network | None = None, device: str = "cpu", **more: Any
) -> Trainer:
    method_type, _ = find_method(name)
    network = network or Network(nn.Sequential(), data.source.shape[1], CLASSES)
    method = method_type(method_type.settings_type(), network)
    return Trainer(method, data, TrainingSettings(**more), 0, torch.device(device))


class _SkadaNetwork(Network):
    def forward(self, inputs: Tensor, sample_weight: None = None) -> Any:
        return super().forward(inputs)[1]


class _SkadaDiscriminator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = mlp(256, 256, 256, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(reverse_gradient(features)).squeeze(1).sigmoid()


def dann_step() -> list[Case]:
    from skada.deep import DANN

    data = office_sized()
    epochs = 4
    peer = DANN(
        _SkadaNetwork(nn.Sequential(), 512, CLASSES),
        "bottleneck",
        domain_classifier=_SkadaDiscriminator(),
        batch_size=64,
        max_epochs=epochs,
        train_split=None,
        verbose=0,
        lr=0.01,
        optimizer__momentum=0.9,
        optimizer__nesterov=True,
        optimizer__weight_decay=5e-4,
    )
    x = torch.cat([data.source, data.target]).numpy()
    y = torch.cat([data.source_labels, torch.full((len(data.target),), -1)]).numpy()
    domains = 3 * (y >= 0) - 2
    steps = epochs * len(data.source) // 64
    ours = trainer("dann", data, steps=steps)
    with threads(1), fast_products():
        times = alternate(ours.fit, lambda: peer.fit(x, y, sample_domain=domains), rounds=7)
    peer_steps = sum(len(epoch["batches"]) for epoch in peer.history)
    return [time_case("dann-step", 1000 * times[0] / steps, 1000 * times[1] / peer_steps, "ms")]


def ida_step() -> list[Case]:
    data = office_sized()
    steps = 60
    side = 1024
    products = 20
    counted = trainer("ida", data, steps=1)
    with FlopCounterMode(display=False) as counter:
        counted.fit()
    ours = trainer("ida", data, steps=steps)
    matrix = torch.randn(side, side)
    work = steps * counter.get_total_flops() / 1e9, products * 2 * side**3 / 1e9

    with threads(1), fast_products():
        times = alternate(ours.fit, lambda: [matrix @ matrix for _ in range(products)], rounds=7)
    return [rate_case("ida-step", work[0] / times[0], work[1] / times[1], "GFLOP/s")]


def finetune_step() -> list[Case]:
    """The reference gets our precision, memory layout, kernel and frozen BatchNorm statistics."""
    import timm

    size = 8
    (backbone,) = find_backbones("resnet18")
    canvases = torch.randint(256, (32, 256, 256, 3)).byte()
    labels = torch.arange(32) % 4
    data = TrainingSet(canvases, labels, canvases, backbone.spec.preprocessing)
    network = Network(split(backbone, "pixels")[1], 512, CLASSES)
    ours = trainer("ida", data, network, steps=1, batch_size=size)

    model: Any = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=CLASSES)
    keep_statistics([model.to(memory_format=torch.channels_last)])
    images = torch.randn(2 * size, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    sgd = plain_sgd(model.parameters())
    bfloat16 = uses_bfloat16("auto", torch.device("cpu"))
    with fast_products():
        times = alternate(
            ours.fit, lambda: supervised_step(model, sgd, images, labels[: 2 * size], bfloat16), 5
        )
    return [rate_case("finetune-step", 2 * size / times[0], 2 * size / times[1], "images/s")]
