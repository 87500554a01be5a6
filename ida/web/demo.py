"""`python -m ida.web.demo`: the app on a small example that needs no download."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from safetensors.numpy import save_file

from ida.console import as_command, log
from ida.data.spreadsheet import write_csv
from ida.files import atomic
from ida.project.project import Project
from ida.web.app.opening import run_app
from ida.web.demo_images import PARTS, draw_part
from ida.workspace import Workspace

STUDIO_IMAGES, BELT_IMAGES = 100, 500
_SIDE = 320
_WEIGHTS_SEED = 0


def draw_example(folder: Path, belt_images: int = BELT_IMAGES, side: int = _SIDE) -> None:
    """The project never reads `truth.csv`, which holds the classes of the belt's images."""
    random, names, truth = np.random.default_rng(0), list(PARTS), []
    with atomic(folder) as draft:
        for number in range(STUDIO_IMAGES):
            name = names[number % len(names)]
            (draft / "studio" / name).mkdir(parents=True, exist_ok=True)
            draw_part(name, False, random, side).save(draft / "studio" / name / f"{number}.jpg")
        (draft / "belt").mkdir()
        for number in range(belt_images):
            truth.append((path := f"belt/{number:04}.jpg", name := str(random.choice(names))))
            draw_part(name, True, random, side).save(draft / path, quality=90)
        write_csv(draft / "truth.csv", ("path", "label"), truth)
        write_weights(draft / "weights.safetensors")


def write_weights(path: Path, seed: int = _WEIGHTS_SEED) -> None:
    """Random filters for small-cnn. They tell such plain shapes apart, and need no training."""
    random, weights = np.random.default_rng(seed), {}
    for layer, shape in {"0.0": (16, 3, 3, 3), "1.0": (32, 16, 3, 3), "2.1": (128, 512)}.items():
        weights[f"{layer}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
    # Filters that see brightness alone are not misled by the metal.
    weights["0.0.weight"] = weights["0.0.weight"][:, :1].repeat(3, axis=1)
    for layer, width in {"0.2": 16, "1.2": 32}.items():
        weights |= {f"{layer}.{name}": np.ones(width) for name in ("weight", "running_var")}
        weights |= {f"{layer}.{name}": np.zeros(width) for name in ("bias", "running_mean")}
    weights["2.1.bias"] = np.zeros(128)
    save_file({name: values.astype(np.float32) for name, values in weights.items()}, path)


def create_demo(folder: Path, **sizes: int) -> Path:
    """Return the project's folder. What an earlier call made, and its answers, are kept."""
    images, project = folder / "images", folder / "machine-parts"
    if not images.exists():
        log.info("Drawing machine parts in a studio and on a conveyor belt, in '%s'.", images)
        draw_example(images, **sizes)
    if not Project.exists(project):
        backbone = {
            "backbone": "small-cnn",
            "weights": images / "weights.safetensors",
            "cut": "fc7",
        }
        Project.create(project, images / "studio", images / "belt", Workspace(folder), **backbone)
    return project


def main(
    folder: Annotated[Path, typer.Option(help="Delete it to start anew.")] = Path("data/demo"),
    port: int | None = None,
    no_browser: Annotated[bool, typer.Option("--no-browser")] = False,
) -> None:
    """Open the app on drawn machine parts. The example has its own registry."""
    with as_command():
        folder = folder.expanduser().absolute()
        run_app(create_demo(folder), Workspace(folder), port, not no_browser)


if __name__ == "__main__":
    typer.run(main)
