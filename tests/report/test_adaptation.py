import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageOps

from ida.data.inputs import from_arrays, read_domain
from ida.data.target_labels import TargetLabels
from ida.evidence.scoring import outranked, score
from ida.project.fitting.fitted import fit
from ida.project.fitting.run import Run
from ida.project.fitting.settings import run_settings
from ida.project.reporting import write_report
from ida.workspace import Workspace
from tests.drawn import saved, scene


@pytest.fixture
def report(tmp_path):
    def write(source, target, method="auto", settings=None, labels=None, **options):
        settings, workspace = run_settings(settings or {}), Workspace(tmp_path)
        fitted = fit(
            Run(
                source,
                target.unlabelled(),
                method,
                0,
                settings,
                workspace,
                labels or TargetLabels(),
            )
        )
        measure = score(fitted.model, target, vectors=fitted.target_x) if target.classes else None
        options |= {"verdict": outranked(fitted.verdict, measure), "measure": measure}
        write_report(tmp_path / "report.html", fitted, labelled=target, **options)
        return tmp_path / "report.html", fitted, measure

    return write


@pytest.fixture
def clusters(write_features, tmp_path):
    return lambda *args, **options: read_domain(
        write_features(tmp_path / "a.npz", *args, **options)
    )


def counts_on(page):
    names, counts = (page.locator(f"#counts {s}").all_inner_texts() for s in ("tbody th", ".best"))
    return Counter(dict(zip(names, map(int, counts), strict=True)))


def test_an_unlabelled_target_shows_its_surest_and_least_sure_but_not_the_reserve(
    report, opened, draw_domain, odd_classes, tmp_path
):
    source = read_domain(str(draw_domain(tmp_path / "lab", 0, classes=odd_classes)))
    draw_domain(tmp_path / "field", 1, count=12)
    for number, file in enumerate(sorted((tmp_path / "field").glob("*/*.png"))):
        file.rename(file.with_name(f'"><script>{number}.png'))
    target = read_domain(str(tmp_path / "field")).unlabelled()
    settings, hidden = {"backbone": "small-cnn", "steps": 30, "batch_size": 4}, target.samples[::6]
    path, fitted, _ = report(
        source, target, "dann", settings, notes=["<b>a</b>"], hidden={s.digest for s in hidden}
    )
    predicted, _, confidence, _ = fitted.decisions
    with opened(path) as page:
        assert page.inner_text("#notes") == "<b>a</b>"
        assert "estimated accuracy" in page.inner_text("#verdict h2")
        assert page.locator("#mistakes, #confusion").count() == 0
        assert counts_on(page) == dict.fromkeys(source.classes, 12)
        for number, row in enumerate(page.locator(".gallery tbody tr").all()):
            ranked = [i for i in np.argsort(-confidence, kind="stable") if predicted[i] == number]
            names = [Path(target.samples[i].path).name for i in ranked if i % 6]
            assert row.locator("span").all_text_contents() == names[:4] + names[-4:]
        assert page.locator(".gallery img:visible").count() == 16
        assert not {Path(s.path).name for s in hidden} & {*page.locator("span").all_text_contents()}
        assert page.locator("#curves polyline").count() == len(fitted.history.losses) > 1


def test_a_measure_comes_first_with_the_mistakes_by_confusion(report, opened, clusters):
    long = ["Pneumonoultramicroscopic_silicovolcanoconiosis_of_the_" + end for end in "abc"]
    source, target = (clusters(seed, [30] * 3, named=long) for seed in (1, 2))
    labels = [long[1]] * 30 + [long[0]] * 27 + [s.label for s in target.samples[57:]]
    path, fitted, _ = report(source, target.with_labels(labels))
    assert fitted.verdict.name == "likely-good"
    with opened(path) as page:
        assert (
            page.inner_text("#verdict h2")
            == "Verdict: likely-bad, at a measured accuracy of 36.7 %"
        )
        first, second = page.locator("#mistakes tr").all()
        assert first.locator("bdi").all_inner_texts() == [long[1], long[0]]
        assert second.locator("th small").inner_text() == "27 images"
        rows = [int(name.split()[1]) for name in first.locator("span").all_inner_texts()]
        assert len(rows) == 8 and max(rows) < 30
        assert sorted(map(int, page.locator("#confusion .count").all_text_contents())) == [
            3,
            27,
            30,
            30,
        ]
        assert not re.search(r"bnm|_ami|_accuracy", page.inner_text("body"))
        for link in page.locator("nav a").all():
            assert page.locator(link.get_attribute("href")).count() == 1
        page.set_viewport_size({"width": 390, "height": 800})
        cut = """[...document.querySelectorAll('html, main :is(th, .scroll, .change small)')]
            .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.outerHTML.slice(0, 80))"""
        assert page.evaluate(cut) == []
        page.emulate_media(color_scheme="dark")
        colours = page.evaluate(
            "(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))"
        )
        ground, ink = (sum(map(int, re.findall(r"\d+", colour))) for colour in colours)
        assert ground < 150 and ink > 600


