from pathlib import Path

import pytest

import ida
from ida.actions.feedback import take_feedback
from ida.errors import SettingsError
from ida.project.project import Project
from ida.workspace import Workspace
from tests.projects import delete_derived, fill_in, history, predicted, write_rows
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("zoo")


@pytest.fixture
def taught(zoo):
    fill_in(ida.label("p", 12).table, zoo.get)
    fill_in(ida.label("p", 100, check=True).table, zoo.get)
    ida.adapt("p")
    return zoo


def under(names, truth):
    return {p: names.get(name, name) for p, name in truth.items() if p.startswith("tgt")}


@pytest.mark.parametrize(
    "names",
    [{"ant": "wasp"}, {"ant": "bug", "bee": "bug"}, {"ant": "bee"}, {"ant": "bee", "bee": "ant"}],
)
def test_the_source_the_answers_and_the_model_follow_a_rename(taught, names):
    before = {answer.path: answer.label for answer in ida.answers("p")}
    command("classes p " + " ".join(f"--rename {old} {new}" for old, new in names.items()))
    assert predicted("p") == under(names, taught)
    assert {a.path: a.label for a in ida.answers("p")} == under(names, before)
    found = ida.evaluate("p")
    assert (found.images, found.accuracy) == (100, 100)
    delete_derived("p")
    assert {row.path: row.label for row in ida.adapt("p").predictions} == under(names, taught)


def test_earlier_tables_and_labelled_sets_follow(taught):
    waiting = ida.label("p", 8).table
    ida.classes("p", rename=("ant", "wasp"))
    ida.classes("p", rename=[("wasp", "bug"), ("bee", "bug")])
    fill_in(waiting, taught.get)
    assert ida.adapt("p").model.classes == ("bug", "cat", "dog")
    week = write_rows("week.csv", [row for row in taught.items() if "week" in row[0]])
    assert ida.evaluate("p", week).recall == {"bug": 100, "cat": 100, "dog": 100}
    assert ida.classes("p")[0].former_names == ["ant", "bee", "wasp"]


def test_a_merge_settles_a_conflict_between_its_classes(zoo):
    path = ida.label("p", 1).paths[0]
    tables = [write_rows(f"{name}.csv", [(path, name)]) for name in ("ant", "bee")]
    ida.adapt("p", labels=tables)
    assert ida.status("p").conflicts == 1
    ida.classes("p", rename={"ant": "bee"})
    assert (ida.status("p").conflicts, ida.status("p").answers["train"]) == (0, 1)


def test_a_proof_and_a_champion_follow_a_rename(taught):
    assert ida.certify("p", 5).proven
    ida.adapt("p", register=True, name="zoo")
    assert ida.promote("zoo").outcome == "promoted"
    ida.classes("p", rename={"ant": "wasp"})
    model = ida.adapt("p", register=True).model
    assert model.policy.certificate["model"] == model.digest == ida.load("p").digest
    decision = ida.promote("zoo")
    assert decision.outcome == "promoted" and "the champion's 100.0 %" in " ".join(decision.why)


def test_an_image_of_a_dropped_class_is_of_none_and_ends_a_proof(taught):
    assert ida.certify("p", 5).proven
    ida.classes("p", drop="dog")
    found, said = ida.evaluate("p"), predicted("p")
    assert found.recall == {"ant": 100, "bee": 100, "cat": 100, "unknown": found.recall["unknown"]}
    assert found.unknown > 15 and "dog" not in said.values()
    certificate = ida.load("p").policy.certificate
    assert not certificate or certificate["answered"] < 80
    assert "Dropped: 'dog'" in command("status p")


@pytest.mark.parametrize("method", ["auto", "source"])
def test_classes_change_where_a_saved_model_is_the_source(zoo, method):
    ida.adapt("p/model", "week.npz", "onward", method=method, steps=60)
    ida.classes("onward", rename={"ant": "bug", "cat": "bug"}, drop="dog")
    said = predicted("onward")
    names = {"ant": "bug", "cat": "bug", "bee": "bee"}
    assert all(said[path] == names.get(zoo[path], said[path]) for path in said)
    assert ida.load("onward").classes == ("bug", "bee")


def test_a_former_name_can_start_a_class_of_its_own(taught):
    ida.classes("p", rename={"ant": "wasp"})
    assert [row.name for row in ida.classes("p", add="ant")] == ["ant", "bee", "cat", "dog", "wasp"]
    path = ida.label("p", 1).paths[0]
    ida.adapt("p", labels={path: "ant"})
    assert [answer.path for answer in ida.answers("p") if answer.label == "ant"] == [path]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--rename ants wasp", "Did you mean 'ant'"),
        ("--rename ant", "takes two names"),
        ("--rename ant --drop bee", "takes two names"),
        ("--rename ant unknown", "stands for an image of no class"),
        ("--rename ant x --rename ant y", "two new names"),
        ("--add ' '", "cannot be called"),
        ("--drop ant --drop bee --rename cat dog", "fewer than two"),
    ],
)
def test_a_mistake_changes_nothing(zoo, words, message):
    before = history("p").events
    with pytest.raises(SettingsError, match=message):
        command(f"classes p {words}")
    assert history("p").events == before


@pytest.mark.parametrize(
    ("decision", "label"), [("--add eel", "eel"), ("--rename eel dog", "dog"), ("--drop eel", None)]
)
def test_a_reported_class_waits_for_a_person(
    decision, label, draw_domain, tiny_siglip, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    draw_domain(Path("a"), 0, classes=("cat", "dog")), draw_domain(Path("b"), 1)
    files = [file.rename(f"b/{n}.png") for n, file in enumerate(sorted(Path("b").glob("*/*")))]
    served = ida.adapt("a", files[1:], "p", weights=tiny_siglip).model.classes
    project = Project("p", Workspace())
    image = project.inbox.keep(files[0].read_bytes(), deferred=False)
    assert take_feedback(project, image, "eel", served).waits
    assert ida.adapt("p").model.classes == served and not ida.answers("p")
    assert "ida classes p --add eel" in command("status p")
    command(f"classes p {decision}")
    assert [answer.label for answer in ida.answers("p")] == [label] * bool(label)
    assert ("eel" in ida.load("p").classes) == (label == "eel")
    assert ida.load("p").training_index.holds([image]).all() == bool(label)
    assert "waits for you" not in command("status p")
