"""The commands that find out how good a model is, before it ships and after."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ida.cli.options import Device, Images, ModelName, Root, SkipUnreadable

_LISTED = 30


def label(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of an earlier `ida adapt`.")],
    count: Annotated[int, Option(help="How many images to ask about.")] = 30,
    check: Annotated[
        bool, Option("--check", help="Draw a random sample, to measure with and not to train on.")
    ] = False,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
) -> None:
    """Choose the target images most worth labelling, and write a page to label them on."""
    from ida.project import labelling

    asked = labelling.label(folder, count, check=check, seed=seed)
    print(f"Label {len(asked.paths)} images on the page {asked.page}, or in {asked.table}.")
    if check:
        print(f"Then: ida evaluate {folder} {asked.table}")
    else:
        print(f"Then repeat your `ida adapt` with: --labels {asked.table}")
    print("The page saves its table among your downloads: name that file, or move it there.")


def evaluate(
    model: ModelName,
    labelled: Annotated[list[Path], Argument(help="Labelled images, such as a to-check.csv.")],
    out: Annotated[Path | None, Option(help="A JSON file for the figures.")] = None,
    unknown: Annotated[
        bool, Option("--unknown", help="Let the model answer `unknown`, and score such images.")
    ] = False,
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    device: Device = "auto",
) -> None:
    """Measure a model's accuracy, with its 95 % interval."""
    from ida.data.wording import counted, indented, quoted
    from ida.project import evaluation

    found = evaluation.evaluate(
        model,
        labelled,
        out,
        unknown=unknown,
        root=root,
        skip_unreadable=skip_unreadable,
        device=device,
    )
    low, high = found.interval
    print(f"Accuracy: {found.accuracy:.1f} % of {counted(found.images, 'image')}")
    print(f"95 % interval: {low:.1f} to {high:.1f} %")
    print(f"Balanced accuracy: {found.balanced_accuracy:.1f} %")
    print(f"Always naming the commonest class: {found.baseline:.1f} %")
    print(f"Left out, as their labels were trained on: {found.left_out}")
    if found.unknown:
        print(f"Not scored, as they are labelled unknown: {found.unknown} (--unknown scores them)")
    recall = [f"{n}: {r:.1f} %" for n, r in sorted(found.recall.items(), key=lambda pair: pair[1])]
    print(f"Recall by class, the lowest first:{indented(recall, _LISTED)}")
    if confusions := [f"{true} taken for {said}: {n}" for true, said, n in found.confusions]:
        print(f"Confusions:{indented(confusions, _LISTED // 3)}")
    if found.absent:
        print(f"Not measured, for want of images: {quoted(found.absent)}")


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
    if found.drift:
        raise Exit(1)
