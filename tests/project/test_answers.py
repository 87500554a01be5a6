import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ida.errors import DataError
from ida.project.answers import Answers


def labels(answers, revision=None):
    return {digest: answer.label for digest, answer in answers.current(revision).items()}


def test_a_later_answer_supersedes_and_the_earlier_one_stays(tmp_path):
    answers = Answers(tmp_path)
    for label in ("cat", "dog", None):
        answers.add("a", label, "train")
    assert labels(answers) == {"a": "dog"} and labels(answers, 1) == {"a": "cat"}
    assert [answer.label for answer in answers.history()] == ["cat", "dog", None]
    assert answers.revision == 3


def test_a_check_answer_that_is_taken_back_counts_as_skipped(tmp_path):
    answers = Answers(tmp_path)
    answers.add("taught", "cat", "train"), answers.add("checked", "cat", "check")
    answers.retract("taught"), answers.retract("checked")
    assert labels(answers) == {"checked": None}
    assert answers.roles() == {"taught": "train", "checked": "check"}


@pytest.mark.parametrize("text", ["007", "1e3", "'); DROP TABLE answers; --", "猫\n", "caf\udce9"])
def test_text_stays_text(tmp_path, text):
    Answers(tmp_path).add("0" * 64, text, "train", path=text)
    assert Answers(tmp_path).history()[0][:3] == ("0" * 64, text, text)


def test_processes_that_answer_at_once_lose_nothing(tmp_path):
    script = (
        "import sys, pathlib; from ida.project.answers import Answers\n"
        "answers = Answers(pathlib.Path(sys.argv[1]))\n"
        "for n in range(40): answers.add(f'{sys.argv[2]}{n}', 'x', 'train')"
    )
    running = [subprocess.Popen([sys.executable, "-c", script, tmp_path, own]) for own in "abc"]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert set(labels(Answers(tmp_path))) == {f"{own}{n}" for own in "abc" for n in range(40)}


def test_a_damaged_or_newer_file_is_refused_and_left_alone(tmp_path):
    (answers := Answers(tmp_path)).add("a", "cat", "train")
    with closing(sqlite3.connect(answers.file)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(DataError, match="newer release"):
        answers.add("b", "dog", "train")
    answers.file.write_bytes(b"no database" * 100)
    with pytest.raises(DataError, match="restore it from a backup"):
        answers.add("b", "dog", "train")
    assert answers.file.read_bytes() == b"no database" * 100
