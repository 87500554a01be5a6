import os
import re
from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageOps

from ida.actions.assessment import Assessment
from ida.actions.learning import Learner
from ida.actions.outputs import save
from ida.actions.reporting import Report
from ida.project.intake import take_in
from ida.project.project import Project
from ida.workspace import Workspace
from tests.drawn import saved, scene
from tests.projects import write_rows


@pytest.fixture
def report(tmp_path):
    def write(source, target, labels=None, **settings):
        project = Project.create(tmp_path / "out", source, target, Workspace(tmp_path), **settings)
        take_in(project, labels)
        learner = Learner(project)
        return project.folder / "report.html", save(learner, learner.latest)

    return write


@pytest.fixture
def clusters(write_features, tmp_path):
    def write(seed, *args, relabel=list, **options):
        """With no `relabel`, the file has no labels."""
        stored = dict(
            np.load(file := write_features(tmp_path / f"{seed}.npz", seed, *args, **options))
        )
        labels = stored.pop("labels").tolist()
        np.savez(file, **stored, **({"labels": relabel(labels)} if relabel else {}))
        return file

    return write


def counts_on(page):
    names, counts = (page.locator(f"#counts {s}").all_inner_texts() for s in ("tbody th", ".best"))
    return Counter(dict(zip(names, map(int, counts), strict=True)))


def test_an_unlabelled_target_shows_its_surest_and_least_sure_but_not_the_reserve(
    report, opened, draw_domain, odd_classes, tmp_path
):
    source = draw_domain(tmp_path / "lab", 0, classes=odd_classes)
    files = sorted(draw_domain(tmp_path / "field", 1, count=12).glob("*/*.png"))
    files = [file.rename(file.with_name(f'"><script>{n}.png')) for n, file in enumerate(files)]
    settings = {"backbone": "small-cnn", "steps": 30, "batch_size": 4}
    path, assessment = report(source, files, method="dann", **settings)
    assessment.warnings = ["<b>a</b>"]
    assessment.next_step = "Run `ida <b>`, or else: ida `c`"
    Report(assessment).write(path)
    fitted, reserved = assessment.fitted, assessment.state.draw.set_aside
    source, target = fitted.run.source, fitted.run.target
    hidden = [sample for sample in target.samples if sample.digest in reserved]
    assert hidden
    predicted, _, confidence, _ = fitted.decisions
    with opened(path) as page:
        assert page.inner_text("#notes") == "<b>a</b>"
        assert page.locator("#verdict code").all_inner_texts() == ["ida <b>", "ida `c`"]
        assert "nothing is measured" in page.inner_text("#verdict h2")
        assert page.locator("#mistakes, #confusion").count() == 0
        assert counts_on(page) == dict.fromkeys(source.classes, 12)
        for number, row in enumerate(page.locator(".gallery tbody tr").all()):
            ranked = [i for i in np.argsort(-confidence, kind="stable") if predicted[i] == number]
            names = [files[i].name for i in ranked if target.samples[i] not in hidden]
            assert row.locator("span").all_text_contents() == names[:4] + names[-4:]
        assert page.locator(".gallery img:visible").count() == 16
        assert not {Path(s.path).name for s in hidden} & {*page.locator("span").all_text_contents()}
        assert page.locator("#curves polyline").count() == len(fitted.history.losses) > 1


def test_a_measure_comes_first_with_the_mistakes_by_confusion(report, opened, clusters):
    long = ["Pneumonoultramicroscopic_silicovolcanoconiosis_of_the_" + end for end in "abc"]
    source = clusters(1, [30] * 3, named=long)
    swapped = [long[1]] * 30 + [long[0]] * 27
    target = clusters(2, [30] * 3, named=long, relabel=lambda labels: swapped + labels[57:])
    path, assessment = report(source, target)
    assert assessment.fitted.verdict.estimated_accuracy > 80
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
    path, assessment = report(clusters(1, [30] * 4), clusters(2, [30] * 4, offset=4))
    fitted = assessment.fitted
    labels, after = np.arange(120) // 30, fitted.decisions.classes
    before = fitted.source_only_classes
    changed = before != after
    right, wrong = sum(changed & (after == labels)), sum(changed & (before == labels))
    with opened(path) as page:
        assert f"{changed.sum()} of 120 predictions changed" in page.inner_text("#changes")
        assert f"{right} became right and {wrong} became wrong" in page.inner_text("#changes")


def test_an_image_that_became_unknown_counts_as_a_change(report, opened, clusters):
    source, target = clusters(1, [30] * 4), clusters(2, [30] * 4)
    path, assessment = report(source, target, unknown=True)
    middle = float(np.median(assessment.scores.unfamiliarity))
    path, assessment = report(source, target, unknown=True, unknown_threshold=middle)
    was_right = assessment.fitted.source_only_classes == np.arange(120) // 30
    right_before = sum(was_right & (np.array(assessment.decisions.labels) == "unknown"))
    assert right_before > 20
    with opened(path) as page:
        assert f"0 became right and {right_before} became wrong" in page.inner_text("#changes")


