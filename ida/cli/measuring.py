"""The commands that ask a person, and find out from the answers how good a model is."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ida.cli.options import CheckSets, Device, Folder, ModelName, Root, SkipUnreadable, Unknown


def label(
    folder: Folder,
    count: Annotated[int, Option(help="How many images to ask about.")] = 30,
    check: Annotated[
        bool, Option("--check", help="Draw a random sample, to measure with and not to train on.")
    ] = False,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
) -> None:
    """Choose the target images most worth labelling, and write a page to label them on."""
    from ida.actions import label as labelling

    asked = labelling.label(folder, count, check=check, seed=seed)
    print(f"Label {len(asked.paths)} images on the page {asked.page}, or in {asked.table}.")
    print(f"The page saves its table among your downloads: move that into {folder}.")
    print(f"Then: ida {'evaluate' if check else 'adapt'} {shlex.quote(str(folder))}")


def evaluate(
    model: ModelName,
    labelled: Annotated[
        list[Path] | None,
        Argument(help="Labelled images. Without any, the project's check answers."),
    ] = None,
    out: Annotated[Path | None, Option(help="A JSON file for the figures.")] = None,
    unknown: Unknown = None,
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
    device: Device = "auto",
) -> None:
    """Measure a model's accuracy, with its 95 % interval."""
    from ida.actions.evaluate import evaluate_and_advise

    found, step = evaluate_and_advise(
        model,
        labelled or None,
        out,
        unknown=unknown,
        root=root,
        skip_unreadable=skip_unreadable,
        device=device,
    )
    print(*found.lines(), *filter(None, [step]), sep="\n")


def certify(
    folder: Folder,
    max_error: Annotated[
        float, Option(metavar="PERCENT", help="The most that may be wrong of the model's answers.")
    ],
    check_sets: CheckSets = None,
    root: Root = None,
) -> None:
    """Prove an error rate with 95 % confidence. The model then defers the images that it must.

    Exits with 0 where it is proven, 1 where it is not, and 2 where it cannot judge.
    """
    from ida.actions import certify as certifying

    proof = certifying.certify(folder, max_error, check_set=check_sets, root=root)
    where = shlex.quote(str(folder))
    print(proof.message)
    if proof.proven:
        print(f"Certificate: {folder / 'certificate.json'}")
        print(f"Serve it: ida serve {where} --project {where}")
        return
    more = f"--count {min(proof.more_needed, 2000)} --check" if proof.more_needed else "--count 30"
    print(f"Next: ida label {where} {more}")
    raise Exit(1)
