"""Whatever people do, in any order and in any copy: no answer is lost or reaches another picture,
no check answer trains, and the records alone give the same predictions."""

import itertools
import os
import shutil
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import ida
from ida.errors import DataError
from ida.files import file_digest
from tests.projects import (
    answer_in_the_app,
    commit,
    delete_derived,
    git,
    predicted,
    read_rows,
    write_rows,
)

CLASSES = ("bent", "flat", "upright")
OWNER, COLLEAGUES = "owner", ("first", "second")
_WRITES = ("os.rename", "os.remove", "os.link", "fcntl.flock")


def in_a_child(action, killed_at=None):
    """It dies, with no clean-up, just before that write. Return what waits for its exit code."""
    if not (child := os.fork()):
        writes, code = itertools.count(), 1
        sys.addaudithook(lambda e, _: e in _WRITES and next(writes) == killed_at and os._exit(9))
        try:
            action()
            code = 0
        finally:
            os._exit(code)
    return lambda: os.waitpid(child, 0)[1]


@dataclass
class Copy:
    folder: Path
    deeds: dict = field(default_factory=dict)
    """By their order: what was done here, or was merged in."""
    tables: dict = field(default_factory=dict)
    """For each table of `ida label`: each row's picture, label and id, by path."""
    batches: set = field(default_factory=lambda: {"b"})

    def names(self):
        renames = (deed[1:] for _, deed in sorted(self.deeds.items()) if deed[0] == "rename")
        return dict(zip(CLASSES, CLASSES, strict=True)) | dict(renames)

    def answers(self, overruled=False):
        """Each labeller's class name for each picture."""
        given, names = [], self.names()
        for _, (kind, *deed) in sorted(self.deeds.items()):
            if kind == "withdraw":
                given = [answer for answer in given if answer[2] != deed[0]]
            elif kind != "rename":
                given.append((kind, *deed))
        found = {}
        for kind, picture, labeller, original in given:
            if kind == "review" and not overruled:
                found = {key: name for key, name in found.items() if key[0] != picture}
            found[picture, labeller] = names[original]
        return found

    def settled(self):
        votes = {}
        for (picture, _), name in self.answers().items():
            votes.setdefault(picture, Counter())[name] += 1
        return {p for p, own in votes.items() if 2 * max(own.values()) > own.total()}


