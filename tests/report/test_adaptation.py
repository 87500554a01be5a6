import os
from pathlib import Path

import numpy as np
import pytest

import ida
from ida.data.inputs import from_arrays, read_domain
from ida.project.fitting.evaluate import Result
from ida.project.fitting.run import Run
from ida.project.fitting.settings import run_settings
from ida.project.fitting.train import train
from ida.project.reporting import write_adaptation_report
from ida.workspace import Workspace


@pytest.fixture
def report(tmp_path):
    def write(source, target, method, notes=(), **settings):
        settings = run_settings({"steps": 8, "batch_size": 4, **settings})
        runs = [
            Run(source, target.unlabelled(), m, 0, settings, Workspace(tmp_path))
            for m in (method, "source")
        ]
        result, baseline = (Result(run, train(run), target) for run in runs)
        write_adaptation_report(tmp_path / "report.html", result, baseline, notes)
        return tmp_path / "report.html", result, baseline

    return write


def test_an_unlabelled_target_shows_its_surest_and_least_sure_images(
    report, opened, draw_domain, odd_classes, tmp_path
):
    source = read_domain(str(draw_domain(tmp_path / "lab", 0, classes=odd_classes)))
    draw_domain(tmp_path / "field", 1, count=10)
    for number, file in enumerate(sorted((tmp_path / "field").glob("*/*.png"))):
        file.rename(file.with_name(f'"><script>{number}.png'))
    target = read_domain(str(tmp_path / "field")).unlabelled()
    path, result, _ = report(
        source, target, "dann", ["<b>note</b>"], backbone="small-cnn", steps=30
    )
    predicted, confidence = result.probabilities.argmax(1), result.probabilities.max(1)
    with opened(path) as page:
        assert page.inner_text("#notes") == "<b>note</b>"
        assert page.locator("#embedding img:visible").count() == 4
        assert page.locator("h2").first.inner_text().startswith("Verdict: ")
        assert page.locator("#confusion, #changes .right, #changes .wrong").count() == 0
        assert "Target accuracy" not in page.inner_text("body")
        assert page.locator("#counts td.best").all_inner_texts() == ["10", "10"]
        for number, row in enumerate(page.locator(".gallery tbody tr").all()):
            ranked = [i for i in np.argsort(-confidence, kind="stable") if predicted[i] == number]
            names = [Path(target.samples[i].path).name for i in ranked]
            assert row.locator("bdi").inner_text() == source.classes[number]
            assert row.locator("span").all_text_contents() == names[:4] + names[-4:]
        assert page.locator(".gallery img:visible").count() == 16


def test_labelled_features_show_what_changed_and_the_confusion(report, opened, blobs):
    source, target = blobs
    noisy = target.vectors + 4 * np.random.default_rng(0).normal(size=target.vectors.shape)
    target = from_arrays("field", noisy, [sample.label for sample in target.samples])
    path, result, baseline = report(source, target, "ida")
    labels = target.class_numbers(source.classes)
    before, after = baseline.probabilities.argmax(1), result.probabilities.argmax(1)
    changed = before != after
    right, wrong = sum(changed & (after == labels)), sum(changed & (before == labels))
    with opened(path) as page:
        assert f"{changed.sum()} of 90 predictions changed" in page.inner_text("#changes")
        assert f"{right} became right and {wrong} became wrong" in page.inner_text("#changes")
        assert f"{100 * np.mean(after == labels):.1f} %" in page.inner_text("header")
        assert sum(map(int, page.locator("#confusion .count").all_text_contents())) == 90
        assert page.locator("#samples img").count() == 0


def test_a_new_class_shows_as_one_group_and_a_wrong_label_as_a_suspect(
    opened, write_features, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stored = dict(np.load(write_features("lab.npz", 1, [30] * 4)))
    stored["labels"][0] = "c"
    np.savez("lab.npz", **stored)
    np.savez("field.npz", features=np.load(write_features("all.npz", 2, [30] * 5))["features"])
    write_features("moved.npz", 3, [20] * 4, offset=1)
    done = ida.adapt("lab.npz", "field.npz", "out", steps=40)
    with opened(tmp_path / "out/report.html") as page:
        assert page.locator("#unfamiliar th").first.inner_text().startswith("30 alike")
        assert page.inner_text("#source .change").split() == ["row", "0", "filed", "as", "c", "a?"]
    ida.monitor(done.model, "moved.npz", "seen")
    with opened(tmp_path / "seen/report.html") as page:
        assert page.inner_text("#verdict h2").startswith("Drift:")
        assert page.locator("#moved .tile").count() == 40


def test_one_target_image_whose_name_is_not_utf8_and_no_adaptation(report, draw_domain, tmp_path):
    source = read_domain(str(draw_domain(tmp_path / "lab", 0, count=2)))
    sample = source.samples[0]._replace(path=os.fsdecode(b"caf\xe9.png"), label=None)
    target = type(source)("field", (sample,))
    text = report(source, target, "source", backbone="small-cnn")[0].read_text(encoding="utf-8")
    assert text.count('class="tile"') == 1 and "caf\\udce9.png" in text
    assert "Nothing: this model was trained on the source only" in text


def test_hundreds_of_classes_and_many_rows_give_a_page_of_bounded_size(report):
    generator = np.random.default_rng(0)
    centres, labels = generator.normal(size=(400, 32)), np.arange(12_000) % 400
    rows = centres[labels] + 0.1 * generator.normal(size=(len(labels), 32))
    source, target = from_arrays("a", rows[:800], labels[:800]), from_arrays("b", rows, labels)
    path, *_ = report(source, target, "source", steps=40, batch_size=256, learning_rate=0.3)
    text = path.read_text(encoding="utf-8")
    assert "These are the 300 most predicted classes" in text
    assert text.count('class="tile"') == 600
    assert path.stat().st_size < 1_000_000
