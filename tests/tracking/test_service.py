"""`ida serve`, as a real server. The last test kills it."""

import io
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import ida
from benchmarks.serving import many_pixels, soak, started
from ida.cli.web import serve
from ida.errors import ModelError, SettingsError
from ida.models.saved import write_model
from ida.project.inbox import Inbox
from ida.project.project import Project
from ida.tracking import uploads
from ida.tracking.promotion import promote, roll_back
from ida.web.service import batching, current, limits
from ida.web.service.routes import create_service
from ida.workspace import Workspace
from tests.projects import eventually, history

pytestmark = pytest.mark.xdist_group("serving")

NAME = "bars"
IMPATIENT = "import ida.cli, ida.web.service.limits as s; s.SECONDS_TO_SEND = 5; ida.cli.main()"


@pytest.fixture(scope="module")
def photos(bars):
    return [Path(sample.path).read_bytes() for sample in bars[1].samples]


@pytest.fixture(scope="module")
def live(bars, offer, certified):
    """Version 2 is the champion. It defers the less sure half of the photos."""
    fitted, check = bars
    workspace = fitted.run.workspace
    margin = np.sort(fitted.model.classify(check)[1].margin)
    model = certified(fitted.model, float(margin[11:13].mean()))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        for each in (fitted.model, model):
            offer(fitted, NAME, model=each)
            assert promote(NAME, workspace, unmeasured=True).outcome == "promoted"
    small = {"backbone": "siglip2", "weights": fitted.run.settings.weights}
    folders = (workspace.root.parent / name for name in ("studio", "phone"))
    Project.create(project := workspace.root / "project", *folders, workspace, **small)
    command = "-c", IMPATIENT, "serve", f"models:/{NAME}@champion", "--project", project, "--port"
    with started(workspace.root, sys.executable, *command) as server:
        yield SimpleNamespace(server=server, model=model, project=project, workspace=workspace)


@pytest.fixture
def local(bars, tmp_path, monkeypatch):
    """The service in this process, for a model's folder and with no project."""
    monkeypatch.setattr(current, "SECONDS_BETWEEN_LOOKS", 0.02)
    write_model(bars[0].model, tmp_path / "adapted/model")
    with TestClient(create_service(current.Current("adapted", Workspace(tmp_path)))) as client:
        client.predict = lambda *files: client.post(
            "/predict", files=[("images", f) for f in files]
        )
        yield client


def labels(response):
    return [answer["label"] for answer in response.json()["predictions"]]


def test_it_answers_by_the_models_policy(live, bars, photos):
    expected, _ = live.model.classify(bars[1])
    answers = live.server.predict(*photos).json()["predictions"]
    assert list(answers[0]) == ["id", "label", "confidence", "guesses", "model_version"]
    assert [a["label"] for a in answers] == expected.labels and expected.labels.count(None) == 12
    assert [tuple(a["guesses"]) for a in answers] == expected.guesses
    assert [a["confidence"] for a in answers] == pytest.approx(expected.confidence, abs=1e-4)
    assert {answer["model_version"] for answer in answers} == {f"models:/{NAME}/2"}
    waiting = {file.read_bytes() for file in Inbox(live.project).images("deferred")}
    assert waiting == {photo for photo, n in zip(photos, expected.labels, strict=True) if not n}

    assert labels(live.server.predict(*photos, defer=False)) == [g[0] for g in expected.guesses]
    assert labels(live.server.predict(photos[0], defer=False, threshold=-9)) == ["unknown"]


