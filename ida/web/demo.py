"""`python -m ida.web.demo`: the app on a small example that needs no download."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
import typer
from PIL import Image, ImageChops
from safetensors.torch import save_file
from torch import Tensor

from ida.console import as_command, log
from ida.data.spreadsheet import write_csv
from ida.encoders.names import FROZEN
from ida.files import atomic
from ida.project.project import Project
from ida.web.app.forms import NewBatch
from ida.web.app.opening import run_app
from ida.web.demo_images import IN_THE_STUDIO, SHAPES, draw_part
from ida.workspace import Workspace

STUDIO_IMAGES = 100
BELT_IMAGES = 500
_SIDE = 320
_ARRIVALS = {"week-2": "site=north", "south": "site=south"}
"""The batches that wait to be added, with their tags."""
_DRAWINGS, _STEPS = 700, 36
"""Few steps, so that the first model is unsure as well as wrong."""


def draw_example(folder: Path, belt_images: int = BELT_IMAGES, side: int = _SIDE) -> None:
    """The project never reads `truth.csv`, which holds the classes of the belt's images."""
    random = np.random.default_rng(0)
    truth = []
    with atomic(folder) as draft:
        for number in range(STUDIO_IMAGES):
            class_folder = draft / "studio" / SHAPES[shape := number % IN_THE_STUDIO][0]
            class_folder.mkdir(parents=True, exist_ok=True)
            draw_part(shape, False, random, side).save(
                class_folder / f"{number:03}.jpg", quality=92
            )
        truth += _draw_belt(draft / "belt", belt_images, random, side)
        save_file(pretrained_weights(random), draft / "weights.safetensors")
        for name in _ARRIVALS:
            truth += _draw_belt(draft / name, belt_images * 3 // 10, random, side)
        write_csv(draft / "truth.csv", ("path", "label"), truth)


def _draw_belt(
    folder: Path, count: int, random: np.random.Generator, side: int
) -> list[tuple[str, str]]:
    """Return each image's path and class. The south site has a dim, reddish lamp."""
    folder.mkdir()
    truth = []
    for number, shape in enumerate(random.integers(len(SHAPES), size=count).tolist()):
        image = draw_part(shape, True, random, side)
        if folder.name == "south":
            image = ImageChops.multiply(image, Image.new("RGB", image.size, (235, 130, 95)))
        image.save(folder / f"{number:04}.jpg", quality=92)
        truth.append((f"{folder.name}/{number:04}.jpg", SHAPES[shape][0]))
    return truth


def pretrained_weights(random: np.random.Generator) -> dict[str, Tensor]:
    """In place of a downloaded backbone, small-cnn learns the shapes from other drawings."""
    shapes = torch.arange(_DRAWINGS) % len(SHAPES)
    drawn = (draw_part(int(shape), random.random() < 0.5, random, 48) for shape in shapes)
    small = np.stack([np.asarray(one.resize((16, 16), Image.Resampling.BILINEAR)) for one in drawn])
    pixels = torch.from_numpy(small).permute(0, 3, 1, 2) / 127.5 - 1
    sizes = (16, 3, 3, 3), (32, 16, 3, 3), (128, 512), (len(SHAPES), 128)
    starts = (random.normal(0, np.prod(size[1:]) ** -0.5, size) for size in sizes)
    first, second, dense, head = layers = [torch.tensor(s).float().requires_grad_() for s in starts]
    optimiser = torch.optim.Adam(layers, 3e-3)
    for rows in torch.from_numpy(random.integers(_DRAWINGS, size=(_STEPS, 48))):
        x = pixels[rows]
        for filters in (first, second):
            x = F.max_pool2d(F.conv2d(x, filters, padding=1), 2).relu()
        optimiser.zero_grad()
        F.cross_entropy((x.flatten(1) @ dense.T).relu() @ head.T, shapes[rows]).backward()
        optimiser.step()
    weights = {"0.0.weight": first, "1.0.weight": second, "2.1.weight": dense}
    # Its batch normalization and its bias do nothing.
    for layer, width in (("0.2", 16), ("1.2", 32)):
        weights |= {f"{layer}.{name}": torch.ones(width) for name in ("weight", "running_var")}
        weights |= {f"{layer}.{name}": torch.zeros(width) for name in ("bias", "running_mean")}
    return {name: value.detach() for name, value in weights.items()} | {
        "2.1.bias": torch.zeros(128)
    }


def create_demo(folder: Path, **sizes: int) -> Path:
    """Return the project's folder. What an earlier call made, and its answers, are kept."""
    images = folder / "images"
    project = folder / "machine-parts"
    if not images.exists():
        log.info("Drawing machine parts in a studio and on a conveyor belt, in '%s'.", images)
        draw_example(images, **sizes)
    if not Project.exists(project):
        backbone = {
            "backbone": "small-cnn",
            "weights": images / "weights.safetensors",
            "cut": FROZEN,
        }
        made = Project.create(
            project, images / "studio", images / "belt", Workspace(folder), **backbone
        )
        made.extend((), images / "belt", None, {"site": "north"})
        made.store()
    return project


def arrivals(folder: Path) -> list[NewBatch]:
    places = {folder / "images" / name: tags for name, tags in _ARRIVALS.items()}
    return [
        NewBatch(path=str(place), tags=tags) for place, tags in places.items() if place.is_dir()
    ]


def main(
    folder: Annotated[Path, typer.Option(help="Delete it to start anew.")] = Path("data/demo"),
    port: int | None = None,
    no_browser: Annotated[bool, typer.Option("--no-browser")] = False,
) -> None:
    """Open the app on drawn machine parts. The example has its own registry."""
    with as_command():
        folder = folder.expanduser().absolute()
        project = create_demo(folder)
        run_app(project, Workspace(folder), port, not no_browser, arrivals=arrivals(folder))


if __name__ == "__main__":
    typer.run(main)
