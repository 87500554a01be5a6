"""The commands that answer HTTP requests: the app, and a model's service."""

import os
import secrets
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ida.cli.options import Device, ModelName
from ida.console import log
from ida.errors import SettingsError
from ida.workspace import Workspace

USUAL_PORT = 8422

_TOKEN = "IDA_TOKEN"
_SHORTEST_TOKEN = 16
_PARTING_SECONDS = 25
"""For the requests under way. Kubernetes kills a process 30 seconds after SIGTERM."""


def open_app(
    folder: Annotated[Path, Argument(metavar="DIR", help="A project, or a folder for a new one.")],
    port: Annotated[int | None, Option(help="8421 unless set, or a free one.")] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    host: Annotated[
        str | None, Option(help="The address to listen on, as 0.0.0.0. Everyone then needs a link.")
    ] = None,
    invite: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Print a link for a guest, who can teach and check."),
    ] = None,
    revoke: Annotated[
        list[str] | None, Option(metavar="NAME", help="End a guest's link, also in a running app.")
    ] = None,
) -> None:
    """Teach, check and ship a project's model in the browser."""
    from ida.project.invitations import Invitations

    for name in revoke or ():
        Invitations(folder.expanduser()).revoke(name)
        print(f"The link for {name} no longer works. Their answers are kept.")
    if revoke and not (host or invite):
        return
    from ida.web.app.opening import run_app

    # Storing an answer hands the interpreter over many times, each after this long during a refit.
    sys.setswitchinterval(0.0005)
    run_app(folder, Workspace(), port, not no_browser, host=host, guests=invite or ())


def serve(
    model: ModelName,
    port: Annotated[
        int | None, Option(help=f"{USUAL_PORT} unless set, or a free one if that is busy.")
    ] = None,
    host: Annotated[
        str, Option(help=f"The address to listen on. Any but loopback needs a secret in ${_TOKEN}.")
    ] = "127.0.0.1",
    project: Annotated[
        Path | None, Option(help="The project that gets deferred images, corrections and a sample.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Label images over HTTP, until Ctrl-C or SIGTERM.

    It takes up a promotion, a rollback or a folder's new model without a restart.
    Without --project, it keeps no image.
    """
    from ida.web.listening import address, is_loopback, listen
    from ida.web.listening import serve as answer

    token = os.environ.get(_TOKEN, "").strip()
    if (token or not is_loopback(host)) and len(token) < _SHORTEST_TOKEN:
        raise SettingsError(
            f"Set {_TOKEN} to a secret of at least {_SHORTEST_TOKEN} characters, such as the "
            "output of `openssl rand -hex 24`. Only a service on 127.0.0.1 can do without one."
        )
    from ida.files import is_writable
    from ida.project.project import Project
    from ida.web.service.current import Current
    from ida.web.service.limits import Impatient
    from ida.web.service.routes import create_service

    if project and not Project.exists(project):
        raise SettingsError(f"'{project}' is no project. Name the folder that `ida adapt` wrote.")
    opened = Project(project, Workspace()) if project else None
    if opened and not is_writable(opened.folder):
        log.warning("'%s' cannot be written to, so it gets no image and no correction.", project)

    def holder(secret: str) -> str | None:
        is_right = secrets.compare_digest(secret.encode(errors="replace"), os.fsencode(token))
        return "" if is_right else None

    with listen(port, USUAL_PORT, host) as listening:
        current = Current(model, Workspace(), device)
        url = address(listening)
        header = f'-H "Authorization: Bearer ${_TOKEN}" ' if token else ""
        page = f"{url}/?token=${_TOKEN}" if token else url
        print(
            f"Serving {current.loaded.version} at {url}\n"
            f"  curl {header}-F images=@photo.jpg {url}/predict\n"
            f"Open {page} to try an image, or {url}/docs for the routes. Ctrl-C stops it.",
            flush=True,
        )
        options = {"http": Impatient, "timeout_graceful_shutdown": _PARTING_SECONDS}
        answer(create_service(current, opened), listening, holder if token else None, **options)
