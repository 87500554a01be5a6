"""A large project is usable from a sample, while the rest is read."""

import threading
import time

from ida.project.project import Project
from ida.web.app import session as sessions
from ida.workspace import Workspace
from tests.drawn import FIGURES, figure, write_image
from tests.projects import history, predicted


def test_it_is_taught_from_a_sample_and_then_covers_every_image(
    tmp_path, serve, open_tab, tiny_siglip, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for number in range(90):
        name = FIGURES[number % 3]
        write_image(f"src/{name}/{number}.png", figure(name, number))
        write_image(f"tgt/{number}.png", figure(name, 100 + number))
    options = {"backbone": "siglip2", "weights": tiny_siglip, "precision": "float32"}
    Project.create(folder := tmp_path / "project", "src", "tgt", Workspace(), 20, **options)
    may_read, read = threading.Event(), sessions.Session._read_the_rest
    monkeypatch.setattr(sessions, "FIRST_SAMPLE", 20)
    monkeypatch.setattr(sessions.Session, "_read_the_rest", lambda s: may_read.wait() and read(s))

    app = serve(folder)
    assert app.settled()["partial"]
    run = app.session.view.fitted.run
    assert (len(run.source), len(run.source.classes), len(run.target)) == (18, 3, 20)
    tab = open_tab(f"{app.url}/#teach")
    tab.page.wait_for_selector("text=This is a first model")
    answered = tab.press("1")
    for route in ("questions?role=check", "ship"):
        assert "still being read" in app.api.get(route).json()["detail"]
    assert app.api.get("overview").is_success and not (folder / "model").exists()

    may_read.set()
    while app.settled()["partial"] or app.settled()["counts"]["images"] < 90:
        time.sleep(0.1)
    tab.page.wait_for_selector("text=This is a first model", state="detached")
    app.session.close()
    assert len(predicted(folder)) == 90 and list(history(folder).settled) == [answered]
    assert list(app.session.view.fitted.run.labels.classes) == [answered]
    assert len(app.session.view.fitted.run.source) == 90
