"""A read-only project, a full disk, SIGTERM and a kill, in the commands, the app and the server."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import httpx
import pytest

import ida
from tests.projects import fill_in, history

pytestmark = pytest.mark.xdist_group("hard times")
IDA = [sys.executable, "-B", "-m", "ida"]


@pytest.fixture(scope="module")
def template(tmp_path_factory, draw_domain, tiny_siglip):
    with chdir(folder := tmp_path_factory.mktemp("hard")):
        draw_domain(Path("a"), 0), draw_domain(Path("b"), 1, count=20)
        ida.adapt("a", "b", "p", weights=tiny_siglip)
        fill_in(ida.label("p", 6, check=True).table, lambda path: Path(path).parent.name)
    return folder


@pytest.fixture(autouse=True)
def home(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "home", symlinks=True))


@pytest.fixture
def read_only():
    """Returns the command, run by a user whom the permissions bind."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root may write anywhere, and there is no setpriv to give that up")
    subprocess.run(["chmod", "-R", "a-w", "."], check=True)
    yield [*["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0), *IDA]
    subprocess.run(["chmod", "-R", "u+w", "."], check=True)


def run(command, line):
    return subprocess.run([*command, *line.split()], capture_output=True, text=True)


def test_reading_commands_work_on_a_read_only_project(read_only, tmp_path):
    for line, expected in {
        "status p": "0 to learn from, 6 to check with",
        "classes p": "flat: 6 in the source",
        f"answers p --out {tmp_path}/answers.csv": "(6 rows)",
        "evaluate p": "Accuracy: ",
        f"predict p b --out {tmp_path}/said.csv": "(40 rows)",
    }.items():
        done = run(read_only, line)
        assert done.returncode == 0 and expected in done.stdout, done.stderr
    assert not history("p").given


def test_the_other_commands_say_that_it_is_read_only(read_only):
    lines = ["adapt p", "label p", "classes p --add bent", "certify p --max-error 50", "refresh p"]
    for line in [*lines, "open p --no-browser --port 0"]:
        done = run(read_only, line)
        assert done.returncode == 2 and "cannot be written to" in done.stderr, done.stderr
        assert "Traceback" not in done.stderr


@contextmanager
def started(line, ida=IDA):
    command = [*ida, *line.split(), "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as app:
        try:
            address = app.stdout.readline().split()[-1]
            with httpx.Client(base_url=address, timeout=120) as client:
                yield app, client
        finally:
            app.kill()


def test_the_server_answers_on_a_read_only_project_and_refuses_corrections(read_only):
    with started("serve p --project p", read_only) as (_, client):
        files = {"images": Path("a/flat/0.png").read_bytes()}
        (answer,) = client.post("/predict", files=files).json()["predictions"]
        refused = client.post("/feedback", json={"id": answer["id"], "label": "flat"})
    assert refused.status_code == 507 and "cannot be written to" in refused.text


def settled(client):
    while (state := client.get("/api/state").json())["behind"]:
        time.sleep(0.1)
    return state


def teach(client):
    image = client.get("/api/questions?role=train").json()["upcoming"][0]["id"]
    given = {"origin": "teach", "answers": [{"id": image, "label": "flat"}]}
    return image, client.post("/api/answers", json=given)


def fill_the_disk(process, room=0):
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))


def test_sigterm_ends_the_app_with_its_model_saved():
    with started("open p --no-browser") as (app, client):
        settled(client)
        image, _ = teach(client)
        app.terminate()
        assert app.wait() == 0 and "Traceback" not in app.stderr.read()
    assert ida.load("p").training_index.holds([image]).all() and ida.status("p").model == "current"


def test_after_a_kill_the_app_is_up_to_date_only_once_its_folder_is():
    with started("open p --no-browser") as (_, client):
        settled(client)
        image, _ = teach(client)
        assert settled(client)["saved"] == "saving"
    assert ida.status("p").model == "behind"
    with started("open p --no-browser") as (_, client):
        assert settled(client)["saved"] == "same"
        assert ida.load("p").training_index.holds([image]).all()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits a running process")
def test_the_app_says_that_the_disk_is_full_and_goes_on_once_there_is_room():
    with started("open p --no-browser") as (app, client):
        settled(client)
        fill_the_disk(app)
        image, refused = teach(client)
        assert refused.status_code == 500 and "The disk is full" in refused.text
        fill_the_disk(app, resource.RLIM_INFINITY)
        assert image not in history("p").given
        assert teach(client)[1].status_code == 200
        fill_the_disk(app)
        app.terminate()
        said = app.stderr.read()
        assert app.wait() == 2 and "the disk is full" in said and "Traceback" not in said
    assert image in history("p").settled


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits a running process")
def test_the_server_says_that_the_disk_is_full_and_ends_cleanly():
    with started("serve p --project p") as (server, client):
        files = {"images": Path("a/flat/0.png").read_bytes()}
        (answer,) = client.post("/predict", files=files).json()["predictions"]
        correction = {"id": answer["id"], "label": "flat"}
        fill_the_disk(server)
        refused = client.post("/feedback", json=correction)
        assert refused.status_code == 507 and "disk is full" in refused.text
        fill_the_disk(server, resource.RLIM_INFINITY)
        assert client.post("/feedback", json=correction).status_code == 200
        server.terminate()
        assert server.wait() == 0 and "Traceback" not in server.stderr.read()
    assert list(history("p").settled) == [answer["id"]]


def test_sigterm_stops_a_command_with_a_message_and_leaves_no_draft():
    before = Path("p/predictions.csv").read_bytes()
    command = [*IDA, "adapt", "p", "--method", "source", "--set", "steps=1000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as adapting:
        while "Target" not in adapting.stderr.readline():
            assert adapting.poll() is None
        adapting.terminate()
        said = adapting.stderr.read()
    assert adapting.returncode == 128 + signal.SIGTERM
    assert "Stopped. Every answer is kept" in said and "Traceback" not in said
    assert Path("p/predictions.csv").read_bytes() == before and len(ida.answers("p")) == 6
    assert not list(Path("p").glob(".*.tmp")) and "steps" not in Path("p/project.json").read_text()
