"""Ten times the image files through `ida adapt`, from an empty cache to the predictions.

`python -m benchmarks.scale ROWS [CLASSES]` takes that many synthetic vectors through it once.
"""

import sys
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.office import office
from benchmarks.processes import IDA, Cost, cost_of
from benchmarks.timing import Case, rate_case
from ida.encoders.backbones import find_backbones

_FEW, _USUAL, _MANY = 300, 3_000, 30_000
_AIM_GIBIBYTES = 1.5
_ON_CPU = ("--out", "adapted", "--set", "device=cpu")


def _write_crops(domain: str, count: int, folder: Path) -> None:
    """Distinct files of Office's usual size: random crops, with their own classes."""
    generator = np.random.default_rng(0)
    samples = office(domain)
    rows = cycle(generator.permutation(len(samples)))
    for number in range(count):
        image = Image.open((sample := samples[next(rows)]).path)
        margins = generator.uniform(0, 0.15, (2, 2)) * image.size
        box = (*margins[0], *(image.size - margins[1]))
        (folder / str(sample.label)).mkdir(parents=True, exist_ok=True)
        crop = image.resize((300, 300), Image.Resampling.BILINEAR, box)
        crop.save(folder / str(sample.label) / f"{number}.jpg")


def _images(count: int) -> Cost:
    with TemporaryDirectory() as scratch:
        for domain in ("amazon", "webcam"):
            _write_crops(domain, count // 2, Path(scratch) / domain)
        command = ("adapt", "amazon", "webcam", "--backbone", "resnet18", *_ON_CPU)
        return cost_of(Path(scratch), *IDA, *command)


def scale() -> list[Case]:
    """Imports, training and the report are no throughput, so a run on a few files is taken off."""
    find_backbones("resnet18")
    fixed, usual, many = map(_images, (_FEW, _USUAL, _MANY))
    rates = ((n - _FEW) / (c.seconds - fixed.seconds) for n, c in ((_MANY, many), (_USUAL, usual)))
    peak = many.gibibytes
    return [
        rate_case("scale", next(rates), next(rates), "images/s"),
        Case(
            "scale/memory", round(peak, 2), _AIM_GIBIBYTES, "GiB", round(_AIM_GIBIBYTES / peak, 3)
        ),
    ]


def _vectors(rows: int, classes: int = 31) -> Cost:
    generator = np.random.default_rng(0)
    centres = generator.normal(scale=0.25, size=(classes + 1, 512)).astype(np.float32)
    labels = np.arange(rows // 2) % classes
    with TemporaryDirectory() as scratch:
        for name, shift in (("source", 0), ("target", 3)):
            x = generator.standard_normal((len(labels), 512), np.float32)
            x += centres[labels] + shift * centres[-1]
            np.savez(Path(scratch) / name, features=x, labels=labels)
        return cost_of(Path(scratch), *IDA, "adapt", "source.npz", "target.npz", *_ON_CPU)


if __name__ == "__main__":
    print(_vectors(*map(int, sys.argv[1:])))
