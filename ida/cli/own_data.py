"""The commands for a user's own images."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ida.cli.options import (
    Assignments,
    Device,
    Images,
    ModelName,
    MoreSources,
    MoreTargets,
    Root,
    SkipUnreadable,
    Source,
    Target,
    Unknown,
    settings_of,
)
from ida.console import log
from ida.errors import ModelError
from ida.workspace import Workspace


def adapt(
    source: Source,
    target: Target,
    out: Annotated[Path, Option(help="The folder for the model, predictions and report.")],
    method: Annotated[str, Option(help="`ida methods` lists them.")] = "auto",
    backbone: Annotated[
        str | None, Option(help="siglip2 unless set; resnet18 is far faster. Join some with '+'.")
    ] = None,
    seed: int = 0,
    assignments: Assignments = None,
    more_sources: MoreSources = None,
    more_targets: MoreTargets = None,
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    register: Annotated[
        bool, Option("--register", help="Hold out a tenth of the source; register a candidate.")
    ] = False,
    name: Annotated[
        str | None, Option(help="The registered model that the candidate joins.")
    ] = None,
    about: Annotated[str | None, Option(help="What the images show, in a few words.")] = None,
    names: Annotated[Path | None, Option(help="A table: class, description.")] = None,
    labels: Annotated[
        list[Path] | None, Option(help="Target labels to train on, such as a to-label.csv.")
    ] = None,
    unknown: Unknown = False,
) -> None:
    """Train a classifier on SOURCE that works on TARGET. SOURCE may be a saved model."""
    from ida.project import adaptation

    options: dict[str, Any] = {"method": method, "seed": seed, "root": root, "register": register}
    options |= {"name": name, "labels": labels}
    flags = {"backbone": backbone, "about": about, "names": names, "unknown": unknown}
    flags |= {"skip_unreadable": skip_unreadable}
    settings = settings_of(assignments, flags, ["source", "target", "out", *options])
    sources, targets = [source, *(more_sources or ())], [target, *(more_targets or ())]
    done = adaptation.adapt(sources, targets, out, **options, **settings)
    print(f"Method: {done.method}")
    for kind in ("source", "holdout", "target", "balanced"):
        if (accuracy := done.metrics[f"{kind}_accuracy"]) is not None:
            print(f"{kind.capitalize()} accuracy: {accuracy:.1f} %")
    print(f"Predictions: {out / 'predictions.csv'}\nModel: {out / 'model'}")
    print(f"Report: {out / 'report.html'}")
    if done.registered:
        print(f"Registered: {done.registered}")
    estimate = f"at an estimated accuracy of {done.estimated_accuracy:.0f} %"
    print(f"Verdict: {done.verdict}, {estimate}", *done.reasons, done.next_step, sep="\n  ")


def predict(
    model: ModelName,
    paths: Images,
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("predictions.csv"),
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    device: Device = "auto",
    unknown: Unknown = False,
    threshold: Annotated[
        float | None, Option(help="The unfamiliarity above which an image is unknown.")
    ] = None,
    details: Annotated[
        bool,
        Option("--details", help="Add the runner-up, the unfamiliarity and all probabilities."),
    ] = False,
) -> None:
    """Classify images with a saved or registered model."""
    from ida.project.loading import load
    from ida.project.predictions import predict_to_file, require_replaceable

    require_replaceable(out)
    how = root, skip_unreadable, unknown, threshold, details
    loaded = load(model, device)
    log.info("Device: %s.", loaded.network.classifier.weight.device)
    count = predict_to_file(loaded, paths, out, *how)
    print(f"Predictions: {out} ({count} rows)")


def check(
    source: Source,
    target: Target,
    backbone: Annotated[
        str, Option(help="Its features measure the distance and find suspect labels.")
    ] = "resnet18",
    assignments: Assignments = None,
    more_sources: MoreSources = None,
    more_targets: MoreTargets = None,
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    out: Annotated[Path | None, Option(help="A CSV file for all the suspect labels.")] = None,
) -> None:
    """Run the data checks alone, look for wrong labels, and say how far apart the domains are."""
    from ida.data.inputs import describe
    from ida.project.distance import describe_distance
    from ida.project.fitting.features import with_default_precision
    from ida.project.fitting.run import Run
    from ida.project.fitting.settings import run_settings
    from ida.project.reading import read_checked
    from ida.project.source_faults import describe_faults, find_source_faults, write_suspects
    from ida.project.yaml_text import read_assignments

    given = read_assignments(assignments or ())
    settings = with_default_precision(run_settings({"backbone": backbone}, given), given)
    sources, targets = [source, *(more_sources or ())], [target, *(more_targets or ())]
    skip = skip_unreadable or settings.skip_unreadable
    labelled, unlabelled, _, warnings = read_checked(sources, targets, root, skip, Workspace())
    for role, domain in (("Source", labelled), ("Target", unlabelled)):
        print(f"{role} '{domain.name}': {describe(domain)}")
    for warning in warnings:
        print(f"Warning: {warning}")
    try:
        print(describe_distance(labelled, unlabelled, settings, Workspace()))
        if settings.frozen_to == "fc7":
            run = Run(labelled, unlabelled.unlabelled(), "source", 0, settings, Workspace())
            print(describe_faults(faults := find_source_faults(run)))
            if out:
                write_suspects(out, faults)
    except ModelError as error:
        print(f"Distance: not measured. {error}")
    print("The data can be used.")
