import csv
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest
import uvicorn

from ida.files import file_digest
from ida.web.access import LocalOnly, SecretOnly
from ida.web.app.server import create_app
from ida.web.app.session import Session
from ida.web.demo import create_demo
from ida.web.listening import address, listen
from ida.workspace import Workspace
from tests.projects import history


class Tab:
    """A page of the app, used as a person would: each answer waits for its image."""

    def __init__(self, page):
        self.page = page

    def go(self, screen):
        self.page.click(f"nav >> text={screen}")

    def shown(self):
        return self.page.get_attribute(".labeller[data-shown]", "data-shown")

    def leave(self, act):
        """Return the id of the image that showed, once the next does."""
        image = self.shown()
        act()
        self.page.wait_for_selector(f".labeller[data-shown]:not([data-shown='{image}'])")
        return image

    def press(self, key):
        return self.leave(lambda: self.page.keyboard.press(key))

    def type(self, name):
        def act():
            self.page.keyboard.press("/")
            self.page.keyboard.insert_text(name)
            self.page.keyboard.press("Enter")

        return self.leave(act)

    def click(self, selector, **how):
        return self.leave(lambda: self.page.click(selector, **how))

    def tiles(self):
        self.page.wait_for_selector(".tile")
        ids = "tiles => tiles.map(tile => [+tile.ariaPosInSet, tile.dataset.id])"
        return [image for _, image in sorted(self.page.eval_on_selector_all(".tile", ids))]

    def fits(self):
        parts = "[document.documentElement, document.querySelector('main')]"
        return self.page.evaluate(f"{parts}.every(part => part.scrollWidth <= part.clientWidth)")


@pytest.fixture
def open_tab(browser):
    """No page may fail, run a name as code, or ask another host for anything."""
    with ExitStack() as browsers:
        faults, contexts = [], {}

        def open_(url, width=1440, person=None):
            """Each person has a browser of their own."""
            if person not in contexts:
                contexts[person] = browsers.enter_context(browser.new_context())
            (context := contexts[person]).set_default_timeout(30_000)
            page, own = context.new_page(), (f"http://{urlsplit(url).netloc}", "data:")
            page.set_viewport_size({"width": width, "height": 850})
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("dialog", lambda dialog: (faults.append("dialog"), dialog.dismiss()))
            page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
            page.goto(url)
            return Tab(page)

        yield open_
        assert faults == []


class Served:
    """The real server on a folder, in a thread, so that each test can have its own."""

    def __init__(self, folder, stack, invitations=None, arrivals=()):
        self.folder = folder
        self.session = Session(folder, Workspace(folder.parent), invitations, arrivals)
        listening = listen(0, 0)
        self.url = address(listening)
        self.api = stack.enter_context(httpx.Client(base_url=f"{self.url}/api", timeout=300))
        self.app = create_app(self.session)
        guarded = SecretOnly(self.app, invitations.holder) if invitations else LocalOnly(self.app)
        if invitations:
            self.api.headers["Authorization"] = f"Bearer {invitations.own_secret()}"
        config = uvicorn.Config(guarded, log_config=None, ws="none")
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listening]])
        self._thread.start()
        stack.callback(self._stop)

    def _stop(self):
        self._server.should_exit = True
        self._thread.join()
        self.session.stop()

    def settled(self):
        while (state := self.api.get("state").json())["behind"]:
            threading.Event().wait(0.1)
        return state

    def get(self, route, **query):
        return self.api.get(route, params=query).raise_for_status().json()

    def give(self, labels, origin):
        answers = [{"id": image, "label": label} for image, label in labels.items()]
        return self.api.post("answers", json={"origin": origin, "answers": answers})

    def answer_truly(self, truth, role, rounds):
        for _ in range(rounds):
            self.settled()
            asked = [item["id"] for item in self.get("questions", role=role)["upcoming"]]
            origin = "teach" if role == "train" else role
            self.give({image: truth[image] for image in asked}, origin).raise_for_status()

    def stored(self, role="train"):
        latest = {image: given[-1] for image, given in history(self.folder).given.items()}
        own = {i: a for i, a in latest.items() if (a.origin == "check") == (role == "check")}
        return {image: answer.name or None for image, answer in own.items()}


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda folder, **options: Served(folder, stack, **options)


@pytest.fixture
def start():
    """`ida open` as a process. Gives it, and the addresses that it prints."""

    def start_(folder, *options, links=1):
        command = [sys.executable, "-m", "ida", "open", folder, "--no-browser", *options]
        server = subprocess.Popen(command, cwd=folder.parent, stdout=subprocess.PIPE, text=True)
        servers.enter_context(server)
        servers.callback(server.kill)
        return server, *(server.stdout.readline().split()[-1] for _ in range(links))

    with ExitStack() as servers:
        yield start_


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    return create_demo(tmp_path_factory.mktemp("demo"), belt_images=240, side=64)


@pytest.fixture(scope="session")
def truth(demo):
    """The class of each of the demo's target images, by its id."""
    with open(demo.parent / "images" / "truth.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    return {file_digest(demo.parent / "images" / row["path"]): row["label"] for row in rows}


@pytest.fixture
def project(demo, tmp_path):
    """A copy of the demo's project, with no answers."""
    return shutil.copytree(demo, tmp_path / "parts")


@pytest.fixture
def app(serve, project):
    served = serve(project)
    assert served.settled()["stage"] == "ready"
    return served
