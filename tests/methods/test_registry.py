import re
from pathlib import Path

import pytest
import torch
from torch import nn

from ida.errors import SettingsError
from ida.methods import TrainingSet, registry
from ida.methods.registry import BUILT_IN, find_method, method_names, method_version
from ida.models.network import Network
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer
from tests.methods.running import outputs

PAGE = Path(__file__).resolve().parents[2] / "docs" / "paper.md"
(EXAMPLE,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def forget_plugins():
    yield
    registry._installed.cache_clear()


def plugin(folder, text=EXAMPLE, name="coral.py"):
    (folder / name).write_text(text, encoding="utf-8")
    return str(folder / name)


def test_the_documented_plugin_trains_and_aligns(tmp_path):
    plugins = [plugin(tmp_path)]
    assert method_names(plugins) == [*BUILT_IN, "coral"]
    coral, _ = find_method("coral", plugins)

    def covariance_gap(**settings):
        torch.manual_seed(0)
        labels = torch.arange(60) % 3
        source = 3 * torch.eye(3, 6)[labels] + 0.3 * torch.randn(60, 6)
        target = source + torch.randn(60, 6) * (torch.arange(6) > 2)
        method = coral(coral.settings_type(**settings), Network(nn.Sequential(), 6, 3))
        training = TrainingSettings(steps=40, batch_size=30)
        history = Trainer(method, TrainingSet(source, labels, target), training, 0).fit()
        assert set(history.losses) == {"class", "coral"}
        first, second = (outputs(method.export(), rows) for rows in (source, target))
        assert (second.logits.argmax(1) == labels).float().mean() > 0.9
        return (first.features.T.cov() - second.features.T.cov()).norm()

    assert covariance_gap(weight=1000) < 0.9 * covariance_gap(weight=0)


def test_an_installed_package_adds_its_method_through_an_entry_point(tmp_path, monkeypatch):
    plugin(tmp_path, name="my_methods.py")
    record = tmp_path / "my_methods-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: my-methods\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[ida.methods]\ncoral = my_methods\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._installed.cache_clear()
    assert find_method("coral")[0].__module__ == "my_methods"


def test_editing_a_plugin_changes_its_version(tmp_path):
    files = plugin(tmp_path), plugin(tmp_path, EXAMPLE + "# edited\n", "edited.py")
    first, second = (method_version(find_method("coral", [file])[0]) for file in files)
    assert first != second


def test_a_plugin_that_is_edited_while_python_runs_is_read_again(tmp_path):
    before, _ = find_method("coral", [plugin(tmp_path)])
    version = method_version(before)
    after, _ = find_method("coral", [plugin(tmp_path, EXAMPLE.replace("100.0", "5.0"))])
    assert after.settings_type().weight == 5
    # The old code must never be stored under the new file's key.
    assert method_version(before) == version != method_version(after)


def test_a_variant_gives_its_settings():
    method, settings = find_method("cdan/entropy")
    assert (method.name, settings) == ("cdan", {"entropy": True})


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("dm_ada", "Unknown method 'dm_ada'. Did you mean 'dm-ada'"),
        ("parts", "Unknown method 'parts'"),
        ("cdan/entropi", "Unknown variant 'cdan/entropi'. Did you mean 'cdan/entropy'"),
    ],
)
def test_an_unknown_name_is_refused_with_the_valid_ones(label, message):
    with pytest.raises(SettingsError, match=f"{message}.*Valid: .*cdan"):
        find_method(label)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from ida.methods.dann import Dann", "defines no method"),
        ("def broken(:", "cannot be loaded"),
        ("import a_module_that_is_not_there", "cannot be loaded: No module named"),
        (EXAMPLE.replace('name = "coral"', 'name = "dann"'), "'dann', which is taken"),
        (EXAMPLE.replace('name = "coral"', 'name = "auto"'), "'auto', which is taken"),
    ],
    ids=["no method", "syntax", "import", "built-in name", "reserved name"],
)
def test_a_faulty_plugin_is_refused(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        method_names([plugin(tmp_path, text)])


def test_a_missing_plugin_is_refused(tmp_path):
    with pytest.raises(SettingsError, match=r"absent\.py' cannot be loaded"):
        method_names([str(tmp_path / "absent.py")])


def test_two_plugins_cannot_share_a_name(tmp_path):
    with pytest.raises(SettingsError, match="'coral', which is taken"):
        method_names([plugin(tmp_path), plugin(tmp_path, name="other.py")])
