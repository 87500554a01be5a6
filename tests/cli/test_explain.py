import pytest
from PIL import Image

from ida.cli.using import explain
from ida.data.inputs import read_domain
from ida.errors import DataError, SettingsError
from ida.fitting.fitted import fit
from ida.fitting.run import Run
from ida.fitting.settings import run_settings
from ida.models.saved import write_model
from ida.workspace import Workspace


@pytest.fixture(scope="module")
def trained(tmp_path_factory, draw_domain):
    root = tmp_path_factory.mktemp("explain")
    domain = read_domain(str(draw_domain(root / "bars", 0)))
    settings = run_settings({"backbone": "small-cnn", "steps": 40, "batch_size": 8})
    run = Run(domain, domain.unlabelled(), "source", 0, settings, Workspace(root))
    write_model(fit(run).model, root / "model")
    return str(root / "model"), [root / "bars" / name / "0.png" for name in run.classes]


def test_images_of_the_same_name_each_get_a_picture(trained, tmp_path, capsys):
    explain(*trained, out=tmp_path)
    first, second = capsys.readouterr().out.splitlines()
    assert "0.png: flat (" in first and "0.png: upright (" in second
    pictures = sorted(tmp_path.iterdir())
    assert [picture.name for picture in pictures] == ["1-0.grad-cam.png", "2-0.grad-cam.png"]
    assert Image.open(pictures[0]).size == (448, 448)


def test_a_class_is_matched_by_name_and_an_unknown_one_lists_the_others(trained, tmp_path, capsys):
    model, (flat, _) = trained
    explain(model, [flat], tmp_path, "Upright")
    assert "0.png: upright (" in capsys.readouterr().out
    with pytest.raises(SettingsError, match="Did you mean 'flat'"):
        explain(model, [flat], tmp_path, "flta")


def test_bad_paths_are_refused_before_anything_is_written(trained, tmp_path):
    model, images = trained
    (text := tmp_path / "notes.png").write_text("no image")
    with pytest.raises(DataError, match="Cannot read"):
        explain(model, [*images, text], tmp_path / "out")
    with pytest.raises(DataError, match="is not a file"):
        explain(model, [tmp_path], tmp_path / "out")
    with pytest.raises(DataError, match="Name a folder"):
        explain(model, images, text)
    assert list(tmp_path.iterdir()) == [text]
