"""A publisher's image processor as our preprocessing."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ida.encoders.preprocessing import Interpolation, Normalise, Preprocessing
from ida.errors import ModelError

_PROBE_SIZES = (600, 400), (400, 600)

Process = Callable[[Image.Image], Tensor]


def as_declared(processor: dict[str, Any]) -> Preprocessing:
    """Right for the built-in backbones, and spares them the seconds of importing transformers."""
    crops = bool(processor.get("do_center_crop"))
    size = _side(processor["crop_size" if crops else "size"])
    return Preprocessing(
        canvas=max(_side(processor["size"]), size),
        size=size,
        keep_aspect=crops,
        interpolation=Image.Resampling(processor.get("resample", 2)).name.lower(),
        mean=processor["image_mean"],
        std=processor["image_std"],
    )


def _side(size: Any) -> int:
    return size if isinstance(size, int) else min(filter(None, dict(size).values()))


@cache
def as_observed(name: str, folder: Path, _content: str) -> Preprocessing:
    """Each family reads its settings in a way of its own, so this goes by what the processor does
    to a few generated images."""
    from transformers import AutoImageProcessor

    def refusal(reason: str) -> ModelError:
        return ModelError(
            f"The images of {name} cannot be prepared as its publisher does: {reason}. "
            "Use a backbone with a fixed, square input, such as siglip2."
        )

    def process(image: Image.Image) -> Tensor:
        return processor(image, return_tensors="pt")["pixel_values"][0]

    try:
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        probes = [_ramps(*size) for size in _PROBE_SIZES]
        expected = list(map(process, probes))
    except (ValueError, OSError, KeyError, TypeError, ImportError) as error:
        raise refusal(f"transformers has no processor for it ({str(error)[:200]})") from error
    size = expected[0].shape[-1]
    if any(pixels.shape != (3, size, size) for pixels in expected):
        raise refusal("its input is not one square of a fixed size")
    interpolation = Image.Resampling(int(processor.resample)).name.lower()
    if interpolation not in get_args(Interpolation):
        raise refusal("it resizes with a rare filter")
    common = {"size": size, "interpolation": interpolation, **_colours(processor, process)}

    def error_of(way: Preprocessing) -> float:
        """In grey levels."""
        canvases = torch.from_numpy(np.stack([way.to_canvas(probe) for probe in probes]))
        gaps = (Normalise(way)(way.centre(canvases)) - torch.stack(expected)).abs()
        return float(gaps.mean((2, 3)).max() * 255 * min(way.std))

    ways = [
        Preprocessing(canvas=canvas, keep_aspect=keeps, **common)
        for canvas in _canvases(processor, size)
        for keeps in (True, False)
    ]
    best = min(ways, key=error_of)
    # A crop may start up to a pixel apart.
    if error_of(best) > 1 + 255 / best.canvas:
        raise refusal("it does more than resize, crop and normalise")
    return best


def _ramps(width: int, height: int) -> Image.Image:
    """Red tells each pixel's column, and green its row."""
    x, y = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return Image.fromarray(np.dstack([x, y, (x + y) / 2]).round().astype(np.uint8))


def _colours(processor: Any, process: Process) -> dict[str, Any]:
    black, white, red = (
        process(Image.new("RGB", (64, 64), colour)).flatten(1).median(1).values.double()
        for colour in ("black", "white", "red")
    )
    bgr = bool((red - black).abs().argmax() == 2)
    std = 1 / (white - black)
    observed = {"mean": -black * std, "std": std}
    colours: dict[str, Any] = {"bgr": bgr}
    for key, values in observed.items():
        values = values.flip(0) if bgr else values
        # The declared figures where they hold, as they are part of the feature cache's key.
        declared = np.broadcast_to(getattr(processor, f"image_{key}", None) or 0.0, 3)
        holds = np.allclose(declared, values, atol=1e-5)
        colours[key] = tuple((declared if holds else values.round(decimals=5)).tolist())
    return colours


def _canvases(processor: Any, size: int) -> list[int]:
    canvases = [max(size, _side(processor.size)), size]
    if share := getattr(processor, "crop_pct", None):
        canvases.append(max(size, int(size / share)))
    return canvases
