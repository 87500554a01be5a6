"""`ida open`: the app."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def open_app(
    folder: Annotated[Path, Argument(metavar="DIR", help="A project, or a folder for a new one.")],
    port: Annotated[int | None, Option(help="8421 unless set, or a free one.")] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Teach, check and ship a project's model in the browser."""
    from ida.web.app.opening import run_app
    from ida.workspace import Workspace

    # Storing an answer hands the interpreter over many times, each after this long during a refit.
    sys.setswitchinterval(0.0005)
    run_app(folder, Workspace(), port, not no_browser)
