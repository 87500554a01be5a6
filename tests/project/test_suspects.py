"""Answers that the model contradicts, and corrections, as a project meets them."""

from pathlib import Path

import numpy as np
import pytest

import ida
from ida.errors import DataError, SettingsError
from tests.projects import animals, fill_in, history, predicted, read_rows, write_rows
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("zoo")

NEXT = {"ant": "bee", "bee": "cat", "cat": "dog", "dog": "ant"}


@pytest.fixture
def slip(zoo):
    """One of thirty answers is wrong. Returns its path."""
    first, *others = ida.label("p", 30).paths
    write_rows("kim.csv", [(first, NEXT[zoo[first]]), *((path, zoo[path]) for path in others)])
    return first


def test_a_slip_is_named_and_changes_no_prediction(slip, zoo, notices):
    command("adapt p --labels kim.csv")
    assert f"{slip}: kim says {NEXT[zoo[slip]]}, likelier {zoo[slip]}" in notices.text
    assert predicted("p").items() <= zoo.items()
    assert "Probably wrong" in Path("p/report.html").read_text(encoding="utf-8")
    assert [answer.path for answer in ida.answers("p", suspects=True)] == [slip]


@pytest.mark.parametrize("stands_by_it", [False, True])
def test_a_second_look_ends_the_suspicion_either_way(slip, zoo, stands_by_it):
    command("adapt p --labels kim.csv")
    command("answers p --suspects --out second-look.csv")
    (row,) = read_rows("second-look.csv")
    assert (row["label"], row["earlier"], row["likelier"]) == ("", NEXT[zoo[slip]], zoo[slip])
    with pytest.raises(DataError, match="Fill in its column 'label'"):
        command("adapt p --labels second-look.csv")

    label = NEXT[zoo[slip]] if stands_by_it else zoo[slip]
    write_rows("second-look.csv", [[*(row | {"label": label}).values()]], header=list(row))
    command("adapt p --labels second-look.csv")
    assert slip not in [answer.path for answer in ida.answers("p", suspects=True)]
    assert not ida.answers("p", conflicts=True)
    assert history("p").settled[row["id"]].is_review
    assert (row["id"] in history("p").confirmed) == stands_by_it
    # The table that held the slip does not bring it back.
    command("adapt p --labels kim.csv")
    assert history("p").settled[row["id"]].is_review


def test_a_labeller_who_is_often_contradicted_is_named(zoo, notices):
    paths = ida.label("p", 80).paths
    write_rows("kim.csv", [(path, zoo[path]) for path in paths[:60]])
    careless = [
        (path, NEXT[zoo[path]] if n % 2 else zoo[path]) for n, path in enumerate(paths[60:])
    ]
    write_rows("lee.csv", careless)
    command("adapt p --labels kim.csv --labels lee.csv")
    assert "The model contradicts 'lee' often" in notices.text
    listed = {answer.path for answer in ida.answers("p", suspects=True)}
    assert {path for path, name in careless if name != zoo[path]} <= listed
    assert "contradicts 'kim'" not in notices.text and predicted("p").items() <= zoo.items()


def test_conflicts_and_suspects_are_not_one_table(zoo):
    with pytest.raises(SettingsError, match="Give one of them"):
        ida.answers("p", conflicts=True, suspects=True)


def test_corrections_alone_do_not_lower_the_accuracy(zoo):
    truth, fresh = animals("hard", 1000, 5, 0.15), animals("fresh", 1000, 6, 0.15)

    def accuracy():
        said = ida.load("q").predict(np.load("fresh.npz")["features"])
        return sum(label == true for label, true in zip(said, fresh.values(), strict=True))

    ida.adapt("src.npz", "hard.npz", "q")
    before = accuracy()
    write_rows(
        "wrong.csv", [(p, truth[p]) for p, said in predicted("q").items() if said != truth[p]]
    )
    command("adapt q --labels wrong.csv")
    assert accuracy() >= before > 800


def test_the_log_tells_a_question_from_a_volunteered_answer(zoo):
    asked = ida.label("p", 4).paths
    fill_in("p/to-label.csv", zoo.get)
    write_rows("more.csv", [(path, zoo[path]) for path in list(zoo)[:20] if path not in asked])
    command("adapt p --labels more.csv")
    unasked = {a.id for a in ida.answers("p") if a.path not in asked}
    assert unasked and history("p").volunteered == unasked