def test_what_changed_is_judged_by_the_labels(report, opened, clusters):
    source, target = clusters(1, [30] * 4), clusters(2, [30] * 4, offset=4)
    path, fitted, _ = report(source, target)
    labels, after = target.class_numbers(source.classes), fitted.decisions.classes
    before = fitted.baseline.scores(fitted.target_x).probabilities.argmax(1)
    changed = before != after
    right, wrong = sum(changed & (after == labels)), sum(changed & (before == labels))
    with opened(path) as page:
        assert f"{changed.sum()} of 120 predictions changed" in page.inner_text("#changes")
        assert f"{right} became right and {wrong} became wrong" in page.inner_text("#changes")


def test_unknown_and_deferred_images_are_counted_as_they_are_predicted(
    report, opened, clusters, tmp_path
):
    source, target = clusters(1, [30] * 4), clusters(2, [30] * 5).unlabelled()
    source = source.with_labels(["c", *(s.label for s in source.samples[1:])])
    path, fitted, _ = report(
        source, target, settings={"unknown": True}, suspects_to=tmp_path / "s.csv"
    )
    with opened(path) as page:
        assert +counts_on(page) == Counter(fitted.decisions.labels)
        group = page.locator("#unfamiliar tr").first
        assert int(group.inner_text().split()[0]) == fitted.decisions.labels[120:].count("unknown")
        assert all(int(name.split()[1]) >= 120 for name in group.locator("span").all_inner_texts())
        assert page.inner_text("#suspects").split() == ["row", "0", "filed", "as", "c", "a?"]
    assert (tmp_path / "s.csv").read_text().splitlines()[1].split(",")[1:3] == ["c", "a"]
    model = fitted.model.with_policy(defer_below=float(np.quantile(fitted.scores.sureness, 0.1)))
    write_report(path, fitted, verdict=fitted.verdict, model=model, rows=range(10, 150))
    with opened(path) as page:
        said = model.decide(fitted.scores).labels[10:]
        assert +counts_on(page) == Counter(name or "deferred to a person" for name in said)


def test_the_most_unfamiliar_are_shown_where_none_is_above_the_threshold(report, clusters):
    target = clusters(2, [9] * 3).unlabelled()
    labels = TargetLabels({target.samples[0].key: "a"})
    path, *_ = report(clusters(1, [9] * 3), target, "auto", {"unknown_threshold": 50}, labels)
    section = (
        path.read_text(encoding="utf-8").partition('id="unfamiliar"')[2].partition("</section")[0]
    )
    assert "0 of 27 images" in section and section.count('class="tile"') == 8
    assert "The labels that you gave trained the model" in path.read_text(encoding="utf-8")


def test_a_source_of_names_alone_and_one_with_twins(report, tiny_siglip, tmp_path):
    images = [scene(n) for n in range(12)] + [ImageOps.mirror(scene(0))]
    source, _ = saved(tmp_path / "lab", images, ["flat", "upright"] * 7)
    settings = {"backbone": "siglip2", "weights": str(tiny_siglip)}
    text = report(source, source.unlabelled(), "auto", settings)[0].read_text(encoding="utf-8")
    assert "2 source images are copies or frames" in text
    names = replace(source.take([]), declared=source.classes)
    text = report(names, source, "auto", settings)[0].read_text(encoding="utf-8")
    assert "class names alone" in text and "Share of source" not in text


def test_one_target_image_whose_name_is_not_utf8(report, draw_domain, tmp_path):
    source = read_domain(str(draw_domain(tmp_path / "lab", 0, count=2)))
    sample = source.samples[0]._replace(path=os.fsdecode(b"caf\xe9.png"), label=None)
    settings = {"backbone": "small-cnn", "steps": 2, "batch_size": 4}
    path, *_ = report(source, type(source)("field", (sample,)), "source", settings)
    assert "caf\\udce9.png" in path.read_text(encoding="utf-8")


def test_hundreds_of_classes_and_many_rows_give_a_page_of_bounded_size(report):
    generator = np.random.default_rng(0)
    centres, labels = generator.normal(size=(400, 32)), np.arange(2000) % 400
    rows = centres[labels] + 0.3 * generator.normal(size=(len(labels), 32))
    path, *_ = report(from_arrays("a", rows[:800], labels[:800]), from_arrays("b", rows))
    text = path.read_text(encoding="utf-8")
    assert "These are the 300 most predicted classes" in text
    assert text.partition('id="unfamiliar"')[0].count('class="tile"') == 600
    assert path.stat().st_size < 1_000_000


def test_the_report_loads_no_heavy_library():
    code = "import sys, ida.project.reporting; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "sklearn", "scipy.stats", "ida.studies"} & set(loaded)
