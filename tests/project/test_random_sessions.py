"""Whatever a user does, in any order: no answer is lost, none reaches another image, and no check
answer trains."""

import csv
import itertools
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from PIL import Image

import ida
from ida.errors import DataError
from ida.files import file_digest
from ida.project.project import Project
from ida.workspace import Workspace

CLASSES = ("flat", "upright")
_WRITES = ("os.rename", "os.remove", "os.link", "sqlite3.connect")


def killed_at(write, action):
    """Run it in a child that dies, with no clean-up, just before that write."""
    if not (child := os.fork()):
        writes = itertools.count()
        sys.addaudithook(
            lambda event, _: event in _WRITES and next(writes) == write and os._exit(9)
        )
        try:
            action()
        finally:
            os._exit(0)
    os.waitpid(child, 0)


class Session(RuleBasedStateMachine):
    template = None

    def __init__(self):
        super().__init__()
        home = Path(mkdtemp(dir=self.template.parent)) / "home"
        os.chdir(shutil.copytree(self.template, home, symlinks=True))
        self.folder, self.target, self.numbers = Path("out"), Path("b"), itertools.count(100)
        self.given, self.roles, self.tables = {}, {}, {}

    def images(self):
        return sorted(self.target.iterdir())

    @rule(check=st.booleans(), count=st.integers(1, 4))
    def ask(self, check, count):
        with suppress(DataError):  # nothing is left to ask
            asked = ida.label(self.folder, count, check=check)
            digests = [file_digest(path) for path in asked.paths]
            assert self.roles.keys().isdisjoint(digests)
            self.roles |= dict.fromkeys(digests, "check" if check else "train")
            self.tables[asked.table.name] = dict(zip(asked.paths, digests, strict=True))
            self.written = getattr(self, "written", {}) | {asked.table.name: {}}

    @rule(name=st.sampled_from(["to-label.csv", "to-check.csv"]), data=st.data())
    def answer(self, name, data):
        """Fill in or correct some rows, however long ago they were asked."""
        if name not in self.tables:
            return
        for path, digest in self.tables[name].items():
            label = data.draw(st.sampled_from([*CLASSES, None]))
            if label and label != self.written[name].get(path):
                self.given[digest] = self.written[name][path] = label
        with open(self.folder / name, "w", newline="") as file:
            rows = [(path, self.written[name].get(path)) for path in self.tables[name]]
            csv.writer(file).writerows([("path", "label"), *rows])

    @rule(data=st.data())
    def change(self, data):
        if self.given:
            digest = data.draw(st.sampled_from(sorted(self.given)))
            self.given[digest] = CLASSES[self.given[digest] == "flat"]
            Project(self.folder, Workspace()).answer_all({digest: self.given[digest]})

    @rule(what=st.sampled_from(["project", "target", "names"]))
    def move(self, what):
        if what == "project":
            self.folder = self.folder.rename(f"out{next(self.numbers)}")
        elif what == "names":
            files = self.images()
            aside = [file.rename(file.with_suffix(".aside")) for file in files]
            for old, new in zip(aside, [*files[1:], files[0]], strict=True):
                old.rename(new)
        else:
            ida.adapt(self.folder)
            self.target = self.target.rename(f"b{next(self.numbers)}")
            ida.adapt(self.folder)

    @rule(step=st.integers(2, 5))
    def replace(self, step):
        for file in self.images()[1::step]:
            pixels = np.random.default_rng(next(self.numbers)).integers(0, 255, (32, 32, 3), "u1")
            Image.fromarray(pixels).save(file)

    @rule()
    def adapt(self):
        ida.adapt(self.folder)
        present = {file_digest(file) for file in self.images()}
        learned = Project(self.folder, Workspace()).fitted.run.labels.classes
        taught = {d: label for d, label in self.given.items() if self.roles[d] == "train"}
        assert learned == {digest: taught[digest] for digest in present & taught.keys()}
        checks = [digest for digest, role in self.roles.items() if role == "check"]
        assert not ida.load(self.folder).seen.holds(checks).any()

    @rule(write=st.integers(0, 90))
    def kill(self, write):
        killed_at(write, lambda: ida.adapt(self.folder))

    @invariant()
    def the_answers_are_those_given(self):
        stored = {answer.digest: answer[2:4] for answer in ida.answers(self.folder)}
        assert stored == {d: (label, self.roles[d]) for d, label in self.given.items()}

    def teardown(self):
        self.adapt()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_no_order_of_steps_loses_or_misplaces_an_answer(
    tmp_path, monkeypatch, draw_domain, tiny_siglip
):
    (home := tmp_path / "template").mkdir()
    monkeypatch.chdir(home)
    draw_domain(Path("a"), 0), Path("b").mkdir()
    for number, file in enumerate(sorted(draw_domain(Path("c"), 1, count=15).rglob("*.png"))):
        file.rename(f"b/{number:02}.png")
    ida.adapt("a", "b", "out", weights=tiny_siglip)
    Session.template = home
    how = {"deadline": None, "derandomize": True, "suppress_health_check": list(HealthCheck)}
    rounds = settings(max_examples=5, stateful_step_count=16, phases=[Phase.generate], **how)
    run_state_machine_as_test(Session, settings=rounds)
