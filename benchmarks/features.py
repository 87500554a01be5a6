"""Images a second, from JPEG files to vectors, and the share of the processor that this uses."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks import script
from benchmarks.office import copied, office
from benchmarks.timing import Case, alternate, rate_case
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.images import Picture
from ida.data.inputs import read_domain
from ida.encoders.devices import fast_products, threads
from ida.encoders.encoder import Encoder
from ida.encoders.graph import CONTRIB, GraphBuilder, compiled
from ida.workspace import Workspace

_DOMAINS = ("amazon", "dslr", "webcam")
_TOKENS = 196
_WIDTH = 768
_LAYERS = 12
_GFLOP_AN_IMAGE = _LAYERS * 2 * _TOKENS * _WIDTH * (12 * _WIDTH + 2 * _TOKENS) / 1e9
"""SigLIP 2's matrix products: six with weights in each layer, and attention's two."""


def _encoder(backbone: str = "siglip2", precision: str = "auto") -> Encoder:
    return Encoder.open(backbone, device="cpu", precision=precision, depths=True)


def _as_adapt_does(folder: Path, encoder: Encoder) -> None:
    """With an empty cache: list and check the files, embed them, and store the vectors."""
    with TemporaryDirectory() as scratch, patch.dict(os.environ, IDA_CACHE=scratch):
        empty = Workspace(Path(scratch))
        domain = drop_or_refuse_unreadable(read_domain(folder), empty, skip=False)
        encoder.embed(domain, empty)


def _case(name: str, folder: Path, ours: Encoder, reference: Callable[[Any], object]) -> Case:
    files = script.images_in(folder)
    ours.run([Picture(files[0])]), reference(files[:1])
    times = alternate(lambda: _as_adapt_does(folder, ours), lambda: reference(files), 3, False)
    return rate_case(name, len(files) / times[0], len(files) / times[1], "images/s")


def features() -> list[Case]:
    default = _encoder()
    reference = script.Embedder(script.has_bfloat16())
    same = "bfloat16" if reference.bfloat16 else "float32"
    print(f"features: ours in {default.precisions[0]}, and the reference in {same}")
    with TemporaryDirectory() as scratch:
        small = copied(office(*_DOMAINS, count=64), Path(scratch) / "small")
        large = _enlarged(copied(office("dslr", count=32), Path(scratch) / "large"))
        many = copied(office(*_DOMAINS, count=256), Path(scratch) / "many")
        return [
            _case("features", small, default, reference),
            _case("features/same-precision", small, _encoder(precision=same), reference),
            _case("features/12-megapixel", large, default, reference),
            _products(default, small),
            _case("features/resnet18", many, _encoder(backbone="resnet18"), _resnet18(many)),
        ]


def _enlarged(folder: Path) -> Path:
    """With a sensor's noise, which gives a file the size and the cost of a photograph."""
    noise = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)
    for file in script.images_in(folder):
        pixels = np.asarray(Image.open(file).resize((4000, 3000))) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, quality=90)
    return folder


def _resnet18(folder: Path) -> Callable[[Sequence[Path]], None]:
    import timm

    model: Any = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    model.eval().to(memory_format=torch.channels_last)
    steps = transforms.Resize((256, 256)), transforms.CenterCrop(224), transforms.ToTensor()
    normalise = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    images = ImageFolder(folder, transforms.Compose([*steps, normalise]))

    @torch.no_grad()
    def embed(_files: Sequence[Path]) -> None:
        for x, _ in DataLoader(images, 16):
            model(x.contiguous(memory_format=torch.channels_last))

    return embed


def _products(encoder: Encoder, folder: Path) -> Case:
    """Against large bare products on every core, in the backbone's own engine."""
    side = 1024
    repeats = 100
    cores = torch.get_num_threads()
    product = _bare_product(encoder.precisions[0], side)

    def on_one_core(_: int) -> None:
        for _ in range(repeats):
            product()

    def reference() -> None:
        with threads(1), fast_products(), ThreadPoolExecutor(cores) as pool:
            list(pool.map(on_one_core, range(cores)))

    times = alternate(lambda: _as_adapt_does(folder, encoder), reference, rounds=3)
    work = len(script.images_in(folder)) * _GFLOP_AN_IMAGE, cores * repeats * 2 * side**3 / 1e9
    return rate_case("features/products", work[0] / times[0], work[1] / times[1], "GFLOP/s")


def _bare_product(precision: str, side: int) -> Callable[[], object]:
    x = torch.rand(side, side)
    if precision != "int8":
        x = x.to(getattr(torch, precision))
        return lambda: x @ x
    graph = GraphBuilder(x.shape)
    one = np.float32(1)
    rounded = graph("QuantizeLinear", graph.input, one)
    weight = np.ones((side, side), np.int8)
    product = graph("MatMulIntegerToFloat", rounded, weight, one, one, domain=CONTRIB)
    run = compiled(graph.model(product, x.shape))
    return lambda: run(x)