def test_feedback_becomes_a_training_answer(live, photos):
    def send(body):
        kind = {"Content-Type": "application/json"}
        return requests.post(f"{live.server.url}/feedback", body, headers=kind)

    digest = live.server.predict(photos[0]).json()["predictions"][0]["id"]
    assert send(f'{{"id": "{digest}", "label": "Upright"}}').json()["label"] == "upright"
    for body, cause in {
        f'{{"id": "{digest}", "label": " "}}': "The label is empty",
        f'{{"id": "{digest}", "label": "\\ud800"}}': "",
        '{"id": "../../answers.sqlite", "label": "flat"}': "No image with this id",
        '{"id": NaN, "label": "flat"}': "body.id",
        "[" * 60_000: "",
        b"\xff\xfe{": "",
    }.items():
        assert (response := send(body)).status_code == 400 and cause in response.json()["detail"]
    proposed = send(f'{{"id": "{digest}", "label": "slanted", "labeller": "till 2"}}')
    assert proposed.status_code == 202 and history(live.project).proposals == {"slanted": 1}
    (answer,) = ida.answers(live.project)
    assert (answer.id, answer.label, answer.role) == (digest, "upright", "train")
    assert Path(answer.path).read_bytes() == photos[0]


def test_bad_and_huge_requests_are_refused_with_their_cause(live, photos):
    server, good, url = live.server, photos[0], f"{live.server.url}/predict"
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    for response, status, cause in [
        (server.predict(good, b"text"), 400, "Image 2, '1.jpg': Cannot read the image"),
        (server.predict(good[:200], good), 400, "Image 1, '0.jpg': Cannot read the image"),
        (server.predict(b""), 400, "Image 1"),
        (server.predict(good, threshold="nan"), 400, "threshold"),
        (requests.post(url), 400, "images"),
        (requests.post(url, files={"images": (None, __file__)}), 400, "images"),
        (requests.post(url, b"\xff" * 99, headers=multipart), 400, ""),
        (server.predict(*[good] * 257), 413, "at most 256"),
        (server.predict(*[b""] * 1001), 413, "at most 256"),
        (server.predict(many_pixels(11_000)[:200]), 413, "120,000,000 pixels"),
        # Cut short, so that decoding it would fail in another way.
        (server.predict(many_pixels()[:200]), 413, "100,000,000 pixels"),
        (server.predict(*[many_pixels(5000)] * 41), 413, "1,025,000,000 pixels"),
        (server.predict(bytes(limits.MOST_BYTES)), 413, "33,554,432 bytes"),
        (requests.post(url, (bytes(2**20) for _ in range(33))), 413, "bytes"),
        (requests.post(url, headers={"Origin": "http://other.example"}), 403, "other web pages"),
        (requests.post(url, headers={"Host": "other.example"}), 403, "only at"),
    ]:
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), cause
    assert server.predict(good).ok


@pytest.mark.parametrize("size", [(8064, 6048), (16320, 12240)], ids=str)
def test_a_phones_photo_gets_the_answer_of_predict(live, photos, size):
    photo = Image.open(io.BytesIO(photos[0])).convert("L").resize(size, Image.Resampling.NEAREST)
    photo.save(file := io.BytesIO(), "JPEG")
    (answer,) = live.server.predict(file.getvalue(), defer="false").json()["predictions"]
    assert answer["confidence"] == pytest.approx(live.model.predict_proba([file]).max(), abs=1e-3)


def test_slow_clients_hold_up_nobody_and_are_dropped(live, photos):
    with ExitStack() as held:
        slow = [held.enter_context(live.server.stall(limits.MOST_BYTES)) for _ in range(100)]
        mute = held.enter_context(socket.create_connection(("127.0.0.1", live.server.port), 120))
        mute.sendall(b"POST /predict HTTP/1.1\r\nHo")
        assert live.server.predict(photos[0]).ok
        assert {connection.recv(12) for connection in slow} == {b"HTTP/1.1 408"}
        assert mute.recv(1) == b""


