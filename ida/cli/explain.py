"""`ida explain`: where in an image a model finds its class."""

from pathlib import Path
from typing import Annotated

import typer

from ida.errors import DataError, SettingsError, unknown_name


def explain(
    model: Annotated[str, typer.Argument(help="A model folder, or models:/NAME@ALIAS.")],
    images: Annotated[list[Path], typer.Argument(help="Image files.")],
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")] = Path("explanations"),
    label: Annotated[
        str | None, typer.Option("--class", help="Explain this class, not the predicted one.")
    ] = None,
) -> None:
    """Write a Grad-CAM picture for each image: red where it speaks most for the class."""
    for image in images:
        if not image.is_file():
            raise DataError(f"'{image}' is not a file. Name image files, as in photos/*.jpg.")
    if any(folder.exists() and not folder.is_dir() for folder in (out, *out.parents)):
        raise SettingsError(f"--out '{out}' is a file, or lies under one. Name a folder.")

    from ida.data.classes import class_key
    from ida.data.images import image_facts
    from ida.evidence.grad_cam import grad_cam
    from ida.files import atomic
    from ida.project.loading import load

    for image in images:
        image_facts(str(image))
    loaded = load(model)
    if label is not None and label not in loaded.classes:
        spellings = {class_key(name): name for name in loaded.classes}
        if class_key(label) not in spellings:
            raise SettingsError(unknown_name("class", label, loaded.classes))
        label = spellings[class_key(label)]
    for image, name in zip(images, _picture_names(images), strict=True):
        found = grad_cam(loaded, image, label)
        with atomic(out / name) as draft:
            found.overlay().save(draft, "PNG")
        typer.echo(f"{image}: {found.label} ({found.probability:.1%}) -> {out / name}")


def _picture_names(images: list[Path]) -> list[str]:
    """Numbered where two images share a name, as those of different class folders often do."""
    stems = [image.stem for image in images]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
    return [f"{stem}.grad-cam.png" for stem in stems]