def test_the_report_names_its_model_and_date_and_enlarges_mistakes(
    report, opened, tiny_siglip, tmp_path
):
    source, _ = saved(tmp_path / "lab", [scene(n) for n in range(6)], ["flat", "upright"] * 3)
    target, _ = saved(tmp_path / "field", [scene(20 + n) for n in range(12)], ["flat"] * 12)
    for name, domain in (("lab", source), ("field", target)):
        write_rows(tmp_path / f"{name}.csv", [(s.path, s.label) for s in domain.samples])
    path, assessment = report(tmp_path / "lab.csv", tmp_path / "field.csv", weights=tiny_siglip)
    with opened(path) as page:
        about = page.inner_text("#about")
        assert assessment.model.digest[:12] in about and re.search(r"20\d\d-\d\d-\d\d", about)
        assert page.locator(".large:visible").count() == 0
        page.click(".enlarge")
        assert page.locator(".large:visible img").bounding_box()["width"] > 600


def test_unknown_and_deferred_images_are_counted_as_they_are_predicted(report, opened, clusters):
    source = clusters(1, [30] * 4, relabel=lambda labels: ["c", *labels[1:]])
    path, assessment = report(source, clusters(2, [30] * 5, relabel=None), unknown=True)
    fitted, reserved = assessment.fitted, assessment.state.draw.set_aside
    shown = [sample.digest not in reserved for sample in fitted.run.target.samples[120:]]
    with opened(path) as page:
        assert +counts_on(page) == Counter(fitted.decisions.labels)
        group = page.locator("#unfamiliar tr").first
        alike = list(compress(fitted.decisions.labels[120:], shown)).count("unknown")
        assert int(group.inner_text().split()[0]) == alike
        assert all(int(name.split()[1]) >= 120 for name in group.locator("span").all_inner_texts())
        assert page.inner_text("#suspects").split() == ["row", "0", "filed", "as", "c", "a?"]
    assert path.with_name("suspects.csv").read_text().splitlines()[1].split(",")[1:3] == ["c", "a"]
    model = fitted.model.with_policy(defer_below=float(np.quantile(fitted.scores.margin, 0.1)))
    assessment = Assessment(Learner(assessment.project), assessment.learned)
    assessment.model, assessment.rows = model, assessment.rows[10:]
    Report(assessment).write(path)
    with opened(path) as page:
        said = model.decide(fitted.scores).labels[10:]
        assert +counts_on(page) == Counter(name or "deferred to a person" for name in said)


def test_the_most_unfamiliar_are_shown_where_none_is_above_the_threshold(report, clusters):
    source, target = clusters(1, [9] * 3), clusters(2, [9] * 3, relabel=None)
    path, _ = report(source, target, {f"{target}#0": "a"}, unknown_threshold=50)
    section = (
        path.read_text(encoding="utf-8").partition('id="unfamiliar"')[2].partition("</section")[0]
    )
    assert "0 of 27 images" in section and section.count('class="tile"') == 8
    assert "The labels that you gave trained the model" in path.read_text(encoding="utf-8")


def test_a_source_of_names_alone_and_one_with_twins(report, tiny_siglip, tmp_path):
    images = [scene(n) for n in range(12)] + [ImageOps.mirror(scene(0))]
    source, _ = saved(tmp_path / "lab", images, ["flat", "upright"] * 7)
    target, _ = saved(tmp_path / "field", [scene(20), scene(21)], ["flat", "upright"])
    files, table = [sample.path for sample in target.samples], tmp_path / "lab.csv"
    table.write_text("path,label\n" + "".join(f"{s.path},{s.label}\n" for s in source.samples))
    text = report(table, files, weights=tiny_siglip)[0].read_text(encoding="utf-8")
    assert "2 source images are copies or frames" in text
    (names := tmp_path / "names.csv").write_text("class\nflat\nupright\n")
    text = report(names, table, weights=tiny_siglip)[0].read_text(encoding="utf-8")
    assert "class names alone" in text and "Share of source" not in text


def test_one_target_image_whose_name_is_not_utf8(report, draw_domain, tmp_path):
    source = draw_domain(tmp_path / "lab", 0, count=2)
    scene(0).save(image := tmp_path / os.fsdecode(b"caf\xe9.png"))
    settings = {"backbone": "small-cnn", "steps": 2, "batch_size": 4}
    path, _ = report(source, image, method="source", **settings)
    assert "caf\\udce9.png" in path.read_text(encoding="utf-8")


def test_hundreds_of_classes_and_many_rows_give_a_page_of_bounded_size(report, tmp_path):
    generator = np.random.default_rng(0)
    centres, labels = generator.normal(size=(400, 32)), np.arange(3200) % 400
    rows = centres[labels] + 0.3 * generator.normal(size=(len(labels), 32))
    np.savez(tmp_path / "a.npz", features=rows[:800], labels=labels[:800])
    np.savez(tmp_path / "b.npz", features=rows[800:])
    path, _ = report(tmp_path / "a.npz", tmp_path / "b.npz")
    text = path.read_text(encoding="utf-8")
    assert "These are the 300 most predicted classes" in text
    assert text.partition('id="unfamiliar"')[0].count('class="tile"') in range(590, 601)
    assert path.stat().st_size < 1_000_000