def test_the_pages_work_with_no_network(live, bars, photos, browser):
    from playwright.sync_api import expect

    said, asked = live.model.predict(bars[1]), []
    sure, deferred = next(n for n, label in enumerate(said) if label), said.index(None)
    names = {"<b>a</b>.png": photos[sure], "b.png": photos[deferred], "c.png": b"text"}
    with browser.new_page() as page:
        page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
        page.goto(live.server.url)
        files = [{"name": n, "mimeType": "image/png", "buffer": c} for n, c in names.items()]
        page.set_input_files("input", files)
        shown = ["No answer", "Deferred to a person", said[sure]]
        expect(page.locator("article h2")).to_have_text(shown, timeout=120_000)
        assert page.locator(".name").last.inner_text() == "<b>a</b>.png"
        assert "It is certified" in page.inner_text("#policy")
        before = len(history(live.project).events)
        page.locator("select").first.press("ArrowDown")
        page.locator("select").first.select_option(label="None of these")
        assert len(history(live.project).events) == before
        page.get_by_role("button", name="Save").first.click()
        page.get_by_text("Saved.").wait_for()
        page.get_by_role("link", name="Routes").click()
        assert page.locator("h2").all_inner_texts() == [
            "POST /predict",
            "POST /feedback",
            "GET /health",
            "GET /metrics",
        ]
        assert "over 32 MiB, 256 images" in page.inner_text("main")
    assert all(url.startswith(live.server.url) for url in asked)
    assert history(live.project).settled[sha256(photos[deferred]).hexdigest()].name == "unknown"


def test_waiting_requests_share_a_batch_and_a_full_queue_refuses(local, photos, monkeypatch):
    go_on, sizes = threading.Event(), []

    def held_up(model, batch):
        sizes.append(len(batch))
        go_on.wait()
        return uploads.score_batch(model, batch)

    monkeypatch.setattr(batching, "score_batch", held_up)
    monkeypatch.setattr(batching, "MOST_WAITING", 6)
    with ThreadPoolExecutor(6) as clients:
        sent = [clients.submit(local.predict, photos[0])]
        eventually(lambda: sizes, seconds=120)
        sent += [clients.submit(local.predict, p) for p in (photos[0][:200], *photos[-4:])]
        eventually(lambda: local.get("/health").json()["waiting"] == 6, seconds=120)
        refused = local.predict(photos[0])
        go_on.set()
    assert (refused.status_code, refused.headers["Retry-After"], sizes) == (429, "1", [1, 5])
    assert [future.result().status_code for future in sent] == [200, 400, 200, 200, 200, 200]
    assert [labels(future.result()) for future in sent[2:]] == [["upright"]] * 4


def test_a_failing_model_or_disk_gives_no_500(bars, photos, tmp_path, monkeypatch):
    write_model(bars[0].model, tmp_path / "model")
    (tmp_path / "inbox").write_text("a file where the folder should be")
    project = Project(tmp_path, Workspace(tmp_path), is_new=True)
    service = create_service(current.Current(".", Workspace(tmp_path)), project)
    with TestClient(service) as client:
        files = {"images": photos[0]}
        with monkeypatch.context() as patch:
            patch.setattr(batching, "score_batch", lambda *_: bytes(2**62))
            assert client.post("/predict", files=files).status_code == 503
        (answer,) = client.post("/predict", files=files).json()["predictions"]
        refusal = client.post("/feedback", json={"id": answer["id"], "label": "flat"})
    assert answer["label"] == "flat" and refusal.status_code in (400, 507)
    assert not history(tmp_path).events


def test_large_images_are_decoded_apart():
    found = uploads.batches(
        [uploads.Upload(b"", n * 10**6, n * 10**6) for n in (40, 40, 10, 10, 10)]
    )
    assert [len(batch) for batch in found] == [1, 3, 1]


def test_a_folders_new_model_is_taken_up_and_no_image_is_kept(
    local, bars, photos, tmp_path, caplog
):
    def version():
        return local.get("/health").json()["model_version"]

    model, folder, files = bars[0].model, tmp_path / "adapted/model", set(tmp_path.rglob("*"))
    assert (labels(local.predict(photos[0])), version()) == (["flat"], model.digest[:12])
    assert local.post("/feedback", json={"id": "0" * 64, "label": "flat"}).status_code == 409
    assert set(tmp_path.rglob("*")) == files

    (folder / "model.json").write_text("{")
    eventually(lambda: "Still answering" in caplog.text, seconds=120)
    assert labels(local.predict(photos[0])) == ["flat"]
    write_model(wary := model.with_policy(unknown=True, unknown_threshold=-9), folder)
    eventually(lambda: version() == wary.digest[:12], seconds=120)
    assert labels(local.predict(photos[0])) == ["unknown"]
    with pytest.raises(ModelError, match="'nowhere' holds no model"):
        current.Current("nowhere", Workspace(tmp_path))


