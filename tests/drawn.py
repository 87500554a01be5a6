"""Drawn images and hand-made models, for the tests of twins, measures and certificates."""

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


def reader(classes, width=None, seen=None):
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
    return Model(card, network, Encoder(), seen=seen)
