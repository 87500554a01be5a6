import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import ida
from ida.cli import app
from ida.data.images import Picture
from ida.encoders.views import _crop, view_vectors
from ida.errors import DataError, ModelError, SettingsError
from ida.methods.base import Batch, MethodSettings, TrainingSet
from ida.methods.distillation import Distillation
from ida.models.network import Network
from ida.tracking.promotion import promote
from ida.tracking.registry import find_version
from ida.workspace import Workspace
from tests.projects import read_rows

pytestmark = pytest.mark.xdist_group("distil")
CLASSES = ("blue", "green", "red")


def paint(folder, seed, count, classes=CLASSES):
    generator = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = generator.integers(0, 70, (32, 32, 3), dtype=np.uint8)
            pixels[..., 2 - CLASSES.index(name)] += 150
            Image.fromarray(pixels).save(folder / name / f"{number}.png")


def files(folder):
    return sorted(Path(folder).rglob("*.png"))


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_siglip):
    folder = tmp_path_factory.mktemp("distil")
    for seed, (name, count) in enumerate({"lab": 6, "field": 20, "new": 8}.items()):
        paint(folder / name, seed, count)
    paint(folder / "no-blue", 3, 30, CLASSES[1:])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        ida.adapt("lab", "field", "teacher", backbone="siglip2", weights=tiny_siglip, steps=60)
    return folder


@pytest.fixture(autouse=True)
def _at_home(home, monkeypatch):
    monkeypatch.chdir(home)


@pytest.fixture
def tiny(tiny_siglip):
    return {"backbone": "siglip2", "weights": tiny_siglip, "precision": "float32", "steps": 60}


def test_the_losses_by_hand():
    network = Network(torch.nn.Sequential(), 2, 2, "linear")
    network.classifier.weight.data.zero_()
    network.classifier.bias.data = torch.tensor([0.8, 0.2]).log()
    method = Distillation(MethodSettings(), network)
    answers = torch.tensor([[1.0, 0.0], [0.25, 0.75]])
    method.prepare(TrainingSet(answers, answers, answers, pseudo_labels=answers))
    losses = method.losses(Batch(torch.ones(2, 2), torch.tensor([1]), torch.tensor([1])), 0)
    assert losses["class"].item() == pytest.approx(-np.log(0.2))
    assert losses["soft_class"].item() == pytest.approx(-0.25 * np.log(0.8) - 0.75 * np.log(0.2))


def test_the_command_gives_an_ordinary_model_that_is_measured_and_can_ship(tiny_siglip, example):
    shutil.copytree("teacher", "adapted")
    shutil.copytree("field", "street")
    rows = [f"{file.absolute()},{file.parent.name}" for file in files("street")[::3]]
    Path("adapted/to-check.csv").write_text("\n".join(["path,label", *rows]))
    distil, promotion = example("docs/deploying.md", "distil").replace("\\\n", "").splitlines()
    small = ["--backbone", "siglip2", "--set", f"weights={tiny_siglip}", "--set", "steps=60"]
    done = CliRunner().invoke(app, [*shlex.split(distil)[1:], *small], catch_exceptions=False)
    assert "on 9 images kept aside (95 % interval: 66.4 to 100.0 %)" in done.stdout

    figures = json.loads(Path("small/distillation.json").read_text())
    assert (figures["format"], figures["trained_images"], figures["accuracy"]) == (2, 31, 100)
    on_disk = sum(file.stat().st_size for file in Path("small/model").rglob("*.safetensors"))
    assert figures["megabytes"] == pytest.approx(on_disk / 1e6, abs=0.02)
    assert ida.load("small").predict(files("new")) == [file.parent.name for file in files("new")]
    # The images that it learned would show the teacher's accuracy.
    scored = ida.evaluate("small", "street")
    assert (scored.images, scored.left_out) == (20, 40)
    with pytest.raises(DataError, match="Nothing is left to score"):
        ida.evaluate("small", "lab")

    with pytest.raises(ModelError, match="--check-set"):
        promote("pets-small", Workspace())
    assert CliRunner().invoke(app, shlex.split(promotion)[1:]).exit_code == 0
    assert find_version("models:/pets-small@champion", Workspace()).tags["method"] == "distillation"


