import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from ida.encoders.backbones import find_backbones
from ida.encoders.downloads import hub_file, torch_file
from ida.errors import ModelError

WEIGHTS = bytes(range(256)) * 100


@pytest.fixture
def hub(monkeypatch, tiny_siglip):
    """Every repository holds the tiny SigLIP. `faults` are raised by the next downloads."""

    class Hub:
        size, asked, faults = 0, [], []

    def download(_repository, name, revision=None):
        Hub.asked.append((name, revision))
        if Hub.faults:
            raise Hub.faults.pop(0)
        return tiny_siglip / name

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda _url: Hub)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    hub_file.cache_clear()
    yield Hub
    hub_file.cache_clear()


@pytest.mark.parametrize("name", ["siglip2", "dinov2-small", "vit-base", "resnet18", "resnet50"])
def test_a_named_backbone_comes_from_one_fixed_revision(name, hub):
    find_backbones(name)
    (revision,) = {revision for _, revision in hub.asked}
    assert re.fullmatch("[0-9a-f]{40}", str(revision))
    if name == "siglip2":
        assert revision == "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"


def test_a_path_in_place_of_a_name_is_pointed_to_weights():
    with pytest.raises(ModelError, match="set weights=FOLDER"):
        find_backbones("hf:/models/of/mine")


def test_the_tokenizer_comes_with_the_weights(hub):
    find_backbones("siglip2")
    assert {"tokenizer.json", "model.safetensors"} <= {name for name, _ in hub.asked}


def test_a_broken_download_is_tried_again_and_then_left_to_the_flow(hub, tiny_siglip):
    hub.faults += [ConnectionResetError(), OSError("Consistency check failed: file should be")]
    assert find_backbones("resnet18")[0].weights == tiny_siglip / "model.safetensors"
    hub.faults += [TimeoutError()] * 3
    with pytest.raises(ModelError, match="set weights=FOLDER") as raised:
        find_backbones("resnet50")
    assert isinstance(raised.value, ConnectionError) and not hub.faults


@pytest.mark.parametrize(("answers", "arrives"), [(["half", 503, 200], True), ([404, 200], False)])
def test_a_short_file_and_a_busy_server_may_pass_but_a_wrong_name_does_not(
    answers, arrives, tmp_path, monkeypatch
):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.pop(0)
            self.send_response(200 if answer == "half" else answer)
            self.send_header("Content-Length", str(len(WEIGHTS)))
            self.end_headers()
            self.wfile.write(WEIGHTS if answer == 200 else WEIGHTS[:100])

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        name = f"net-{hashlib.sha256(WEIGHTS).hexdigest()[:8]}.pth"
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        try:
            if arrives:
                assert torch_file(url).read_bytes() == WEIGHTS
            else:
                with pytest.raises(ModelError, match="HTTPError") as raised:
                    torch_file(url)
                assert answers == [200] and not isinstance(raised.value, ConnectionError)
        finally:
            server.shutdown()
