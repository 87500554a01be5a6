"""The arguments that several commands share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ida.errors import SettingsError

Source = Annotated[
    Path, Argument(help="Labelled images: class folders, a list, a table or features.")
]
Target = Annotated[Path, Argument(help="The images to work on, in any such form; labels optional.")]
MoreSources = Annotated[list[Path] | None, Option("--source", help="Another source, pooled.")]
MoreTargets = Annotated[list[Path] | None, Option("--target", help="Another target, pooled.")]
Root = Annotated[Path | None, Option(help="The folder that the paths of lists and tables lie in.")]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Go on without the images that cannot be read.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting; `ida methods` lists them all."),
]
Folder = Annotated[Path, Argument(metavar="DIR", help="A project: the --out of `ida adapt`.")]
Labeller = Annotated[
    str | None,
    Option(help="Who gave the --labels. Unless set: their column `labeller`, or the file's name."),
]
Tag = Annotated[
    str | None,
    Option(
        "--by", metavar="TAG", help="Also by slice: batch, folder, a --tag or a table's column."
    ),
]
CheckSets = Annotated[
    list[Path] | None,
    Option("--check-set", help="Labelled images that did not train, in place of the project's."),
]
ModelName = Annotated[str, Argument(help="A model folder, or models:/NAME@ALIAS.")]
Images = Annotated[list[Path], Argument(help="Images, folders, lists, tables or features.")]
Device = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="Read the images on so many processes of this machine.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Read the images on the Dask cluster there.")
]
Unknown = Annotated[
    bool | None,
    Option(
        "--unknown/--no-unknown",
        help="Label unfamiliar images `unknown`, or never. Unless set, the model's policy decides.",
    ),
]


def settings_of(
    assignments: list[str] | None, flags: Mapping[str, Any], options: Iterable[str]
) -> dict[str, Any]:
    """Those of --set, and the flags that stand for settings. `options` are no settings."""
    from ida.yaml_text import read_assignments

    settings = read_assignments(assignments or ())
    for option in settings.keys() & set(options):
        flag = option.replace("_", "-")
        raise SettingsError(f"'{option}' is not a setting. Use the option --{flag}.")
    return settings | {name: value for name, value in flags.items() if value}
