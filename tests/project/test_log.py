import json
import resource
import subprocess
import sys

import pytest

from ida.errors import DataError
from ida.project.events import SKIP, Answered, Label, Retracted, Withdrawn
from ida.project.history import History
from ida.project.log import Log
from tests.projects import history


def says(labeller, name, image="a", **more):
    label = Label(class_id=name) if name else SKIP
    return Answered(image=image, label=label, name=name or "", labeller=labeller, **more)


def settled(*events):
    return {image: answer.name for image, answer in History(events).settled.items()}


def test_a_later_answer_replaces_ones_own_and_a_skip_erases_none():
    assert settled(says("A", "cat"), says(" a", "dog"), says("A", None)) == {"a": "dog"}


def test_a_conflict_is_settled_by_a_majority_a_review_or_a_withdrawal():
    differing = [says("A", "cat"), says("B", "dog")]
    assert settled(*differing) == {} and len(History(differing).conflicts["a"]) == 2
    assert settled(*differing, says("C", "cat")) == {"a": "cat"}
    assert settled(*differing, says("C", "cat"), says("D", "fox")) == {}
    assert settled(*differing, says("C", "fox", is_review=True)) == {"a": "fox"}
    assert settled(*differing, Withdrawn(whose="b")) == {"a": "cat"}
    assert settled(*differing, Withdrawn(whose="B"), says("B", "dog")) == {}


def test_taking_a_review_back_brings_back_what_it_overruled():
    reviewed = [says("A", "cat"), says("B", "dog", is_review=True)]
    assert settled(*reviewed, Retracted(image="a", labeller="B")) == {"a": "cat"}
    assert settled(*reviewed, Retracted(image="a", labeller="C", of_everyone=True)) == {}


@pytest.mark.parametrize("text", ["007", '"}\n{', "猫\u2028", "caf\udce9", "../.."])
def test_text_stays_text(tmp_path, text):
    Log(tmp_path).add([says(text, text, path=text)])
    (answer,) = history(tmp_path).events
    assert (answer.labeller, answer.name, answer.path) == (text, text, text)
    assert [file.parent.name for file in tmp_path.rglob("*.jsonl")] == ["log"]


ANSWERING = """
import pathlib, sys
from ida.project.events import Answered, Label
from ida.project.log import Log
log = Log(pathlib.Path(sys.argv[1]))
for n in range(40):
    log.add([Answered(image=f"{sys.argv[2]}{n}", label=Label(class_id="x"), labeller="A")])
    print(n)
"""


def test_processes_that_answer_at_once_lose_nothing(tmp_path):
    commands = ([sys.executable, "-c", ANSWERING, tmp_path, own] for own in "abc")
    running = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert set(history(tmp_path).settled) == {f"{own}{n}" for own in "abc" for n in range(40)}


def test_a_full_disk_leaves_every_answer_that_was_acknowledged_and_no_part_of_another(tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    command = [sys.executable, "-B", "-c", ANSWERING, tmp_path, "a"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=little_room)
    assert "File too large" in done.stderr
    assert list(history(tmp_path).settled) == [f"a{n}" for n in done.stdout.split()] != []
    assert next(tmp_path.rglob("*.jsonl")).read_bytes().endswith(b"}\n")


@pytest.mark.parametrize(("cut", "kept"), [(1, ["a", "b", "c"]), (20, ["a", "c"])])
def test_a_last_line_without_its_end_spoils_no_later_one(tmp_path, cut, kept):
    Log(tmp_path).add([says("A", "cat", "a"), says("A", "cat", "b")])
    (file,) = tmp_path.rglob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-cut])
    assert list(history(tmp_path).settled) == kept[:-1]
    Log(tmp_path).add([says("A", "cat", "c")])
    assert list(history(tmp_path).settled) == kept


def test_a_copy_of_a_file_with_other_line_ends_adds_nothing(tmp_path):
    Log(tmp_path).add([says("A", "cat"), says("A", "dog")])
    (file,) = tmp_path.rglob("*.jsonl")
    copy = file.with_stem("conflicted copy")
    copy.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert [event.name for event in history(tmp_path).events] == ["cat", "dog"]


def test_a_correction_comes_last_even_where_the_clock_is_behind(tmp_path):
    Log(tmp_path).add([says("A", "cat", time=4e9)])
    Log(tmp_path).add([says("A", "dog")])
    assert history(tmp_path).settled["a"].name == "dog"


@pytest.mark.parametrize(
    ("line", "message"),
    [("<<<<<<< HEAD", "line 2 is damaged"), (json.dumps({"format": 2}), "newer release")],
)
def test_a_damaged_or_newer_file_is_refused_and_left_alone(tmp_path, line, message):
    Log(tmp_path).add([says("A", "cat")])
    (file,) = tmp_path.rglob("*.jsonl")
    file.write_text(content := f"{file.read_text()}{line}\n")
    with pytest.raises(DataError, match=message):
        Log(tmp_path).add([says("A", "dog")])
    assert file.read_text() == content
