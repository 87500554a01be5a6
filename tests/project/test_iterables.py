"""Every public function takes its images and labels from an iterable that can be read only once."""

from pathlib import Path

import pandas as pd
import pytest

import ida


@pytest.fixture(scope="module")
def home(tmp_path_factory, write_features):
    folder = tmp_path_factory.mktemp("iterables")
    for seed, name in enumerate(["lab", "field", "today", "checks", "fixed"]):
        write_features(folder / f"{name}.npz", seed, [30] * 3, 0.5 * bool(seed))
    return folder


@pytest.mark.parametrize("once", [iter, pd.Series])
def test_a_generator_or_a_series_does_what_a_list_does(once, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def given(name):
        return once([str(home / f"{name}.npz")])

    ida.adapt(given("lab"), given("field"), "out", register=True, name="out")
    assert ida.evaluate("out", given("checks")).images == 90
    assert ida.monitor("out", given("today")).images == 90
    assert ida.promote("out", check_set=given("checks")).outcome == "promoted"
    done = ida.refresh("out", given("today"), labels=given("fixed"))
    assert done.drift.images == 90 and len(ida.answers("out")) == 90
    files = {Path(row.path).name.partition("#")[0] for row in done.adaptation.predictions}
    assert files == {"field.npz", "today.npz", "fixed.npz"}
    assert ida.certify("out", 10, check_set=given("checks")).proven
