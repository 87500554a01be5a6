"""A real S3 server on loopback, and a relay that makes it as slow or as flaky as a far one."""

import asyncio
import json
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

KEY = "LOOPBACKACCESSKEY"
SECRET = "loopback-secret-4f1c9a"
BUCKET = "images"


def has_server() -> bool:
    return shutil.which("weed") is not None


def environment(port: int) -> dict[str, str]:
    """With which the driver reaches that port, and looks nowhere else for credentials."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def client(port: int) -> Any:
    import s3fs

    how = {"key": KEY, "secret": SECRET, "use_listings_cache": False}
    return s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{port}", **how)


def free_ports(count: int) -> list[int]:
    with ExitStack() as sockets:
        bound = [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in bound]


@contextmanager
def s3_server(folder: Path) -> Iterator[int]:
    """SeaweedFS, with an empty bucket. It yields the port."""
    folder.mkdir(parents=True, exist_ok=True)
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "user", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (config := folder / "users.json").write_text(json.dumps({"identities": [user]}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.{port}" for port in ("port", "port.grpc") for part in parts]
    ports = free_ports(len(names))
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"),
        *(f"-s3.config={config}", "-master.volumeSizeLimitMB=1024", "-volume.max=64"),
        *("-master.telemetry=false", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    log = folder / "log.txt"
    with (
        log.open("w") as out,
        subprocess.Popen(command, stdout=out, stderr=out, cwd=folder) as weed,
    ):
        try:
            _wait_until_it_stores(ports[0], lambda: weed.poll() is None, log)
            yield ports[0]
        finally:
            weed.kill()


def _wait_until_it_stores(port: int, is_running: Callable[[], bool], log: Path) -> None:
    ends = time.monotonic() + 120
    while is_running() and time.monotonic() < ends:
        with suppress(Exception), socket.create_connection(("127.0.0.1", port)):
            if not client(port).exists(BUCKET):
                client(port).mkdir(BUCKET)
            client(port).pipe_file(f"{BUCKET}/.ready", b"ready")
            return
        time.sleep(0.3)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


class Relay:
    """Passes requests on to `port` after a delay, and hangs up on those that `drops` chooses."""

    def __init__(self, port: int, delay: float = 0) -> None:
        self._target = port
        self._delay = delay
        self.drops: Callable[[str], bool] = lambda _: False
        self.requests: list[str] = []
        """The first line of each."""
        self._loop = asyncio.new_event_loop()
        starting = asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._server = self._loop.run_until_complete(starting)
        self.port: int = self._server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._server.close)

    async def _serve(self, asking: asyncio.StreamReader, answer: asyncio.StreamWriter) -> None:
        answering, request = await asyncio.open_connection("127.0.0.1", self._target)
        back = asyncio.ensure_future(self._copy(answering, answer))
        with suppress(ConnectionError):
            while data := await asking.read(2**16):
                if data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /")):
                    self.requests.append(line := data.partition(b"\r\n")[0].decode())
                    if self.drops(line):
                        break
                    await asyncio.sleep(self._delay)
                request.write(data)
        back.cancel()
        request.close()
        answer.close()

    @staticmethod
    async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()