def test_it_follows_the_teacher_and_reads_no_label_and_no_copy(tiny):
    for number, file in enumerate(2 * files("field")):
        (folder := Path("wrong", CLASSES[number % 2])).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"{number}.png")
    plain, misled = (ida.distil("teacher", place, **tiny) for place in ("field", "wrong"))
    assert (misled.trained_images, misled.images_aside) == (48, 12)
    new = files("new")
    assert np.array_equal(plain.model.predict_proba(new), misled.model.predict_proba(new))
    sure = [m.predict_proba(new).max(1).mean() for m in (plain.model, ida.load("teacher"))]
    assert sure[0] == pytest.approx(sure[1], abs=0.02)


def test_agreement_is_low_where_the_student_cannot_see(tiny, tiny_siglip, tmp_path):
    from safetensors.torch import load_file, save_file

    weights = load_file(shutil.copytree(tiny_siglip, tmp_path / "blind") / "model.safetensors")
    weights["vision_model.embeddings.patch_embedding.weight"].zero_()
    save_file(weights, tmp_path / "blind" / "model.safetensors")
    done = ida.distil("teacher", "field", check_set="new", **tiny | {"weights": tmp_path / "blind"})
    assert done.student.agreement <= 50 and done.student.accuracy == pytest.approx(100 / 3)
    assert "alone is right on 33 % of the check set, and its teacher on 100 %" in done.warnings[0]
    assert (done.passed_on, done.accuracy, done.teacher_accuracy) == (100, 100, 100)


def test_the_pair_takes_each_answer_from_the_student_or_the_teacher(tiny, tmp_path):
    import runpy

    from ida.models.card import Handover
    from ida.models.saved import write_model

    done, new = ida.distil("teacher", "field", **tiny), files("new")
    student, teacher = done.model.student, done.model.teacher
    margin = student.classify(new)[1].margin
    middle = float(np.mean(np.sort(margin)[11:13]))
    pair = type(done.model).of(
        student, teacher, Handover(margin_below=middle, unfamiliarity_above=9)
    )
    expected = np.where(
        (margin < middle)[:, None], teacher.predict_proba(new), student.predict_proba(new)
    )
    assert not np.allclose(expected, student.predict_proba(new), atol=1e-3)
    write_model(pair, tmp_path / "pair")
    assert (loaded := ida.load(tmp_path / "pair")).digest == pair.digest != student.digest
    assert np.allclose(loaded.predict_proba(new), expected, atol=1e-5)
    ida.predict(tmp_path / "pair", new, tmp_path / "rows.csv")
    written = [float(row["confidence"]) for row in read_rows(tmp_path / "rows.csv")]
    assert np.allclose(written, expected.max(1), atol=1e-4)

    with pytest.raises(ModelError, match="Add --bundle"):
        ida.export(pair, tmp_path / "pair.onnx")
    deferring = pair.with_policy(defer_below=float(np.median(pair.classify(new)[1].margin)))
    ida.export(deferring, tmp_path / "bundle", bundle=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path / "bundle")
        classify = runpy.run_path(str(tmp_path / "bundle/predict.py"))["Classifier"]()
        answers = [classify(file) for file in new]
    assert np.allclose([answer["confidence"] for answer in answers], expected.max(1), atol=2e-3)
    assert [answer["label"] for answer in answers] == deferring.predict(new)