class Session(RuleBasedStateMachine):
    template = None

    def __init__(self):
        super().__init__()
        home = Path(mkdtemp(dir=self.template.parent)) / "home"
        os.chdir(shutil.copytree(self.template, home, symlinks=True))
        self.target, self.numbers = Path("b"), itertools.count(100)
        self.copies = [Copy(Path("out"))]
        self.pictures = {}
        """What each file that has ever lain here shows, by its digest."""
        self.look()

    @property
    def here(self):
        return self.copies[0]

    def images(self):
        return sorted(self.target.iterdir())

    def look(self):
        for file in self.images():
            with Image.open(file) as image:
                self.pictures[file_digest(file)] = hash(image.tobytes())

    def did(self, *deed):
        self.here.deeds[next(self.numbers)] = deed

    def gave(self, kind, picture, labeller, name):
        if kind == "review" or self.here.answers(overruled=True).get((picture, labeller)) != name:
            original = next(c for c, own in self.here.names().items() if own == name)
            self.did(kind, picture, labeller, original)

    def some_name(self, data):
        return data.draw(st.sampled_from(sorted(set(self.here.names().values()))))

    def noise(self, file):
        pixels = np.random.default_rng(next(self.numbers)).integers(0, 255, (32, 32, 3), "u1")
        Image.fromarray(pixels).save(file)

    @rule(check=st.booleans(), count=st.integers(1, 4), data=st.data())
    def ask(self, check, count, data):
        with suppress(DataError):  # nothing is left to ask
            table = ida.label(self.here.folder, count, check=check).table
            rows = [
                row for row in read_rows(table) if Path(row["path"]).parent.name == self.target.name
            ]
            shown = {r["path"]: [self.pictures[file_digest(r["path"])], "", r["id"]] for r in rows}
            self.here.tables[table.name] = shown
            self.answer(table.name, data)

    @rule(name=st.sampled_from(["to-label.csv", "to-check.csv"]), data=st.data())
    def answer(self, name, data):
        """Fill in or correct some rows, however long ago they were asked."""
        if not (rows := self.here.tables.get(name)):
            return
        for row in rows.values():
            if data.draw(st.booleans()) and (label := self.some_name(data)) != row[1]:
                row[1] = label
                self.gave("answer", row[0], OWNER, label)
        cells = [(path, *row[1:]) for path, row in rows.items()]
        write_rows(self.here.folder / name, cells, ("path", "label", "id"))

    @rule(labeller=st.sampled_from(COLLEAGUES), data=st.data())
    def hand_over(self, labeller, data):
        labels = {file: self.some_name(data) for file in self.images()[:4]}
        ida.adapt(self.here.folder, labels=labels, labeller=labeller)
        for file, name in labels.items():
            self.gave("answer", self.pictures[file_digest(file)], labeller, name)

    @rule(data=st.data())
    def review(self, data):
        there = {self.pictures[file_digest(file)] for file in self.images()}
        if ids := [a.id for a in ida.answers(self.here.folder) if self.pictures[a.id] in there]:
            image, name = data.draw(st.sampled_from(ids)), self.some_name(data)
            answer_in_the_app(self.here.folder, {image: name})
            self.gave("review", self.pictures[image], OWNER, name)

    @rule(labeller=st.sampled_from(COLLEAGUES))
    def withdraw(self, labeller):
        if any(own == labeller for _, own in self.here.answers(overruled=True)):
            ida.answers(self.here.folder, withdraw=labeller)
            self.did("withdraw", labeller)

    @rule(merge=st.booleans(), data=st.data())
    def rename(self, merge, data):
        names = self.here.names()
        old, new = self.some_name(data), f"class{next(self.numbers)}"
        if merge:
            old, new = names["bent"], names["flat"]
        ida.classes(self.here.folder, rename={old: new})
        for original in (original for original in CLASSES if names[original] == old):
            self.did("rename", original, new)

    @rule(what=st.sampled_from(["project", "target", "names"]))
    def move(self, what):
        if what == "project":
            self.here.folder = self.here.folder.rename(f"out{next(self.numbers)}")
        elif what == "names":
            files = self.images()
            aside = [file.rename(file.with_suffix(".aside")) for file in files]
            for old, new in zip(aside, [*files[1:], files[0]], strict=True):
                old.rename(new)
        else:
            self.adapt_all()
            self.target = self.target.rename(f"b{next(self.numbers)}")
            self.adapt_all()

    def adapt_all(self):
        for copy in self.copies:
            ida.adapt(copy.folder)

    @rule(step=st.integers(2, 5))
    def replace(self, step):
        for file in self.images()[1::step]:
            self.noise(file)
        self.look()

    @rule()
    def edit_metadata(self):
        (note := PngInfo()).add_text("Rating", str(next(self.numbers)))
        for file in self.images():
            with Image.open(file) as image:
                image.load()
            image.save(file, pnginfo=note)
        self.look()

    @rule()
    def clone_or_switch(self):
        if len(self.copies) == 1:
            commit(self.here.folder)
            git(".", "clone", self.here.folder, folder := Path(f"out{next(self.numbers)}"))
            git(folder, "config", "user.name", OWNER)
            self.copies.append(Copy(folder, dict(self.here.deeds), {}, set(self.here.batches)))
        self.copies.reverse()

    @rule()
    def merge(self):
        for other in self.copies[1:]:
            commit(self.here.folder), commit(other.folder)
            git(self.here.folder, "pull", "--no-rebase", other.folder.absolute(), "main")
            self.here.deeds |= other.deeds
            self.here.batches |= other.batches

    @rule()
    def two_at_once(self):
        first, second = (Path(f"week{next(self.numbers)}") for _ in range(2))
        for week in (first, second):
            week.mkdir(), self.noise(week / "0.png")
        running = [
            in_a_child(lambda: ida.refresh(self.here.folder, first)),
            in_a_child(lambda: ida.adapt(self.here.folder, more_targets=second)),
        ]
        assert [wait() for wait in running] == [0, 0]
        self.here.batches |= {first.name, second.name}

    @rule(write=st.integers(0, 90))
    def kill(self, write):
        in_a_child(lambda: ida.adapt(self.here.folder), write)()

    @rule()
    def adapt(self):
        model = ida.adapt(self.here.folder).model
        assert set(model.classes) == set(self.here.names().values())
        assert {batch.name for batch in ida.status(self.here.folder).batches} == self.here.batches
        there = {self.pictures[file_digest(file)] for file in self.images()}
        for answer in ida.answers(self.here.folder):
            picture, trained = (
                self.pictures[answer.id],
                model.training_index.holds([answer.id]).all(),
            )
            may_train = answer.role == "train" and picture in self.here.settled()
            assert trained == may_train or (may_train and picture not in there)
            assert not (trained and answer.origin == "check")

    @invariant()
    def the_answers_are_those_given(self):
        stored = ida.answers(self.here.folder)
        assert {(self.pictures[a.id], a.labeller): a.label for a in stored} == self.here.answers()

    def teardown(self):
        if sys.exception():
            return
        self.merge(), self.the_answers_are_those_given(), self.adapt()
        before = predicted(self.here.folder)
        delete_derived(self.here.folder)
        self.adapt()
        assert predicted(self.here.folder) == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_no_order_of_steps_loses_or_misplaces_an_answer(
    tmp_path, monkeypatch, draw_domain, tiny_siglip
):
    (home := tmp_path / "template").mkdir()
    monkeypatch.chdir(home)
    draw_domain(Path("a"), 0, classes=CLASSES), Path("b").mkdir(), Path("out").mkdir()
    for number, file in enumerate(sorted(draw_domain(Path("c"), 1, count=15).rglob("*.png"))):
        file.rename(f"b/{number:02}.png")
    git("out", "init", "--initial-branch", "main")
    git("out", "config", "user.name", OWNER)
    ida.adapt("a", "b", "out", weights=tiny_siglip)
    Path("out/.ida-homes.json").unlink()
    Session.template = home
    examples = int(os.environ.get("IDA_TEST_SESSIONS", 6))
    how = {"deadline": None, "derandomize": True, "suppress_health_check": list(HealthCheck)}
    how |= {"max_examples": examples, "stateful_step_count": 24, "phases": [Phase.generate]}
    run_state_machine_as_test(Session, settings=settings(**how))
