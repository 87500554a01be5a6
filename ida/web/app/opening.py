"""Running the app until it is interrupted."""

import threading
import webbrowser
from pathlib import Path

from ida.console import log
from ida.project.destination import writable
from ida.web.app.server import create_app
from ida.web.app.session import Session
from ida.web.local import address, listen, serve
from ida.workspace import Workspace

USUAL_PORT = 8421


def run_app(folder: Path, workspace: Workspace, port: int | None, browser: bool) -> None:
    listening = listen(port, USUAL_PORT)
    session = Session(writable(folder.expanduser()), workspace)
    print(f"The app is at {address(listening)}", flush=True)
    log.info("Each answer is stored as you give it. Press Ctrl+C to stop.")
    if browser:
        # A browser in the terminal would otherwise wait for a server that has not started.
        threading.Thread(target=webbrowser.open, args=[address(listening)], daemon=True).start()
    serve(create_app(session), listening)
    session.close()
