"""The commands that take a trained model to its users."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ida.cli.options import Assignments, CheckSets, ModelName, Root, SkipUnreadable, settings_of
from ida.errors import SettingsError
from ida.workspace import Workspace


def promote(
    name: Annotated[
        str | None, Argument(help="The registered model; not needed where there is only one.")
    ] = None,
    check_sets: CheckSets = None,
    root: Root = None,
    unmeasured: Annotated[
        bool, Option("--unmeasured", help="Allow a champion that was never measured.")
    ] = False,
    min_accuracy: Annotated[
        float | None, Option(help="A floor that the accuracy must be shown to reach, in percent.")
    ] = None,
    drop_certificate: Annotated[
        bool, Option("--drop-certificate", help="Allow one that proves less than the champion.")
    ] = False,
    rollback: Annotated[
        bool, Option("--rollback", help="Make the champion before the champion again.")
    ] = False,
    history: Annotated[
        bool, Option("--history", help="List the decisions so far, and change nothing.")
    ] = False,
    note: Annotated[str, Option(help="Your own reason, kept with the decision.")] = "",
) -> None:
    """Make the candidate the champion, if it passes the promotion check.

    On its project's check answers, or on --check-set, it must clearly beat naming the commonest
    class, and reach the champion. A refusal exits with 1, and says what would change it.
    """
    if rollback + history + bool(check_sets) > 1:
        raise SettingsError("Give only one of --check-set, --rollback and --history.")
    from ida.actions import ship as shipping
    from ida.tracking import promotion, registry
    from ida.tracking.history import CANDIDATE

    workspace = Workspace()
    if name is None:
        names = [model.name for model in registry.registered_models(workspace)]
        if len(names) > 1:
            raise SettingsError(f"Name the model, as in `ida promote NAME`: {', '.join(names)}.")
        name = "".join(names)
    name = name.removeprefix("models:/").removesuffix(f"@{CANDIDATE}")
    if history:
        made = promotion.decisions(name, workspace)
    elif rollback:
        made = [promotion.roll_back(name, workspace, note)]
    else:
        how: dict[str, Any] = {"note": note, "min_accuracy": min_accuracy, "unmeasured": unmeasured}
        how["drop_certificate"] = drop_certificate
        made = [shipping.promote(name, check_set=check_sets, root=root, **how)]
    for decision in made:
        when = f"{decision.time} {decision.user}: " if history else ""
        to = " to" if decision.outcome == "rolled back" else ""
        print(f"{when}{decision.outcome.capitalize()}{to} version {decision.version} of {name}.")
        for line in filter(None, [*decision.why, decision.note]):
            print(f"  {line}")
    if not made:
        print(f"No version of {name} has been through the promotion check yet.")
    elif not history and made[0].outcome == "refused":
        raise Exit(1)
    elif not history:
        print(f"Use it: {shipping.use_of(name, workspace)}")


def distil(
    model: ModelName,
    images: Annotated[list[Path], Argument(help="Images like those that it will meet.")],
    out: Annotated[Path, Option(help="The folder for the small model and its figures.")],
    backbone: Annotated[str | None, Option(help="A MobileNetV3 unless set.")] = None,
    check_set: Annotated[
        Path | None, Option(help="Labelled images, kept out of training, to score both on.")
    ] = None,
    register: Annotated[
        bool, Option("--register", help="Register it as the candidate of --name.")
    ] = False,
    name: Annotated[str | None, Option(help="The registered model that it joins.")] = None,
    seed: int = 0,
    assignments: Assignments = None,
    root: Root = None,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Make a model faster: a small student answers, and passes it the doubtful images."""
    from ida.actions import distil as distilling
    from ida.data.wording import counted
    from ida.storage import address

    options: dict[str, Any] = {"seed": seed, "root": root, "check_set": check_set}
    options |= {"register": register, "name": name}
    flags = {"backbone": backbone, "skip_unreadable": skip_unreadable}
    settings = settings_of(assignments, flags, ["model", "images", "out", *options])
    done = distilling.distil(model, images, out, **options, **settings)
    low, high = done.interval
    alone = done.student
    teachers_rate = done.teacher_images_per_second

    def row(what: str, form: str, *values: float | None) -> None:
        if None not in values:
            print(f"{what:<26}", *(f"{form.format(value):>14}" for value in values))

    print(f"{'':<26}", *(f"{who:>14}" for who in ("the pair", "student alone", "teacher")))
    row("Agreement with the teacher", "{:.1f} %", done.agreement, alone.agreement, 100)
    row(
        "Accuracy on the check set",
        "{:.1f} %",
        done.accuracy,
        alone.accuracy,
        done.teacher_accuracy,
    )
    row("Images a second", "{:.1f}", done.images_per_second, alone.images_per_second, teachers_rate)
    row("Size", "{:.0f} MB", done.megabytes, alone.megabytes, done.teacher_megabytes)
    print(
        f"The pair passes {done.passed_on:.0f} % of the images to the teacher. Its agreement is "
        f"measured on {counted(done.images_aside, 'image')} kept aside (95 % interval: {low:.1f} "
        f"to {high:.1f} %)."
    )
    print(f"Model: {address(out / 'model')}\nThe student alone: {address(out / 'student')}")
    if done.registered:
        print(f"Registered: {done.registered}")
