"""The app: how long a person waits, and what answers given one at a time are worth.

python -m benchmarks app                    the waits, on 2,000 images and on 100,000 rows
python -m benchmarks.app SOURCE TARGET      Teach against `ida label`; TARGET needs labels
"""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import requests

from benchmarks.processes import peak_gigabytes
from benchmarks.scale import opened
from benchmarks.timing import Case, time_case
from ida.actions.learning import Learner
from ida.actions.teaching import most_useful, review
from ida.console import as_command, log
from ida.data.inputs import read_domain
from ida.fitting.fitted import Fitted
from ida.project.invitations import Invitations
from ida.project.project import Project
from ida.web.app import asking
from ida.web.app.session import Session
from ida.web.demo import create_demo
from ida.workspace import Workspace

_WIDTH, _CLASSES = 2304, 10
"""The default encoder's vectors are as wide."""
_ANSWERS, _PEOPLE, _KEYS = 7, 10, 20
_LABELS = 30
_SEEDS = 5

_UNTIL = """async ([done, start]) => {
  const started = performance.now();
  eval(start);
  do await new Promise(requestAnimationFrame);
  while (!eval(done) && performance.now() - started < 10_000);
  return (performance.now() - started) / 1000;
}"""
_KEY = """window.before = document.querySelector('.labeller').dataset.shown;
document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', bubbles: true}))"""
_NEXT = "![undefined, before].includes(document.querySelector('.labeller').dataset.shown)"
_BROWSE = "document.querySelector('main').textContent = ''; location.hash = 'browse?order={}'"
_TILES = """document.querySelector('.tile') && [...document.images].every(
  image => image.complete || image.getBoundingClientRect().top > innerHeight)"""


def app() -> Iterator[Case]:
    if not shutil.which("chromium"):
        log.warning("The app is not measured: there is no chromium on PATH.")
        return
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield from waits("2000-images", create_demo(folder, belt_images=2000), 1)
        for rows, aim in ((2000, 1), (100_000, 5)):
            project = of_features(folder / str(rows), rows)
            yield from waits(f"{rows}-rows", project, aim)
        yield from with_ten_people(project)


def of_features(folder: Path, rows: int) -> Path:
    random = np.random.default_rng(0)
    centres = 0.1 * random.standard_normal((_CLASSES, _WIDTH), np.float32)
    folder.mkdir()
    for name, count, shift in (("source", 2000, 0), ("target", rows, 0.1)):
        features = random.standard_normal((count, _WIDTH), np.float32)
        for number, centre in enumerate(centres):
            features[number::_CLASSES] += centre + shift * random.standard_normal(_WIDTH)
        labels: Any = {"labels": np.arange(count) % _CLASSES} if name == "source" else {}
        np.savez(folder / f"{name}.npz", features=features, **labels)
    places = folder / "source.npz", folder / "target.npz"
    return Project.create(folder / "project", *places, Workspace(folder)).folder


@contextmanager
def _in_a_browser(project: Path, *options: str) -> Iterator[tuple[str, psutil.Process, Any]]:
    from playwright.sync_api import sync_playwright

    with (
        opened(project.parent, project.name, *options) as (url, server),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900}, bypass_csp=True)
        page.set_default_timeout(0)
        yield url, server, page


def waits(name: str, project: Path, aim: float) -> Iterator[Case]:
    """Medians, each against its aim. The server's own processor time holds on a busy machine."""
    times: dict[str, list[float]] = {}

    def timed(what: str, work: Callable[[], float]) -> None:
        before = sum(server.cpu_times()[:2])
        times.setdefault(what, []).append(work())
        times.setdefault(f"{what}-cpu", []).append(sum(server.cpu_times()[:2]) - before)

    def settle() -> None:
        while True:
            state = requests.get(f"{url}/api/state", timeout=600).json()
            if not (state["behind"] or state.get("partial")):
                break
            time.sleep(0.1)
        assert not state["error"], state["error"]

    def answer() -> float:
        started = time.perf_counter()
        timed("next-image", partial(page.evaluate, _UNTIL, [_NEXT, _KEY]))
        settle()
        return time.perf_counter() - started

    with _in_a_browser(project) as (url, server, page):
        settle()
        page.goto(f"{url}/#teach")
        page.wait_for_selector(".labeller[data-shown]")
        for _ in range(_ANSWERS):
            page.wait_for_timeout(500)
            timed("caught-up", answer)
        for order in ("doubt", "sure", "class"):
            timed("browse", partial(page.evaluate, _UNTIL, [_TILES, _BROWSE.format(order)]))
        peak = peak_gigabytes(server.pid)
    aims = {"next-image": 0.1, "caught-up": aim, "browse": 0.5}
    for what, each in times.items():
        waited = max(median(each), 0.001)
        yield time_case(f"app-{name}-{what}", waited, aims[what.removesuffix("-cpu")], "s")
    yield time_case(f"app-{name}-memory", peak, 2, "GB")


