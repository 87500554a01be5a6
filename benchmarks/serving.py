"""`ida serve` under load: its rate against two other servers, and a soak.

python -m benchmarks serve                  the rates, with eight clients
python -m benchmarks.serving [OPTION...]    the soak, of a model adapted with these options
"""

import base64
import io
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import requests
from PIL import Image

from benchmarks.office import copied, office
from benchmarks.processes import IDA, cost_of
from benchmarks.timing import Case, rate_case, seconds
from ida.project.history import History
from ida.project.log import Log
from ida.web.service.limits import MOST_BYTES

CLIENTS = 8
_NAME = "served"
_CHAMPION = "models:/served@champion"
_PLAIN = (sys.executable, "-m", "benchmarks.plain_server")
_MLFLOW = (sys.executable, "-m", "mlflow", "models", "serve", "--env-manager", "local")


class Server(NamedTuple):
    url: str
    port: int
    process: "subprocess.Popen[bytes]"

    def predict(self, *contents: bytes, **options: Any) -> requests.Response:
        files = [("images", (f"{n}.jpg", content)) for n, content in enumerate(contents)]
        return requests.post(f"{self.url}/predict", files=files, params=options, timeout=300)

    def invoke(self, content: bytes) -> requests.Response:
        records = [{"image": base64.b64encode(content).decode()}]
        return requests.post(f"{self.url}/invocations", json={"dataframe_records": records})

    def stall(self, length: int, start: bytes = b"--x\r\n") -> socket.socket:
        """A request that announces so many bytes, and stops after a few."""
        connection = socket.create_connection(("127.0.0.1", self.port), 300)
        connection.sendall(
            f"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n"
            "Content-Type: multipart/form-data; boundary=x\r\n\r\n".encode()
            + start
        )
        return connection


@contextmanager
def started(folder: Path, *command: object) -> Iterator[Server]:
    """The command, given a free port as its last argument, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables["PYTHONPATH"] = str(Path(__file__).parents[1])
    with (log := folder / f"server-{port}.log").open("w") as output:
        where: dict[str, Any] = {"cwd": folder, "env": variables, "start_new_session": True}
        arguments = [*map(str, command), str(port)]
        process = subprocess.Popen(arguments, stdout=output, stderr=output, **where)
    try:
        while not _answers(url := f"http://127.0.0.1:{port}"):
            if process.poll() is not None:
                raise RuntimeError(f"{command} stopped:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)
        yield Server(url, port, process)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(url: str) -> bool:
    try:
        return requests.get(f"{url}/health", timeout=600).ok
    except requests.ConnectionError:
        return False


def _adapt(folder: Path, *options: object) -> None:
    if not (folder / "dslr").exists():
        for name in ("dslr", "webcam"):
            copied(office(name, count=124), folder / name)
    adapt = "adapt", "dslr", "webcam", "--out", "adapted", "--register", "--name", _NAME
    cost_of(folder, *IDA, *adapt, *options)


def _promote(folder: Path) -> None:
    cost_of(folder, *IDA, "promote", _NAME, "--check-set", "webcam")


def _photos() -> list[bytes]:
    return [Path(sample.path).read_bytes() for sample in office("amazon", count=200)]


def serve() -> list[Case]:
    def rate(send: Callable[[Server, bytes], requests.Response], *command: object) -> float:
        def send_all(some: Sequence[bytes]) -> None:
            for response in clients.map(partial(send, server), some):
                response.raise_for_status()

        with started(folder, *command) as server, ThreadPoolExecutor(CLIENTS) as clients:
            send_all(photos[:CLIENTS])
            return len(photos) / seconds(partial(send_all, photos))

    with TemporaryDirectory() as scratch:
        _adapt(folder := Path(scratch))
        _promote(folder)
        photos = _photos()
        ours = rate(Server.predict, *IDA, "serve", _CHAMPION, "--port")
        others = {
            "serve-against-mlflow": rate(Server.invoke, *_MLFLOW, "-m", _CHAMPION, "-p"),
            "serve-against-script": rate(Server.predict, *_PLAIN),
        }
    return [rate_case(name, ours, theirs, "images/s") for name, theirs in others.items()]


class Soak(NamedTuple):
    statuses: Counter[tuple[str, int]]
    """By the kind of request. One that got no answer before the kill is "dropped"."""
    versions: Counter[str]
    mebibytes: list[int]
    """The server's resident memory after each tenth of the requests."""
    corrections: int
    lost: int


