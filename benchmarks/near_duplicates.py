"""Copies found, and distinct images joined: `python -m benchmarks.near_duplicates [BACKBONE
[EACH]]`

It plants EACH copies of each kind in each domain of blood, steel and fruit/store, which it reads
from IDA_DATA_MIRROR. `python -m benchmarks.near_duplicates scale` times 100,000 made-up images.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image, ImageEnhance, ImageOps

from ida.data.decoding import SIDE
from ida.data.domain import Domain, Sample, pool
from ida.data.images import open_image
from ida.data.inputs import read_domain
from ida.data.near_duplicates import (
    connected,
    descriptors_from,
    near_duplicate_groups,
    near_duplicate_pairs,
)
from ida.data.rows import whole
from ida.encoders.encoder import Encoder
from ida.files import file_digest
from ida.workspace import Workspace

DOMAINS = (
    "blood/bccd",
    "blood/cellavision",
    "blood/jtsc",
    "steel/neu",
    "steel/xsdd",
    "fruit/store",
)


def _cropped(image: Image.Image, chance: float) -> Image.Image:
    left = 0.1 * chance * image.width
    top = 0.1 * (7 * chance % 1) * image.height
    return image.crop((left, top, left + 0.9 * image.width, top + 0.9 * image.height))


COPIES: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "re-saved": lambda image, _: image,
    "resized": lambda image, chance: ImageOps.scale(image, 0.5 + 0.3 * chance),
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "cropped": _cropped,
    "turned": lambda image, chance: image.rotate(
        (3 + 10 * (chance % 0.5)) * (1 if chance < 0.5 else -1), Image.Resampling.BILINEAR
    ),
    "brightened": lambda image, chance: ImageEnhance.Brightness(image).enhance(1.1 + 0.2 * chance),
}


def planted(domain: Domain, each: int, folder: Path, seed: int = 0) -> tuple[Domain, list[int]]:
    """The copies as JPEG files, labelled with their kind, and the row of each one's original."""
    generator = np.random.default_rng(seed)
    samples = []
    rows = generator.choice(len(domain), each * len(COPIES), replace=False).tolist()
    for row, kind in zip(rows, [*COPIES] * each, strict=True):
        file = folder / f"{row}.jpg"
        copy = COPIES[kind](open_image(domain.samples[row].path), generator.random())
        copy.save(file, quality=70 if kind == "re-saved" else 90)
        samples.append(Sample(str(file), file_digest(file), kind))
    return Domain("copies", tuple(samples)), rows


def errors(embed: Callable[[Domain], torch.Tensor], each: int, seed: int = 0) -> None:
    found: list[tuple[str | None, bool]] = []
    for name in DOMAINS:
        domain = read_domain(Path(os.environ["IDA_DATA_MIRROR"], "shifts", name))
        distinct = {sample.digest: row for row, sample in enumerate(domain.samples)}
        domain = domain.take(distinct.values())
        with tempfile.TemporaryDirectory() as folder:
            copies, rows = planted(domain, each, Path(folder), seed)
            vectors = torch.cat([embed(domain), embed(copies)])
            groups = near_duplicate_groups(pool([domain, copies]), vectors, Workspace())
        own, theirs = np.split(groups, [len(domain)])
        found += zip([s.label for s in copies.samples], theirs == own[rows], strict=True)
        joined = (np.bincount(own)[own] > 1).sum()
        print(f"{name}: {joined} of {len(own)} images are joined with another")
    table = pd.DataFrame(found, columns=["copy", "found"])
    print(table.groupby("copy").found.agg(["sum", "size"]), f"\nFound: {table.found.mean():.1%}")


def scale(count: int = 100_000, copies: int = 1000) -> None:
    pixels = F.interpolate(255 * torch.rand(count, 3, 8, 8), SIDE, mode="bilinear").byte()
    vectors = torch.randn(count, 768) + torch.randn(20, 768).repeat(count // 20, 1)
    pixels[-copies:] = pixels[:copies].flip(3)
    vectors[-copies:] = vectors[:copies] + 0.3 * torch.randn(copies, 768)
    started = time.process_time()
    groups = connected(count, near_duplicate_pairs(descriptors_from(pixels.numpy(), vectors)))
    print(
        f"{time.process_time() - started:.0f} processor seconds: {groups.max() + 1:,} groups, "
        f"with {(groups[-copies:] == groups[:copies]).sum():,} of {copies:,} copies found"
    )


def main(backbone: str = "resnet18", each: str = "10") -> None:
    if backbone == "scale":
        return scale()
    encoder = Encoder.open(backbone, depths=True)
    return errors(lambda domain: whole(encoder.embed(domain, Workspace())), int(each))


if __name__ == "__main__":
    main(*sys.argv[1:])
