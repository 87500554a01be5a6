import json
import shlex
from datetime import UTC, datetime

import pytest
import torch

from ida.actions.monitor import monitor
from ida.data.inputs import read_domain
from ida.encoders.encoder import Encoder
from ida.errors import DataError
from ida.models.saved import write_model
from ida.project.settings_file import SETTINGS
from ida.workspace import Workspace
from tests.models.conftest import model_on


@pytest.fixture(scope="module")
def root(tmp_path_factory, draw_domain, tiny_siglip):
    root = tmp_path_factory.mktemp("drift")
    old = read_domain(draw_domain(root / "old", 0, count=20))
    draw_domain(root / "it's <b>new", 1, count=12, brightness=0)
    encoder = Encoder.open("siglip2", str(tiny_siglip), device="cpu", precision="int8", depths=True)
    labels = torch.from_numpy(old.class_numbers(old.classes))
    model = model_on(encoder.embed(old, Workspace(root)), labels, old.classes, encoder)
    write_model(model, root / "my project" / "model")
    return root


def test_the_page_names_the_model_the_date_and_a_real_command(root, opened, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    model, new = str(root / "my project" / "model"), str(root / "it's <b>new")
    today = datetime.now(UTC).date()
    assert monitor("my project/model", "it's <b>new", tmp_path).drift
    with opened(tmp_path / "report.html") as page:
        about, command = (page.inner_text(part) for part in ("#about", "#command"))
        assert model in about and (str(today) in about or str(datetime.now(UTC).date()) in about)
        assert shlex.split(command) == ["ida", "adapt", model, new, "--out", f"{tmp_path}/adapted"]
        assert page.locator("#moved img").count() == 24 and "typical" not in page.content()
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert json.loads((tmp_path / "drift.json").read_text())["command"] == command

    (root / "my project" / SETTINGS).write_text("{}")
    for name in ("my project", "my project/model"):
        words = shlex.split(monitor(name, "it's <b>new").command)
        assert words == ["ida", "refresh", str(root / "my project"), new]


def test_no_earlier_result_is_left_where_it_cannot_judge(root, tmp_path):
    model = root / "my project" / "model"
    assert monitor(model, root / "old", tmp_path).command is None
    with pytest.raises(DataError, match="too few to judge"):
        monitor(model, root / "old" / "flat" / "0.png", tmp_path)
    assert not list(tmp_path.iterdir())
