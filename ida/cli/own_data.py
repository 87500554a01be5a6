"""The commands for a user's own images."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

from ida.cli.options import (
    Assignments,
    Folder,
    Labeller,
    MoreSources,
    MoreTargets,
    Root,
    Scheduler,
    SkipUnreadable,
    Source,
    Target,
    Workers,
    settings_of,
)
from ida.errors import ModelError, SettingsError
from ida.workspace import Workspace


def adapt(
    source: Annotated[
        Path, Argument(help="Labelled images, class names or a saved model; alone, a project.")
    ],
    target: Annotated[Path | None, Argument(help="The images to work on; labels optional.")] = None,
    out: Annotated[
        Path | None, Option(help="The project: a folder for the answers, the model and the report.")
    ] = None,
    method: Annotated[str | None, Option(help="auto unless set; `ida methods` lists them.")] = None,
    backbone: Annotated[
        str | None, Option(help="siglip2 unless set; resnet18 is far faster. Join some with '+'.")
    ] = None,
    seed: int | None = None,
    assignments: Assignments = None,
    more_sources: MoreSources = None,
    more_targets: MoreTargets = None,
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    register: Annotated[
        bool, Option("--register", help="Make the model the candidate in the registry.")
    ] = False,
    name: Annotated[
        str | None, Option(help="The registered model that the candidate joins.")
    ] = None,
    about: Annotated[str | None, Option(help="What the images show, in a few words.")] = None,
    names: Annotated[Path | None, Option(help="A table: class, description.")] = None,
    labels: Annotated[
        list[Path] | None, Option(help="Target labels to learn from. The project keeps them.")
    ] = None,
    labeller: Labeller = None,
    unknown: Annotated[
        bool, Option("--unknown", help="Label unfamiliar images `unknown`.")
    ] = False,
    thorough: Annotated[
        bool, Option("--thorough", help="Also learn where to look in an image. It takes minutes.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Learn a classifier from SOURCE that works on TARGET.

    `ida adapt DIR` adapts a project again, with the options that it remembers and every answer.
    """
    if target and not out:
        raise SettingsError("Name a folder for the results: --out DIR.")
    from ida.actions import adapt as adaptation

    how: dict[str, Any] = {"root": root, "register": register, "name": name, "labels": labels}
    how |= {"labeller": labeller, "workers": workers, "scheduler": scheduler}
    flags = {"backbone": backbone, "about": about, "names": names, "unknown": unknown}
    flags |= {"skip_unreadable": skip_unreadable, "thorough": thorough}
    options = ["source", "target", "out", "method", "seed", *how]
    how |= {"method": method, "seed": seed, **settings_of(assignments, flags, options)}
    sources = [source, *(more_sources or ())]
    done = adaptation.adapt(sources, target, out, more_targets=more_targets or (), **how)
    out = out or source
    print(f"Method: {done.method}")
    for kind in ("source", "holdout", "target", "balanced"):
        if (accuracy := done.metrics[f"{kind}_accuracy"]) is not None:
            print(f"{kind.capitalize()} accuracy: {accuracy:.1f} %")
    print(f"Predictions: {out / 'predictions.csv'}\nModel: {out / 'model'}")
    print(f"Report: {out / 'report.html'}")
    if done.registered:
        print(f"Registered: {done.registered}")
    if done.measure:
        basis = "as measured"
        remarks = done.measure.remarks()
    else:
        basis = "by its own estimate: nothing is measured yet"
        remarks = []
    print(f"Verdict: {done.verdict}, {basis}", *done.reasons, *remarks, done.next_step, sep="\n  ")


def refresh(
    folder: Folder,
    images: Annotated[
        list[Path] | None, Argument(help="New images. Without any, those that `ida serve` kept.")
    ] = None,
    labels: Annotated[list[Path] | None, Option(help="Corrections to learn from.")] = None,
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    labeller: Labeller = None,
    tag: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A tag for the new batch.")
    ] = None,
    retire: Annotated[
        list[str] | None, Option(metavar="BATCH", help="A batch to take out of the target.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Test new images for drift, learn from them and from corrections; keep the better model."""
    from ida.actions import refresh as refreshing

    how: dict[str, Any] = {"labels": labels, "root": root, "skip_unreadable": skip_unreadable}
    how |= {"labeller": labeller, "tag": tag, "retire": retire or ()}
    how |= {"workers": workers, "scheduler": scheduler}
    print(*refreshing.refresh(folder, images or (), **how).why, sep="\n")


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
    from ida.actions import check as checking
    from ida.data.inputs import describe
    from ida.data.rows import whole
    from ida.encoders.encoder import Encoder
    from ida.project.project import Project

    workspace = Workspace()
    flags = {"skip_unreadable": skip_unreadable}
    given = {"backbone": backbone, "root": root} | settings_of(assignments, flags, ["root"])
    sources = [source, *(more_sources or ())]
    targets = [target, *(more_targets or ())]
    with TemporaryDirectory() as scratch:
        project = Project(scratch, workspace, is_new=True)
        project.is_kept = False
        project.start(sources, targets, **given)
        inputs = project.state().inputs
        settings = project.run_settings
    labelled = inputs.source
    unlabelled = inputs.target
    for role, domain in (("Source", labelled), ("Target", unlabelled)):
        print(f"{role} '{domain.name}': {describe(domain)}")
    for warning in inputs.warnings:
        print(f"Warning: {warning}")

    def embed(domain: Any) -> Any:
        encoder = settings.encoder(False) if domain.vectors is None else Encoder()
        return whole(encoder.embed(domain, workspace))

    try:
        print(checking.describe_distance(labelled, unlabelled, embed))
        if settings.frozen and len(some := labelled.take(checking.judged_rows(labelled))):
            faults = checking.find_source_faults(some, embed(some), workspace)
            print(checking.describe_faults(faults))
            if out:
                checking.write_suspects(out, faults)
    except ModelError as error:
        print(f"Distance: not measured. {error}")
    print("The data can be used.")
