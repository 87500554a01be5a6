import shutil
from pathlib import Path

import pandas as pd
import pytest

import ida
from ida.errors import DataError, SettingsError
from tests.projects import (
    answer_in_the_app,
    fill_in,
    git,
    history,
    predicted,
    read_rows,
    write_rows,
)
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("zoo")


@pytest.fixture
def tables(zoo):
    """`first.csv` is right, and `second.csv` calls each ant a bee. Returns the ants."""
    rows = [(path, zoo[path]) for path in ida.label("p", 16).paths]
    write_rows("first.csv", rows)
    write_rows("second.csv", [(path, name.replace("ant", "bee")) for path, name in rows])
    return sorted(path for path, name in rows if name == "ant")


def trained():
    answers = ida.answers("p")
    holds = ida.load("p").training_index.holds([answer.id for answer in answers])
    return {answer.path for answer, did in zip(answers, holds, strict=True) if did}


def standing(folder="p"):
    return {(a.path, a.labeller): (a.label, a.time) for a in ida.answers(folder)}


def test_images_on_which_two_differ_are_named_and_do_not_train(tables, zoo, notices):
    command("adapt p --labels first.csv --labels second.csv")
    assert tables and all(f"{p}: first says ant, second says bee" in notices.text for p in tables)
    assert len(trained()) == 16 - len(tables) and trained().isdisjoint(tables)
    assert predicted("p").items() <= zoo.items()
    assert sorted({answer.path for answer in ida.answers("p", conflicts=True)}) == tables
    assert "Labellers differ" in Path("p/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("way", ["withdraw", "majority", "edit", "review", "own"])
def test_a_conflict_can_be_settled(tables, way):
    command("adapt p --labels first.csv --labels second.csv")
    if way == "withdraw":
        command("answers p --withdraw second.csv")
    elif way == "majority":
        command("adapt p --labels first.csv --labeller third")
    elif way == "edit":
        command("answers p --conflicts --out conflicts.csv")
        Path("conflicts.csv").write_text(
            Path("conflicts.csv").read_text().replace(",bee,", ",ant,")
        )
        command("adapt p --labels conflicts.csv")
    elif way == "review":
        answer_in_the_app("p", {answer.id: "ant" for answer in ida.answers("p", conflicts=True)})
        command("adapt p --labels second.csv")
    else:
        command("adapt p --labels first.csv --labeller Second")
    assert len(trained()) == 16 and not ida.status("p").notices


def test_a_table_that_is_given_again_counts_again(tables):
    for table, label in (("first", "ant"), ("second", "bee"), ("first", "ant")):
        ida.adapt("p", labels=f"{table}.csv", labeller="A")
        assert standing()[tables[0], "A"][0] == label
    assert ida.answers("p", withdraw="a") == [] and not trained()
    ida.adapt("p", labels="first.csv", labeller="A")
    assert len(trained()) == 16
    with pytest.raises(SettingsError, match="Unknown labeller 'B'"):
        ida.answers("p", withdraw="B")


def test_whose_a_table_is(zoo):
    git(".", "init")
    git(".", "config", "user.name", "Owner")
    fill_in(ida.label("p", 2).table, zoo.get)
    rows = [("tgt.npz#0", "ant", "A"), ("tgt.npz#0", "bee", "B"), ("tgt.npz#1", "bee", "")]
    write_rows("team.csv", rows, ("path", "label", "Labeller"))
    frame = pd.DataFrame([("tgt.npz#2", "cat", "C")], columns=["path", "label", "labeller"])
    ida.adapt("p", labels=["team.csv", frame, {"tgt.npz#3": "dog"}])
    assert ida.status("p").labellers == {"Owner": 3, "A": 1, "B": 1, "team": 1, "C": 1}


def test_importing_another_copy_undoes_no_newer_correction(tables):
    ida.adapt("p", labels="second.csv", labeller="A")
    shutil.copytree("p", "copy")
    ida.adapt("copy", labels={"tgt.npz#7": "dog"}, labeller="B")
    ida.adapt("p", labels="first.csv", labeller="A")
    ida.answers("copy", "copy.csv"), ida.answers("p", "p.csv")
    assert list(read_rows("p.csv")[0]) == ["path", "label", "role", "time", "labeller", "id"]
    ida.adapt("p", labels="copy.csv"), ida.adapt("copy", labels="p.csv")
    assert standing("p") == standing("copy") and len(standing()) == 17
    assert standing()[tables[0], "A"][0] == "ant"
    before = sum(event.kind == "answered" for event in history("p").events)
    ida.adapt("p", labels=["copy.csv", "p.csv"])
    assert sum(event.kind == "answered" for event in history("p").events) == before


def test_importing_undoes_no_withdrawal(tables):
    ida.adapt("p", labels="second.csv")
    ida.answers("p", "before.csv")
    ida.answers("p", withdraw="second")
    ida.adapt("p", labels="before.csv")
    assert not ida.answers("p")


def test_an_exported_row_finds_its_picture_by_its_id(tables):
    ida.adapt("p", labels="first.csv")
    ida.answers("p", "all.csv")
    Path("all.csv").write_text(Path("all.csv").read_text().replace("tgt.npz", "week.npz"))
    ida.adapt("src.npz", "tgt.npz", "other", labels="all.csv")
    assert standing("other") == standing("p")


def test_a_table_whose_ids_were_sorted_apart_from_its_paths_is_refused(zoo):
    rows = read_rows(table := ida.label("p", 3).table)
    ids = [row["id"] for row in rows][::-1]
    mixed = [(row["path"], "ant", image) for row, image in zip(rows, ids, strict=True)]
    write_rows(table, mixed, ("path", "label", "id"))
    with pytest.raises(DataError, match="only some columns were sorted"):
        ida.adapt("p")
    assert not history("p").given


def test_an_export_as_a_spreadsheet_saves_it_keeps_its_times_or_is_refused(tables):
    ida.adapt("p", labels="first.csv", labeller="A B")
    ida.answers("p", "all.csv")
    text = Path("all.csv").read_text().replace(",", ";").replace("A B", "A\u00a0B")
    Path("all.csv").write_text(text.replace("train", "Train."), encoding="utf-8-sig")
    ida.adapt("src.npz", "tgt.npz", "other", labels="all.csv")
    assert standing("other") == standing("p")
    for cell, spoilt in ((";train;", ";trian;"), ("+00:00", " or so")):
        Path("all.csv").write_text(text.replace(cell, spoilt, 1))
        with pytest.raises(DataError, match="empty that cell"):
            ida.adapt("other", labels="all.csv")
