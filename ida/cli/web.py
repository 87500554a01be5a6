"""The commands that answer HTTP requests: the app, and a model's service."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ida.cli.options import Device, ModelName
from ida.console import log
from ida.errors import SettingsError
from ida.workspace import Workspace

USUAL_PORT = 8422


def open_app(
    folder: Annotated[Path, Argument(metavar="DIR", help="A project, or a folder for a new one.")],
    port: Annotated[int | None, Option(help="8421 unless set, or a free one.")] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Teach, check and ship a project's model in the browser."""
    from ida.web.app.opening import run_app

    # Storing an answer hands the interpreter over many times, each after this long during a refit.
    sys.setswitchinterval(0.0005)
    run_app(folder, Workspace(), port, not no_browser)


def serve(
    model: ModelName,
    port: Annotated[
        int | None, Option(help=f"{USUAL_PORT} unless set, or a free one if that is busy.")
    ] = None,
    project: Annotated[
        Path | None, Option(help="The project that gets deferred images, corrections and a sample.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Label images over HTTP, on this computer only, until Ctrl-C.

    It takes up a promotion, a rollback or a folder's new model without a restart.
    Without --project, it keeps no image.
    """
    from ida.files import is_writable
    from ida.project.project import Project
    from ida.web import local
    from ida.web.service.current import Current
    from ida.web.service.limits import Impatient
    from ida.web.service.routes import create_service

    if project and not Project.exists(project):
        raise SettingsError(f"'{project}' is no project. Name the folder that `ida adapt` wrote.")
    opened = Project(project, Workspace()) if project else None
    if opened and not is_writable(opened.folder):
        log.warning("'%s' cannot be written to, so it gets no image and no correction.", project)
    with local.listen(port, USUAL_PORT) as listening:
        current, address = Current(model, Workspace(), device), local.address(listening)
        print(
            f"Serving {current.loaded.version} at {address}\n"
            f"  curl -F images=@photo.jpg {address}/predict\n"
            f"Open {address} to try an image, or {address}/docs for the routes. Ctrl-C stops it.",
            flush=True,
        )
        service = create_service(current, opened)
        local.serve(service, listening, http=Impatient)
