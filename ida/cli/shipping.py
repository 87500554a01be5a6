"""The commands that take a trained model to its users."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ida.cli.options import Assignments, ModelName, Root, SkipUnreadable, settings_of
from ida.errors import SettingsError


def promote(
    name: Annotated[
        str | None,
        typer.Argument(help="The registered model; not needed where there is only one."),
    ] = None,
    check_set: Annotated[
        Path | None,
        typer.Option(help="Labelled images whose labels trained neither version, to decide by."),
    ] = None,
    min_accuracy: Annotated[
        float | None, typer.Option(help="Your own floor on the check set, in percent.")
    ] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Make the champion before the champion again.")
    ] = False,
    history: Annotated[
        bool, typer.Option("--history", help="List the decisions so far, and change nothing.")
    ] = False,
    note: Annotated[str, typer.Option(help="Your own reason, kept with the decision.")] = "",
) -> None:
    """Make the candidate the champion, if it passes the gate.

    With --check-set, it must clearly beat naming the commonest class, and reach the champion.
    Without, its verdict, its source holdout and its label-free score decide.
    A refusal exits with 1, and says what evidence would change it.
    """
    if rollback + history + (check_set is not None) > 1:
        raise SettingsError("Give only one of --check-set, --rollback and --history.")
    from ida.tracking import promotion, registry
    from ida.workspace import Workspace

    workspace = Workspace()
    if name is None:
        names = [model.name for model in registry.registered_models(workspace)]
        if len(names) > 1:
            raise SettingsError(f"Name the model, as in `ida promote NAME`: {', '.join(names)}.")
        name = "".join(names)
    name = name.removeprefix("models:/").removesuffix(f"@{registry.CANDIDATE}")
    if history:
        made = promotion.decisions(name, workspace)
    elif rollback:
        made = [promotion.roll_back(name, workspace, note)]
    else:
        made = [promotion.promote(name, workspace, check_set, note, min_accuracy)]
    for decision in made:
        when = f"{decision.time} {decision.user}: " if history else ""
        to = " to" if decision.outcome == "rolled back" else ""
        print(f"{when}{decision.outcome.capitalize()}{to} version {decision.version} of {name}.")
        for line in filter(None, [*decision.why, decision.note]):
            print(f"  {line}")
    if not made:
        print(f"No version of {name} has been through the gate yet.")
    elif not history and made[0].outcome == "refused":
        raise typer.Exit(1)


def distil(
    model: ModelName,
    images: Annotated[list[Path], typer.Argument(help="Images like those that it will meet.")],
    out: Annotated[Path, typer.Option(help="The folder for the small model and its figures.")],
    backbone: Annotated[str | None, typer.Option(help="A MobileNetV3 unless set.")] = None,
    check_set: Annotated[
        Path | None, typer.Option(help="Labelled images, kept out of training, to score both on.")
    ] = None,
    register: Annotated[
        bool, typer.Option("--register", help="Register it as the candidate of --name.")
    ] = False,
    name: Annotated[str | None, typer.Option(help="The registered model that it joins.")] = None,
    seed: int = 0,
    assignments: Assignments = None,
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Train a small, fast model on MODEL's answers for unlabelled IMAGES."""
    from ida.data.wording import counted
    from ida.project import distilling

    options: dict[str, Any] = {"seed": seed, "root": root, "check_set": check_set}
    options |= {"register": register, "name": name}
    flags = {"backbone": backbone, "skip_unreadable": skip_unreadable}
    settings = settings_of(assignments, flags, ["model", "images", "out", *options])
    done = distilling.distil(model, images, out, **options, **settings)
    low, high = done.interval
    print(f"Agreement: {done.agreement:.1f} % of {counted(done.images_aside, 'image')} kept aside")
    print(f"95 % interval: {low:.1f} to {high:.1f} %")
    if done.accuracy is not None:
        to_reach = f"the teacher's {done.teacher_accuracy:.1f} %"
        print(f"Accuracy on the check set: {done.accuracy:.1f} %, for {to_reach}")
    print(f"Size: {done.megabytes:.0f} MB, for the teacher's {done.teacher_megabytes:.0f} MB")
    rate, teachers = done.images_per_second, done.teacher_images_per_second
    print(f"Speed: {rate:.1f} images a second, {rate / teachers:.1f} times the teacher's")
    print(f"Model: {out / 'model'}")
    if done.registered:
        print(f"Registered: {done.registered}")


def export(
    model: ModelName,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("model.onnx"),
) -> None:
    """Write a model as one ONNX file: pixels in, calibrated probabilities out.

    The file is written only if ONNX Runtime gives the same probabilities as the model.
    """
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise SettingsError(f"--out should name a file that ends in .onnx, not '{out}'.")
    from ida.models.onnx_export import export_onnx
    from ida.project.loading import load

    difference = export_onnx(loaded := load(model), out)
    print(f"Wrote {out}. Its probabilities are within {difference:.1e} of the model's.")
    if coarse := "+".join(sorted(set(loaded.card.precisions) - {"float32"})):
        print(
            f"That is with its backbone in float32. `ida predict` runs it in {coarse}, so images "
            "between two classes can get other labels. Adapt with precision=float32 to avoid that."
        )
