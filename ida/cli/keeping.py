"""The commands that look after a project: where it stands, its classes and its answers."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from ida.cli.options import Folder
from ida.errors import SettingsError


class WithPairs(TyperCommand):
    """Typer has no option that takes two values and may repeat, so each value gets its own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = iter(args)
        spread = []
        for word in words:
            option, _, attached = word.partition("=")
            if option != "--rename":
                spread.append(word)
                continue
            pair = [attached or next(words, "--"), next(words, "--")]
            if any(name.startswith("--") for name in pair):
                raise SettingsError("--rename takes two names. Write --rename OLD NEW.")
            spread += [f"--rename={name}" for name in pair]
        return super().parse_args(ctx, spread)


def status(
    folder: Folder,
    out: Annotated[Path | None, Option(help="A JSON file for the same facts.")] = None,
) -> None:
    """Say where a project stands, what waits for you, and the next step."""
    from ida.actions.status import status as status_of

    print(*status_of(folder, out).lines(), sep="\n")


def classes(
    folder: Folder,
    add: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="Add a class, accept a reported one, or restore a dropped one."
        ),
    ] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD NEW", help="Two renames to one name merge.")
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="NAME", help="The model no longer names this class.")
    ] = None,
) -> None:
    """List a project's classes, or change them and fit the model again. Each option may repeat.

    Source labels, answers, earlier tables and descriptions all follow. No source file is touched.
    """
    from ida.actions.classes import classes as change
    from ida.data.wording import counted, printable, quoted

    names = rename or []
    pairs = list(zip(names[::2], names[1::2], strict=True))
    for row in change(folder, add=add or (), rename=pairs, drop=drop or ()):
        counts = f"{row.source_images:,} in the source, {counted(row.answers, 'answer')}"
        former = f"; was {quoted(row.former_names)}" if row.former_names else ""
        print(f"{printable(row.name)}: {counts}{former}")


def answers(
    folder: Folder,
    out: Annotated[
        Path | None, Option(help="The CSV file to write: answers.csv, unless set or withdrawing.")
    ] = None,
    conflicts: Annotated[
        bool, Option("--conflicts", help="Only the images on which labellers differ.")
    ] = False,
    suspects: Annotated[
        bool, Option("--suspects", help="Only those that the model contradicts, to look at again.")
    ] = False,
    withdraw: Annotated[
        str | None, Option(metavar="NAME", help="A labeller whose answers no longer count.")
    ] = None,
) -> None:
    """Write out a project's answers: path, label, role, time, labeller and id."""
    from ida.actions.answers import answers as answers_of

    if out is None and withdraw is None:
        out = Path("answers.csv")
    given = answers_of(folder, out, conflicts=conflicts, suspects=suspects, withdraw=withdraw)
    if out:
        print(f"Answers: {out} ({len(given)} rows)")
