"""The commands that use a finished model."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from ida.cli.options import Device, Images, ModelName, Root, SkipUnreadable
from ida.console import log
from ida.errors import SettingsError

UnknownOrNot = Annotated[
    bool | None,
    Option(
        "--unknown/--no-unknown",
        help="Label unfamiliar images `unknown`, or never. Unless set, the model's policy decides.",
    ),
]


def predict(
    model: ModelName,
    paths: Images,
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("predictions.csv"),
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    device: Device = "auto",
    unknown: UnknownOrNot = None,
    threshold: Annotated[
        float | None, Option(help="The unfamiliarity above which an image is unknown.")
    ] = None,
    details: Annotated[
        bool,
        Option("--details", help="Add the runner-up, the unfamiliarity and all probabilities."),
    ] = False,
) -> None:
    """Classify images with a saved or registered model."""
    from ida.data.wording import counted
    from ida.project.loading import load
    from ida.project.predictions import predict_to_file, require_replaceable

    if unknown is False and threshold is not None:
        raise SettingsError("--threshold has no effect with --no-unknown. Give only one of them.")
    require_replaceable(out)
    loaded = load(model, device)
    log.info("Device: %s.", loaded.network.classifier.weight.device)
    counts = predict_to_file(loaded, paths, out, root, skip_unreadable, unknown, threshold, details)
    print(f"Predictions: {out} ({counted(counts.total(), 'row')})")
    if loaded.policy.defer_below is not None:
        print(f"Left for a person, with no label and three guesses: {counts[None]:,}")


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
    from ida.project import monitoring

    found = monitoring.monitor(
        model, paths, out, root=root, skip_unreadable=skip_unreadable, device=device
    )
    print("Drift." if found.drift else "No drift.", *found.reasons, sep="\n  ")
    print(f"Report: {out / 'report.html'}")
    if found.command:
        print(f"Next: {found.command}")
    if found.drift:
        raise Exit(1)


def export(
    model: ModelName,
    out: Annotated[
        Path | None, Option(help="The file to write, or with --bundle the folder.")
    ] = None,
    bundle: Annotated[
        bool, Option("--bundle", help="Add a runner that needs only onnxruntime, numpy and Pillow.")
    ] = False,
    unknown: UnknownOrNot = None,
) -> None:
    """Write a model as ONNX: pixels in, calibrated probabilities and its decision out.

    It is written only if ONNX Runtime gives the same results as the model.
    """
    from ida.project.exporting import export as write

    print(*write(model, out, bundle=bundle, unknown=unknown).notes, sep="\n")