def many_pixels(side: int = 10_000) -> bytes:
    """A PNG file of a few kilobytes."""
    Image.new("1", (side, side)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def soak(
    server: Server,
    project: Path,
    photos: Sequence[bytes],
    count: int,
    promote: Callable[[], object],
) -> Soak:
    """Of 20 requests, one each is broken, cut short, too large, of too many pixels and stalled,
    and two are corrected. The server is killed while the clients are still sending."""
    statuses: list[tuple[str, int]] = []
    versions: list[str] = []
    mebibytes: list[int] = []
    corrections: dict[str, str] = {}
    stalled: list[socket.socket] = []
    killed = threading.Event()
    bomb = many_pixels()
    classes = requests.get(f"{server.url}/health").json()["classes"]

    def send(number: int) -> tuple[str, int]:
        # Bytes after its end make each file another image to the project.
        photo = photos[number % len(photos)] + str(number).encode()
        bad = {0: ("broken", photo[50:]), 4: ("cut short", photo[:900]), 8: ("pixels", bomb)}
        if number % 20 in bad:
            kind, content = bad[number % 20]
            return kind, server.predict(content).status_code
        if number % 20 == 12:
            with server.stall(MOST_BYTES + 1) as connection:
                return "bytes", int(connection.recv(12).split()[1])
        if number % 20 == 16:
            stalled.append(server.stall(len(photo), photo[:1000]))
        if not (response := server.predict(photo)).ok:
            return "good", response.status_code
        (answer,) = response.json()["predictions"]
        versions.append(answer["model_version"])
        if number % 10 != 1:
            return "good", response.status_code
        correction = {"id": answer["id"], "label": classes[number // 10 % len(classes)]}
        if (response := requests.post(f"{server.url}/feedback", json=correction)).ok:
            corrections[correction["id"]] = correction["label"]
        return "corrected", response.status_code

    def attempt(number: int) -> None:
        if number == count // 2:
            promote()
        if 0 < number <= count and number % (count // 10) == 0:
            mebibytes.append(psutil.Process(server.process.pid).memory_info().rss // 2**20)
        if number == count + 2 * CLIENTS:
            killed.set()
            server.process.kill()
        try:
            statuses.append(send(number))
        except (OSError, IndexError):
            if not killed.is_set():
                statuses.append(("dropped", 0))

    with ThreadPoolExecutor(CLIENTS) as clients:
        # In two parts, so that the promotion has ended before the last requests and the kill.
        for part in (range(count * 3 // 4), range(count * 3 // 4, count + 4 * CLIENTS)):
            list(clients.map(attempt, part))
    for connection in stalled:
        connection.close()
    answers = History(Log(project).events()).settled.items()
    kept = {image: answer.name for image, answer in answers if (project / answer.path).is_file()}
    lost = len(corrections.items() - kept.items())
    return Soak(Counter(statuses), Counter(versions), mebibytes, len(corrections), lost)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        _adapt(folder := Path(scratch), *sys.argv[1:])
        _promote(folder)
        # Another run with the same answers, which therefore passes the promotion check.
        _adapt(folder, *sys.argv[1:], "--set", "unknown_threshold=9")
        with started(folder, *IDA, "serve", _CHAMPION, "--project", "adapted", "--port") as server:
            found = soak(server, folder / "adapted", _photos(), 10_000, partial(_promote, folder))
    for name, value in found._asdict().items():
        print(name, value)
