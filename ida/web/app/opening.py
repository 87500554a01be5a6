"""Running the app until it is interrupted."""

import threading
import webbrowser
from collections.abc import Sequence
from pathlib import Path

from ida.console import log
from ida.project.invitations import Invitations
from ida.project.output_folder import writable
from ida.web.access import TOKEN
from ida.web.app.forms import NewBatch
from ida.web.app.server import create_app
from ida.web.app.session import Session
from ida.web.listening import LOOPBACK, address, is_loopback, listen, serve
from ida.workspace import Workspace

USUAL_PORT = 8421


def run_app(
    folder: Path,
    workspace: Workspace,
    port: int | None,
    browser: bool,
    *,
    host: str | None = None,
    guests: Sequence[str] = (),
    arrivals: Sequence[NewBatch] = (),
) -> None:
    """With a `host` or `guests`, everyone needs a link. `arrivals` are batches to offer."""
    folder = writable(folder.expanduser())
    listening = listen(port, USUAL_PORT, host or LOOPBACK)
    url = address(listening)
    invitations = Invitations(folder) if host or guests else None
    links = {}
    if invitations:
        for name in guests:
            invitations.invite(name)
        links = {name: f"{url}/?{TOKEN}={secret}" for name, secret in invitations.guests().items()}
        url += f"/?{TOKEN}={invitations.own_secret()}"
    session = Session(folder, workspace, invitations, arrivals)
    lines = (f"The link for {name} is {link}" for name, link in links.items())
    print(f"The app is at {url}", *lines, sep="\n", flush=True)
    if links and is_loopback(host or LOOPBACK):
        log.info("Only this computer can open those links. For others, add --host 0.0.0.0.")
    log.info("Each answer is stored as you give it. Press Ctrl+C to stop.")
    if browser:
        # A browser in the terminal would otherwise wait for a server that has not started.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    serve(create_app(session), listening, invitations.holder if invitations else None)
    session.close()
