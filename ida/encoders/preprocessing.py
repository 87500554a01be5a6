"""From an image to the bytes that a backbone reads, and from those to its float input."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from ida.data.images import ImageSource, open_image, tinted
from ida.data.pixel_scale import PixelScale
from ida.encoders.devices import memory_format

Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos"]


class Preprocessing(BaseModel):
    """Resize to a square canvas, crop `size` pixels from it, and normalise."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    canvas: int = 256
    size: int = 224
    keep_aspect: bool = False
    """Trim the longer side to make the square, in place of squeezing it."""
    interpolation: Interpolation = "bilinear"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    flip: bool = True
    """Whether a mirrored image keeps its class; digits do not."""
    bgr: bool = Field(default=False, exclude_if=lambda bgr: not bgr)
    """Whether the backbone reads blue first. Written only where set, to keep the caches' keys."""

    def to_canvas(
        self,
        source: ImageSource,
        tint: str | None = None,
        scale: PixelScale | None = None,
        digest: str | None = None,
    ) -> NDArray[np.uint8]:
        image = open_image(source, self.canvas, scale, digest)
        square = (self.canvas, self.canvas)
        method = Image.Resampling[self.interpolation.upper()]
        if self.keep_aspect:
            image = ImageOps.fit(image, square, method)
        else:
            image = image.resize(square, method)
        return np.asarray(tinted(image, tint) if tint else image)

    def share_seen(self, width: int, height: int) -> float:
        """The part of a frame that the centre crop keeps."""
        square = min(width, height) / max(width, height) if self.keep_aspect else 1
        return square * (self.size / self.canvas) ** 2

    def centre(self, canvases: Tensor) -> Tensor:
        start = (self.canvas - self.size) // 2
        return canvases[:, start : start + self.size, start : start + self.size]

    def augment(self, canvases: Tensor) -> Tensor:
        """A random crop and flip of each canvas, as one gather on the canvases' device."""
        count = len(canvases)
        device = canvases.device
        corners = torch.randint(self.canvas - self.size + 1, (2, count, 1), device=device)
        rows, columns = corners + torch.arange(self.size, device=device)
        if self.flip:
            columns = columns.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1))
        image = torch.arange(count, device=device)
        return canvases[image[:, None, None], rows[:, :, None], columns[:, None, :]]


class Normalise(nn.Module):
    """Bytes (N, H, W, 3) to floats (N, 3, H, W), which stay channels-last in memory."""

    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.bgr = preprocessing.bgr
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        x = (pixels.float() - self.mean) / self.std
        x = (x.flip(3) if self.bgr else x).permute(0, 3, 1, 2)
        return x if memory_format(x.device) == torch.channels_last else x.contiguous()
