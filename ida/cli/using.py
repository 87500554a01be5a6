"""The commands that use a finished model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ida.cli.options import (
    Device,
    Images,
    ModelName,
    Root,
    Scheduler,
    SkipUnreadable,
    Unknown,
    Workers,
)
from ida.errors import DataError, SettingsError, unknown_name


def predict(
    model: ModelName,
    paths: Images,
    out: Annotated[Path, Option(help="The .csv or .parquet file.")] = Path("predictions.csv"),
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    device: Device = "auto",
    unknown: Unknown = None,
    threshold: Annotated[
        float | None, Option(help="The unfamiliarity above which an image is unknown.")
    ] = None,
    details: Annotated[
        bool,
        Option("--details", help="Add the runner-up, the unfamiliarity and all probabilities."),
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Classify images with a saved or registered model."""
    from ida.actions import predict as predicting
    from ida.data.wording import counted
    from ida.storage import address

    how: dict[str, Any] = {"root": root, "skip_unreadable": skip_unreadable, "device": device}
    how |= {"unknown": unknown, "threshold": threshold, "details": details}
    done = predicting.predict(model, paths, out, workers=workers, scheduler=scheduler, **how)
    print(f"Predictions: {address(out)} ({counted(done.counts.total(), 'row')})")
    if done.defers:
        print(f"Left for a person, with no label and three guesses: {done.counts[None]:,}")


def monitor(
    model: ModelName,
    paths: Images,
    out: Annotated[Path, Option(help="The folder for drift.json and report.html.")],
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    device: Device = "auto",
) -> None:
    """Test whether images are still like those that the model was adapted to.

    Exits with 0 for no drift, 1 for drift, and 2 where it cannot judge.
    """
    from ida.actions import monitor as monitoring
    from ida.storage import address

    drift = monitoring.monitor(
        model, paths, out, root=root, skip_unreadable=skip_unreadable, device=device
    )
    print("Drift." if drift.drift else "No drift.", *drift.reasons, sep="\n  ")
    print(f"Report: {address(out / 'report.html')}")
    if drift.command:
        print(f"Next: {drift.command}")
    if drift.drift:
        raise Exit(1)


def export(
    model: ModelName,
    out: Annotated[
        Path | None, Option(help="The file to write, or with --bundle the folder.")
    ] = None,
    bundle: Annotated[
        bool, Option("--bundle", help="Add a runner that needs only onnxruntime, numpy and Pillow.")
    ] = False,
    unknown: Unknown = None,
) -> None:
    """Write a model as ONNX: pixels in, calibrated probabilities and its decision out.

    It is written only if ONNX Runtime gives the same results as the model.
    """
    from ida.actions.export import export as write

    print(*write(model, out, bundle=bundle, unknown=unknown).notes, sep="\n")


def explain(
    model: ModelName,
    images: Annotated[list[Path], Argument(help="Image files.")],
    out: Annotated[Path, Option(help="The folder for the pictures.")] = Path("explanations"),
    label: Annotated[
        str | None, Option("--class", help="Explain this class, not the predicted one.")
    ] = None,
) -> None:
    """Write a Grad-CAM picture for each image: red where it speaks most for the class."""
    from ida.data.classes import class_key
    from ida.data.images import image_facts
    from ida.evidence.grad_cam import grad_cam
    from ida.files import atomic
    from ida.project.loading import load
    from ida.project.output_folder import writable

    for image in images:
        if not image.is_file():
            raise DataError(f"'{image}' is not a file. Name image files, as in photos/*.jpg.")
        image_facts(str(image))
    writable(out)
    loaded = load(model)
    if label is not None and label not in loaded.classes:
        spellings = {class_key(name): name for name in loaded.classes}
        if class_key(label) not in spellings:
            raise SettingsError(unknown_name("class", label, loaded.classes))
        label = spellings[class_key(label)]
    # The images of different class folders often share a name.
    is_numbered = len({image.stem.casefold() for image in images}) < len(images)
    for number, image in enumerate(images, 1):
        stem = f"{number}-{image.stem}" if is_numbered else image.stem
        explanation = grad_cam(loaded, image, label)
        picture = out / f"{stem}.grad-cam.png"
        with atomic(picture) as draft:
            explanation.overlay().save(draft, "PNG")
        print(f"{image}: {explanation.label} ({explanation.probability:.1%}) -> {picture}")
