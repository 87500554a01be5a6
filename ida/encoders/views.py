"""A frozen backbone's vectors for random crops of images, to train on where images are few."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ida.console import progress_bar
from ida.data.images import Picture, open_image
from ida.data.workers import chunks
from ida.encoders.encoder import Encoder

_LEAST_AREA = 0.3
_WIDEST = 4 / 3
_AT_ONCE = 32


def view_vectors(pictures: Sequence[Picture], count: int, encoder: Encoder, seed: int) -> Tensor:
    """(images, count, width), with the same views of an image whatever the others are."""
    canvas = max(backbone.spec.preprocessing.canvas for backbone in encoder.backbones)

    def views_of(picture: Picture) -> list[Picture]:
        image = open_image(picture.source, canvas, picture.scale, picture.digest)
        generator = np.random.default_rng([seed, int(picture.digest or "0", 16)])
        return [Picture(_crop(image, canvas, generator), picture.tint) for _ in range(count)]

    parts = []
    with progress_bar("Cropping", len(pictures), "image") as bar, ThreadPoolExecutor(4) as pool:
        for chunk in chunks(pictures, _AT_ONCE):
            views = [view for of_one_image in pool.map(views_of, chunk) for view in of_one_image]
            parts.append(encoder.run(views))
            bar.update(len(chunk))
    return torch.cat(parts).unflatten(0, (len(pictures), count))


def _crop(image: Image.Image, canvas: int, generator: np.random.Generator) -> Image.Image:
    """Never mirrored: an arrow or a letter would change its class."""
    area = generator.uniform(_LEAST_AREA, 1)
    aspect = _WIDEST ** generator.uniform(-1, 1)
    shares = np.minimum(1, np.sqrt([area * aspect, area / aspect]))
    corner = generator.uniform(0, 1 - shares)
    (left, top) = corner * image.size
    (right, bottom) = (corner + shares).clip(max=1) * image.size
    return image.resize((canvas, canvas), Image.Resampling.BILINEAR, (left, top, right, bottom))