def test_metrics_count_requests_labels_and_deferrals(live, photos):
    def read():
        families = text_string_to_metric_families(requests.get(f"{live.server.url}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return Counter({(one.name, *sorted(one.labels.values())): one.value for one in samples})

    before = read()
    said = Counter(labels(live.server.predict(*photos)))
    live.server.predict(b"text")
    requests.get(f"{live.server.url}/no-such-route")
    after, version = read(), f"models:/{NAME}/2"
    added = after - before
    assert added["ida_requests_total", "/predict", "200"] == 1
    assert added["ida_requests_total", "/predict", "400"] == 1
    assert added["ida_requests_total", "404", "other"] == 1
    assert added["ida_request_seconds_count", "/predict"] == 2
    assert added["ida_deferrals_total", version] == said.pop(None) == 12
    assert {name: added["ida_predictions_total", *sorted([name, version])] for name in said} == said
    assert after["ida_model_info", version] == 1


@pytest.mark.parametrize("token", ["", "short"])
def test_beyond_loopback_it_refuses_to_start_without_a_token(token, monkeypatch):
    monkeypatch.setenv("IDA_TOKEN", token)
    with pytest.raises(SettingsError, match="Set IDA_TOKEN"):
        serve("nowhere", host="0.0.0.0")


def test_with_a_token_it_needs_it_and_sigterm_lets_a_request_finish(live, photos, monkeypatch):
    monkeypatch.setenv("IDA_TOKEN", token := "0123456789abcdef")
    command = [sys.executable, "-m", "ida", "serve", f"models:/{NAME}/1", "--port", "0"]
    how = {"cwd": live.workspace.root, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **how) as server, ExitStack() as ending:
        ending.callback(server.kill)
        url, bearer = server.stdout.readline().split()[-1], {"Authorization": f"Bearer {token}"}
        for route in ("", "health", "metrics", "docs", "openapi.json"):
            assert requests.get(f"{url}/{route}").status_code == 401
            wrong = {"Authorization": f"Bearer {token}0"}
            assert requests.get(f"{url}/{route}", headers=wrong).status_code == 401
            assert requests.get(f"{url}/{route}", headers=bearer).ok
        sent = requests.Request("POST", f"{url}/predict", bearer, {"images": photos[0]}).prepare()

        def body():
            yield sent.body[:100]
            requests.get(f"{url}/health", headers=bearer)
            server.terminate()
            time.sleep(0.5)
            yield sent.body[100:]

        headers = bearer | {"Content-Type": sent.headers["Content-Type"]}
        assert labels(requests.post(sent.url, body(), headers=headers)) == ["flat"]
        assert server.wait(60) == 0


def test_a_rollback_and_a_kill_under_load_lose_nothing(live, photos):
    def roll():
        roll_back(NAME, live.workspace)
        health = f"{live.server.url}/health"
        eventually(lambda: requests.get(health).json()["model_version"].endswith("/1"), seconds=120)

    larger = io.BytesIO()
    Image.open(io.BytesIO(photos[0])).resize((99, 99)).save(larger, "PNG")
    found = soak(live.server, live.project, [larger.getvalue()], 200, roll)
    refused = {("broken", 400), ("cut short", 400), ("pixels", 413), ("bytes", 413)}
    assert set(found.statuses) == {("good", 200), ("corrected", 200), *refused}
    assert set(found.versions) == {f"models:/{NAME}/1", f"models:/{NAME}/2"}
    assert found.corrections >= 20 and not found.lost
