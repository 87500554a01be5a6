import io
import shutil
import time

import numpy as np
import pytest
from PIL import Image

from ida.data.domain import Sample
from ida.data.images import UnreadableImage
from ida.files import file_digest
from ida.project.inbox import Inbox
from ida.project.project import Project
from ida.web.app.pictures import picture
from ida.workspace import Workspace
from tests.projects import answer_in_the_app, history


def listed(app, **query):
    return app.get("images", limit=500, pin=time.time_ns(), **query)["items"]


def test_the_demo_learns_from_answers_and_the_command_line_finds_that_model(app, truth):
    def labels():
        return {item["id"]: item["label"] for item in listed(app, show="open")}

    before = labels()
    app.answer_truly(truth, "train", rounds=1)
    state, after = app.settled(), labels()
    changed = {image for image in after if after[image] != before[image]}
    assert {item["id"] for item in listed(app, show="changed")} == changed
    assert len(changed) <= state["changed"] <= len(changed) + app.get("images")["aside"]
    corrected = {image for image, label in app.stored().items() if label != before[image]}
    assert {item["id"] for item in listed(app, show="wrong")} == corrected != set()

    app.answer_truly(truth, "train", rounds=3)
    app.settled()
    right = [np.mean([s[image] == truth[image] for image in s]) for s in (before, labels())]
    assert 0.55 < right[0] < 0.85 and right[1] > 0.9
    app.session.close()
    saved = Project(app.folder, Workspace(app.folder.parent)).saved_model
    assert saved.digest == app.session.view.fitted.model.digest
    assert (app.folder / "report.html").is_file()


def test_check_images_show_nowhere_else_and_take_no_other_answer(app, truth):
    reserve, shown = (
        app.session.project.state().draw.set_aside,
        {item["id"] for item in listed(app)},
    )
    checks = app.get("questions", role="check")["upcoming"]
    assert [item.keys() - {"id"} for item in checks] == [{"name"}] * 4
    assert {item["name"] for item in checks} == {""}
    assert {item["id"] for item in checks} <= reserve and len(reserve) > 30
    elsewhere = app.api.get("questions?role=train").text + app.api.get("overview").text
    assert not reserve & shown and not any(image in elsewhere for image in reserve)

    for image, origin in ((min(reserve), "browse"), (min(shown), "check"), ("0" * 64, "teach")):
        assert app.give({image: "nut"}, origin).status_code == 400
    assert not history(app.folder).given


def test_it_follows_other_programs_and_asks_first_about_deferred_images(app, demo, truth):
    image = listed(app)[0]["id"]
    answer_in_the_app(app.folder, {image: "rivet"})
    assert app.settled()["counts"]["classes"] == 6
    assert "rivet" in app.session.view.fitted.run.classes

    content = io.BytesIO()
    Image.open(demo.parent / "images" / "belt" / "0000.jpg").rotate(77).save(content, "PNG")
    deferred = Inbox(app.folder).keep(content.getvalue(), deferred=True)
    while not app.get("state")["counts"]["waiting"]:
        time.sleep(0.1)
    first = app.get("questions", role="train")["upcoming"][0]
    assert first["id"] == deferred and len(first["guesses"]) == 3
    assert app.api.get(f"images/{deferred}/screen").headers["content-type"] == "image/png"
    app.give({deferred: "gear"}, "teach").raise_for_status()
    assert not app.settled()["error"] and app.stored() == {image: "rivet", deferred: "gear"}
    assert app.session.view.fitted.run.labels.classes[deferred] == "gear"


def test_no_request_names_a_file_but_the_first_set_up(app, demo, tmp_path):
    private = tmp_path / "private.jpg"
    Image.new("RGB", (40, 40), "red").save(private)
    for route in (f"images/{file_digest(private)}/original", f"images/{private}/original"):
        assert app.api.get(route).status_code == 404
    table = f"path,label\n{private},nut\n"
    taken = app.api.post("tables?name=../../t.csv", content=table).json()
    assert taken == {"taken": 0, "strangers": 1} and not app.stored()
    again = app.api.post("set-up", json={"source": str(tmp_path), "target": str(tmp_path)})
    assert again.status_code == 400 and "set up already" in again.text
    assert app.api.get("state", headers={"Origin": "http://other.example"}).status_code == 403


def test_class_names_alone_and_search_by_words(serve, draw_domain, tiny_siglip, tmp_path):
    target, folder = draw_domain(tmp_path / "field", 0, count=10), tmp_path / "project"
    old = draw_domain(tmp_path / "old", 1)
    Project.create(
        folder, old, target, Workspace(tmp_path), backbone="siglip2", weights=tiny_siglip
    )
    shutil.rmtree(old)
    app = serve(folder)
    assert "is gone" in app.settled()["error"]
    app.api.post("set-up", json={"names": ["flat", "upright"], "target": str(target)})
    state = app.settled()
    assert (state["stage"], state["reads_words"], state["error"]) == ("ready", True, "")
    assert [one["name"] for one in app.get("classes")] == ["flat", "upright"]

    model, found = app.session.view.fitted.model, listed(app, words="lying bars")
    x = model.embed([item["path"] for item in found])
    phrase = model.encoder.name_vectors(["lying bars"], Workspace(tmp_path))[0].numpy()
    cosines = x @ phrase / np.linalg.norm(x, axis=1)
    assert len(found) > 5 and np.ptp(cosines) > 1e-3 and (np.diff(cosines) < 1e-4).all()


def test_the_original_keeps_every_pixel_and_a_replaced_file_is_not_shown(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 2400, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := tmp_path / "wide.tif")
    sample = Sample(str(file), file_digest(file))
    screen, original = (
        Image.open(io.BytesIO(picture(sample, s)[0])) for s in ("screen", "original")
    )
    assert screen.width == 1600 and (np.asarray(original) == pixels).all()
    Image.fromarray(255 - pixels).save(file)
    with pytest.raises(UnreadableImage, match="has changed"):
        picture(sample, "screen")


def test_a_method_that_trains_does_so_only_on_request(serve, write_features, tmp_path):
    source, target = (write_features(tmp_path / f"{n}.npz", n, [20, 20]) for n in (0, 1))
    Project.create(tmp_path / "p", source, target, Workspace(tmp_path), method="dann", steps=2)
    first = (app := serve(tmp_path / "p")).settled()
    image = app.get("questions", role="train")["upcoming"][0]["id"]
    app.give({image: "b"}, "teach").raise_for_status()
    assert (app.settled()["model"], app.settled()["untrained"]) == (first["model"], True)
    app.api.post("retry")
    assert not app.settled()["untrained"]
    assert app.session.view.fitted.run.labels.classes == {image: "b"}


def test_no_answer_is_stored_where_the_project_no_longer_lies(app):
    image = listed(app)[0]["id"]
    app.session.stop()
    app.folder.rename(app.folder.with_name("moved"))
    assert "has gone" in app.give({image: "nut"}, "teach").text and not app.folder.exists()
