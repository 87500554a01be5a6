import json
import logging
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ida.console import turn_telemetry_off
from ida.workspace import Workspace

turn_telemetry_off()

CHECKOUT = Path(__file__).resolve().parents[1]
QUICK = ("adapting/", "data/", "evidence/", "fitting/", "methods/", "test_docs.py")
QUICK += ("models/test_policy", "models/test_summary", "project/test_log", "training/test_trainer")
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def pytest_collection_modifyitems(items):
    """`make quick` runs the tests that load no backbone and start no process."""
    for item in items:
        file = item.path.relative_to(CHECKOUT / "tests").as_posix()
        if file.startswith(QUICK) and "browser" not in item.fixturenames:
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session")
def shared_data():
    folder = CHECKOUT.parent / "shared" / "data"
    if not (folder / "office31").is_dir():
        pytest.skip("the real Office images are not at ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """No test writes to a store or a cache that the developer's shell names."""
    for name in ("MLFLOW_TRACKING_URI", "IDA_CACHE", "IDA_DATA_MIRROR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def blobs():
    """Three classes of 8-value vectors, and a shifted target with its labels."""
    from ida.data.inputs import from_arrays

    generator = np.random.default_rng(0)
    labels, centres = np.arange(90) % 3, 3 * generator.normal(size=(3, 8))
    names = np.array(["ant", "bee", "cat"])[labels]
    source, target = (centres[labels] + generator.normal(size=(90, 8)) + s for s in (0, 1))
    return from_arrays("lab", source, names), from_arrays("field", target, names)


@pytest.fixture(scope="session")
def draw_domain():
    """Writes class folders of noisy bars: `flat` ones lie, `upright` ones stand."""

    def draw(folder, seed, count=6, brightness=255, classes=("flat", "upright")):
        generator = np.random.default_rng(seed)
        for number, name in enumerate(classes):
            (folder / name).mkdir(parents=True)
            for index in range(count):
                pixels = generator.integers(0, 60, (32, 32, 3), dtype=np.uint8)
                at = generator.integers(10, 16)
                pixels[at : at + 6] = brightness
                pixels = pixels.transpose(1, 0, 2) if number else pixels
                Image.fromarray(pixels).save(folder / name / f"{index}.png")
        return folder

    return draw


@pytest.fixture(scope="session")
def alexnet_weights(tmp_path_factory):
    """A file laid out as torchvision's, with random weights."""
    import torch
    from torchvision.models import AlexNet

    path = tmp_path_factory.mktemp("weights") / "alexnet.pth"
    torch.manual_seed(0)
    torch.save(AlexNet().state_dict(), path)
    yield path
    path.unlink()


@pytest.fixture(scope="session")
def example():
    """The code block of a page that follows the comment `<!-- tested: NAME -->`."""

    def find(page, name):
        text = (CHECKOUT / page).read_text(encoding="utf-8")
        return re.search(rf"<!-- tested: {name} -->\n```\w+\n(.*?)```", text, re.DOTALL)[1]

    return find


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    """A SigLIP folder with both towers and a tokenizer, random and small."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import SiglipConfig, SiglipModel

    folder = tmp_path_factory.mktemp("siglip")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    sizes["num_attention_heads"] = 2
    words = ["?", "a", "photo", "of", "flat", "upright", "bar", "bars", "lying"]
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    text = {**sizes, **ids, "vocab_size": len(words), "max_position_embeddings": 12}
    vision = {**sizes, "num_hidden_layers": 4, "image_size": 32, "patch_size": 16}
    torch.manual_seed(0)
    SiglipModel(SiglipConfig(text_config=text, vision_config=vision)).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    processor = {
        "size": {"height": 32, "width": 32},
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


@pytest.fixture(scope="session")
def write_features():
    """Writes a feature file of clusters in 32 values. `sizes` gives each class's rows."""
    centres = np.random.default_rng(0).normal(size=(26, 32))

    def write(path, seed, sizes, offset=0.0, named=None):
        generator = np.random.default_rng(seed)
        labels = np.repeat(np.arange(len(sizes)), sizes)
        shift = offset * np.random.default_rng(99).normal(size=32)
        rows = centres[labels] + 0.4 * generator.normal(size=(len(labels), 32)) + shift
        names = np.array(list(named or "abcdefghijklmnopqrstuvwxyz"))
        np.savez(path, features=rows, labels=names[labels])
        return path

    return write


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        yield launched
        launched.close()


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def tree(tmp_path):
    """Write images under a folder, each with noise of its own, and return the folder."""

    def write(folder, *names):
        for name in names:
            file = tmp_path / folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            noise = np.random.default_rng(zlib.crc32(f"{folder}/{name}".encode()))
            Image.fromarray(noise.integers(256, size=(12, 12, 3), dtype=np.uint8)).save(file, "PNG")
        return tmp_path / folder

    return write


@pytest.fixture
def notices(caplog, monkeypatch):
    """What the package logs, even after a command in another test has taken its logger over."""
    logger = logging.getLogger("ida")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    caplog.set_level(logging.INFO, "ida")
    return caplog
