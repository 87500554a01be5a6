"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
ModelName = Annotated[str, Argument(help="A model folder, or models:/NAME@ALIAS.")]
Images = Annotated[list[Path], Argument(help="Images, folders, lists, tables or features.")]
Device = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
Unknown = Annotated[bool, Option("--unknown", help="Label unfamiliar images `unknown`.")]