@pytest.mark.parametrize("part", ["", "student"])
def test_the_pair_and_the_student_are_each_certified(tiny, part):
    if not Path("proving").exists():
        paint(Path("plenty"), 7, 60)
        paint(Path("checks"), 8, 30)
        ida.distil("teacher", "plenty", "proving", **tiny)
    folder = Path("proving", part)
    with pytest.raises(DataError, match="--check-set"):
        ida.certify(folder, 10)
    shutil.rmtree("swapped", ignore_errors=True)
    for name, other in zip(CLASSES, CLASSES[::-1], strict=True):
        shutil.copytree(Path("checks", name), Path("swapped", other))
    assert not ida.certify(folder, 10, check_set="swapped").proven
    proof = ida.certify(folder, 10, check_set="checks")
    assert proof.proven and proof.certificate.attempt == 1
    assert ida.load(folder).policy.certificate == proof.certificate.model_dump()


def test_a_class_without_images_is_kept_and_named(tiny):
    done = ida.distil("teacher", "no-blue", "partial", **tiny)
    assert done.model.classes == CLASSES
    assert "no training image of 'blue'" in done.warnings[0]
    student, (blue, known) = ida.load("partial/student"), np.split(files("new"), [8])
    assert student.predict(list(known)) == [file.parent.name for file in known]
    assert student.unfamiliarity(list(blue)).mean() > student.unfamiliarity(list(known)).mean()
    assert any(
        "too few images of 'blue'" in w for w in ida.adapt("partial/student", "new").warnings
    )


def test_a_student_can_be_monitored_and_adapted(tiny):
    paint(Path("more"), 5, 40)
    paint(Path("later"), 6, 20)
    ida.distil("teacher", "more", "whole", **tiny)
    assert not ida.monitor("whole", "later").drift
    for file in files("later"):
        Image.fromarray(np.asarray(Image.open(file)) // 2).save(file)
    assert ida.monitor("whole", "later").drift
    assert ida.adapt("whole", "new", steps=60).metrics["target_accuracy"] == 100
    with pytest.raises(DataError, match="`ida adapt` did not write it"):
        ida.adapt("lab", "field", "whole")


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        ("field", {"out": "teacher"}, DataError, "holds another model"),
        ("field", {"out": "teacher/model"}, DataError, "holds another model"),
        ("lab/red", {}, DataError, "only 6 distinct images"),
        ([], {}, DataError, "No images were given"),
        ("field", {"check_set": "field"}, DataError, "only 0 distinct images"),
        ("field", {"cut": "pixels"}, SettingsError, "Unknown setting of `ida distil` 'cut'"),
        ("field", {"backbone": "small-cnn"}, SettingsError, "stays frozen"),
        ("field", {"register": True}, SettingsError, "--register and --name together"),
        ("field", {"register": True, "name": "a'b"}, SettingsError, "--name cannot be"),
    ],
)
def test_mistakes_are_refused(images, options, error, message):
    with pytest.raises(error, match=message):
        ida.distil("teacher", images, **options)


def test_features_are_refused(write_features):
    lab, field = (write_features(Path(f"{seed}.npz"), seed, [10, 10]) for seed in (1, 2))
    with pytest.raises(DataError, match="holds features"):
        ida.distil("teacher", field)
    with pytest.raises(ModelError, match="trained on feature files"):
        ida.distil(ida.adapt(lab, field, steps=5).model, "field")


def test_crops_keep_a_third_of_the_frame_and_are_never_mirrored():
    ramps = np.dstack([*np.meshgrid(range(256), range(256)), np.zeros((256, 256))])
    image, generator = Image.fromarray(ramps.astype(np.uint8)), np.random.default_rng(0)
    crops = np.array([_crop(image, 64, generator) for _ in range(200)], float)
    width, height = crops[:, 0, -1, 0] - crops[:, 0, 0, 0], crops[:, -1, 0, 1] - crops[:, 0, 0, 1]
    areas = width * height / 256**2
    assert width.min() > 0 and 0.28 < areas.min() < 0.35 and areas.max() > 0.85


def test_an_images_views_do_not_depend_on_the_others():
    pictures = [Picture(file) for file in files("new")[:3]]
    encoder = ida.load("teacher").encoder
    together, alone = (view_vectors(some, 2, encoder, 0) for some in (pictures, pictures[2:]))
    assert torch.equal(together[2], alone[0]) and not torch.equal(alone[0, 0], alone[0, 1])
