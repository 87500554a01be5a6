"""The commands that ask a person, and find out from the answers how good a model is."""

import shlex
from itertools import takewhile
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ida.cli.options import CheckSets, Device, Folder, ModelName, Root, SkipUnreadable, Tag, Unknown


def label(
    folder: Folder,
    count: Annotated[
        int | None, Option(help="How many to ask about: 30, or the checks that are due.")
    ] = None,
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
    by: Tag = None,
) -> None:
    """Measure a model's accuracy, with its 95 % interval."""
    from ida.actions.evaluate import evaluate_and_advise

    evaluation, step = evaluate_and_advise(
        model,
        labelled or None,
        out,
        unknown=unknown,
        root=root,
        skip_unreadable=skip_unreadable,
        device=device,
        by=by,
    )
    print(*evaluation.lines(), *filter(None, [step]), sep="\n")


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
    from ida.actions.assessment import Assessment
    from ida.actions.learning import Learner
    from ida.project.project import Project
    from ida.workspace import Workspace

    learner = None if certifying.is_distilled(folder) else Learner(Project(folder, Workspace()))
    if learner:
        proof = certifying.certify_project(learner, max_error, check_sets, root)
    else:
        proof = certifying.certify(folder, max_error, check_set=check_sets, root=root)
    print(proof.message)
    if proof.proven:
        where = shlex.quote(str(folder))
        print(f"Certificate: {folder / 'certificate.json'}")
        feedback = f" --project {where}" if learner else ""
        print(f"To serve it as it is, run `ida serve {where}{feedback}`.")
    if learner:
        print(f"Next: {Assessment(learner, learner.in_use()).next_step}")
    if not proof.proven:
        raise Exit(1)


def count(
    folder: Folder,
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("counts.csv"),
    by: Tag = None,
) -> None:
    """Count each class's images, with a 95 % interval. Check answers correct the model's labels."""
    from ida.actions.count import WHOLE
    from ida.actions.count import count as count_classes
    from ida.data.wording import indented

    counts = count_classes(folder, out, by=by)
    whole = sorted(takewhile(lambda row: row.slice == WHOLE, counts), key=lambda row: -row.share)
    lines = [
        f"{row.name}: {row.images:,}, or {row.share:.1f} % ({row.low:.1f} to {row.high:.1f} %)"
        for row in whole
    ]
    print(f"Images of each class, with the 95 % interval of its share:{indented(lines, 30)}")
    print(f"Counts: {out} ({len(counts)} rows)")
