"""Drawn images and hand-made models, for the tests of near-duplicates, measures and
certificates."""

import os
import signal
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from ida.data.domain import Domain, Sample
from ida.encoders.encoder import Encoder
from ida.files import file_digest
from ida.models.card import Card
from ida.models.model import Model
from ida.models.network import Network


def scene(number, frame=0):
    """Figures at random, with noise that differs from frame to frame."""
    generator = np.random.default_rng(number)
    image = Image.new("RGB", (96, 96), tuple(generator.integers(0, 220, 3).tolist()))
    for left, top, width, height in generator.integers(8, 70, (9, 4)).tolist():
        box = left - 8, top - 8, left + width // 2, top + height // 2
        ImageDraw.Draw(image).ellipse(box, tuple(generator.integers(0, 255, 3).tolist()))
    noise = np.random.default_rng([number, frame]).integers(-2, 3, (96, 96, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype("uint8"))


def saved(folder, images, labels=None):
    """A domain of the images, and their colours' quantiles, which stand for an encoder's output."""
    folder.mkdir()
    samples, vectors = [], []
    for number, image in enumerate(images):
        image.save(path := folder / f"{number}.png")
        samples.append(Sample(str(path), file_digest(path), labels and labels[number]))
        middle = np.asarray(image.resize((12, 12)))[2:-2, 2:-2].reshape(-1, 3)
        vectors.append(np.quantile(middle, [0.2, 0.5, 0.8], axis=0).ravel())
    return Domain(folder.name, tuple(samples)), torch.tensor(np.array(vectors)).float()


def reader(classes, width=None, training_index=None):
    """A model whose logits are the first values of a vector."""
    width = width or len(classes)
    network = Network.linear(torch.eye(len(classes), width), torch.zeros(len(classes)))
    card = Card(
        classes=tuple(classes),
        backbones=(),
        cut="fc7",
        width=width,
        bottleneck="none",
        method="source",
        run_key="key",
    )
    return Model(card, network, Encoder(), training_index=training_index)


FIGURES = ("ball", "box", "cone")


def figure(name, seed, ground="white"):
    """One large figure in a colour and a place of its own, with a few stray lines."""
    generator = np.random.default_rng([FIGURES.index(name), seed])
    pen = ImageDraw.Draw(image := Image.new("RGB", (96, 96), ground))
    for start in generator.integers(0, 90, (5, 2)):
        pen.line([*start.tolist(), *(start + generator.integers(-5, 6, 2)).tolist()], "grey")
    left, top = generator.integers(6, 32, 2).tolist()
    side, colour = int(generator.integers(42, 60)), tuple(generator.integers(0, 160, 3).tolist())
    if name == "cone":
        pen.polygon([left + side / 2, top, left, top + side, left + side, top + side], colour)
    else:
        shape = pen.ellipse if name == "ball" else pen.rectangle
        shape([left, top, left + side, top + side], colour)
    return image


def write_image(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return str(path)


def write_figures(suffix="png"):
    """`src` in class folders and a flat `tgt`, eight of each. Return the target's classes."""
    truth = {}
    for number in range(24):
        name = FIGURES[number // 8]
        write_image(f"src/{name}/{number}.png", figure(name, number))
        image = figure(name, 100 + number, "lightsteelblue")
        truth[write_image(f"tgt/{number:02}.{suffix}", image)] = name
    return truth


def size_or_death(picture):
    """A job for workers, which can import it from here."""
    if picture.source.data == b"deadly":
        os.kill(os.getpid(), signal.SIGKILL)
    return len(picture.source.data)