def with_ten_people(project: Path) -> Iterator[Case]:
    """One answers in the browser, while nine others each send an answer every two seconds."""
    guests = [f"guest-{number}" for number in range(_PEOPLE - 1)]
    invitations = Invitations(project)
    for guest in guests:
        invitations.invite(guest)
    has_ended = threading.Event()

    def answer_on(secret: str) -> None:
        headers = {"Authorization": f"Bearer {secret}"}
        while not has_ended.wait(2):
            asked = requests.get(f"{url}/api/questions?role=train", headers=headers, timeout=60)
            for item in asked.json()["upcoming"][:1]:
                label = item["guesses"][0][0] if "guesses" in item else "0"
                given: Any = {
                    "origin": "teach",
                    "answers": [{"id": item["id"], "label": label}],
                }
                sent = requests.post(f"{url}/api/answers", json=given, headers=headers, timeout=60)
                sent.raise_for_status()

    with _in_a_browser(project, "--invite", guests[0]) as (link, _, page):
        url = link.partition("/?")[0]
        page.goto(link)
        page.goto(f"{url}/#teach")
        page.wait_for_selector(".labeller[data-shown]")
        with ThreadPoolExecutor(len(guests)) as pool:
            others = pool.map(answer_on, invitations.guests().values())
            waited = []
            try:
                for _ in range(_KEYS):
                    page.wait_for_timeout(1500)
                    # An image that a colleague has answered shows no guess for Enter to take.
                    waited.append(page.evaluate(_UNTIL, [_NEXT, _KEY.replace("Enter", "1")]))
            finally:
                has_ended.set()
            list(others)
    yield time_case("app-ten-people-next-image", median(waited), 0.2, "s")
    yield time_case("app-ten-people-next-image-slowest", max(waited), 0.2, "s")


def teach_against_label(source: str, target: str, seed: int, folder: Path) -> tuple[float, float]:
    """Both accuracies, on the images that neither way asked about."""
    truth = {sample.digest: sample.label for sample in read_domain(target).samples}
    at_once, taught = (
        Project.create(folder / name, source, target, Workspace(), seed=seed) for name in "ab"
    )
    learner = Learner(at_once)
    chosen = most_useful(learner.latest().applied, at_once.state(), learner.group, set(), _LABELS)
    review(at_once, {image: truth[image] for image in chosen}, "teach")

    session = Session(taught.folder, Workspace())
    upcoming = list[str]()
    person = asking.Person("teacher")
    while session.stage != "ready":
        assert not session.error, session.error
        time.sleep(0.1)
    for _ in range(_LABELS):
        # As in the browser, an image shows before the model has learned from the last answer.
        with session.current():
            queue = [item["id"] for item in asking.questions(session, person, "train")["upcoming"]]
        showing = (upcoming or queue)[0]
        upcoming = [digest for digest in queue if digest != showing]
        asking.answer(session, person, "teach", {showing: truth[showing]})
    session.stop()
    asked = at_once.history().given.keys() | taught.history().given.keys()

    def accuracy(fitted: Fitted) -> float:
        pairs = zip(fitted.run.target.samples, fitted.decisions.labels, strict=True)
        return 100 * mean(truth[s.digest] == label for s, label in pairs if s.digest not in asked)

    with session.current() as learned:
        return accuracy(learned.applied), accuracy(learner.latest().applied)


if __name__ == "__main__":
    with as_command():
        source, target = sys.argv[1:]
        print("seed,teach,label")
        for seed in range(_SEEDS):
            with TemporaryDirectory() as scratch:
                both = teach_against_label(source, target, seed, Path(scratch))
            print(seed, *(f"{accuracy:.1f}" for accuracy in both), sep=",", flush=True)
