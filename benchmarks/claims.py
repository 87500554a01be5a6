"""Two of the paper's claims with ResNet-18's last blocks training, small enough for one core.

    python -m benchmarks.claims colour|layers|readings [SEEDS]

Images are 96 pixels wide, and the domains are samples of amazon and webcam.
"""

import sys
from functools import cache
from typing import Any

import torch

from ida.encoders.backbones import Backbone, find_backbones
from ida.encoders.encoder import Encoder
from ida.encoders.names import Cut
from ida.encoders.stages import split
from ida.methods import TrainingSet
from ida.methods.registry import find_method
from ida.models.inference import encodings, outputs_from_encodings
from ida.models.network import Network
from ida.studies.datasets.catalog import catalog_domain
from ida.studies.datasets.colored import colour_pair
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer
from ida.workspace import Workspace

_IMAGES = {"amazon": 930, "webcam": 500}
_RUNS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "colour": [(name, {}) for name in ("source", "dann", "ida")],
    "layers": [(name, {}) for name in ("source", "ida/fc7", "ida/fc6", "ida/conv5")],
    "readings": [
        ("ida", {"reversal": 2.0}),
        ("ida/no-certainty", {}),
        ("ida", {"beta": 1.0}),
        ("ida/l1p", {}),
    ],
}


@cache
def _backbone() -> Backbone:
    (whole,) = find_backbones("resnet18")
    small = whole.spec.preprocessing.model_copy(update={"canvas": 110, "size": 96})
    return Backbone(whole.spec.model_copy(update={"preprocessing": small}), whole.weights)


def accuracy(coloured: bool, label: str, own: dict[str, Any], seed: int) -> float:
    cut: Cut = "fc6" if coloured else "conv5"
    domains = {name: catalog_domain(f"office31/{name}", Workspace()) for name in _IMAGES}
    source, target = (
        domain.take(
            sorted(range(len(domain)), key=lambda i: domain.samples[i].key)[: _IMAGES[name]]
        )
        for name, domain in domains.items()
    )
    if coloured:
        source, target = colour_pair(source, target, 1.0, seed)
    x = [Encoder.of([_backbone()], cut).embed(domain, Workspace()) for domain in (source, target)]
    data = TrainingSet(x[0], torch.from_numpy(source.class_numbers(source.classes)), x[1])
    torch.manual_seed(seed)
    method_type, variant = find_method(label)
    network = Network(split(_backbone(), cut)[1], 512, len(source.classes))
    method = method_type(method_type.settings_type(**variant, **own), network)
    settings = TrainingSettings(steps=200 if coloured else 120, batch_size=16, precision="float32")
    Trainer(method, data, settings, seed).fit()
    predicted = outputs_from_encodings(network, encodings(network, data.target)).logits.argmax(1)
    return 100 * float((predicted.numpy() == target.class_numbers(source.classes)).mean())


def main(claim: str, seeds: str = "1") -> None:
    for seed in range(int(seeds)):
        for label, own in _RUNS[claim]:
            found = accuracy(claim != "layers", label, own, seed)
            print(f"seed {seed}, {label} {own or ''}: {found:.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
