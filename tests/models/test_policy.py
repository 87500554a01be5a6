import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from ida.cli import app
from ida.models.onnx_export import export_onnx
from ida.models.runner import open_session
from ida.models.saved import load_model, write_model
from tests.models.conftest import certified
from tests.projects import read_rows


def predicted(model, rows, folder, *options):
    write_model(model, folder / "model")
    np.save(folder / "rows.npy", rows)
    words = ["predict", *(str(folder / name) for name in ("model", "rows.npy"))]
    done = CliRunner().invoke(app, [*words, "--out", str(folder / "p.csv"), *options])
    assert done.exit_code == 0, done.exception
    return read_rows(folder / "p.csv")


def test_unknown_is_said_unless_the_caller_turns_it_off(open_set, tmp_path):
    model, rows = open_set
    assert model.predict(rows[:2]) == ["a", "unknown"]
    assert (
        model.predict(rows[:2], unknown=False) == model.predict(rows[:2], threshold=9) == ["a"] * 2
    )
    table = predicted(model, rows[:2], tmp_path)
    assert [row["label"] for row in table] == ["a", "unknown"]
    assert list(table[0]) == ["path", "label", "confidence"]
    assert predicted(model, rows, tmp_path, "--no-unknown")[1]["label"] == "a"
    assert predicted(model.with_policy(unknown=False), rows, tmp_path)[1]["label"] == "a"


def test_a_certified_model_defers_alike_in_python_the_table_and_onnx(open_set, tmp_path):
    model, rows = certified(open_set[0], 0.3), open_set[1]
    assert model.predict(rows) == ["a", "unknown", None]
    table = predicted(model, rows, tmp_path)
    assert list(table[0]) == ["path", "label", "confidence", "guesses"]
    assert [row["label"] for row in table] == ["a", "unknown", ""]
    guesses = table[2]["guesses"].split("|")
    assert len(guesses) == 3 and set(guesses[:2]) == {"a", "b"}
    assert predicted(model, rows, tmp_path, "--details")[2]["runner_up"] == guesses[0]

    export_onnx(model, tmp_path / "m.onnx")
    session = open_session(tmp_path / "m.onnx", False)
    decision, best = session.run(["decision", "guesses"], {"features": rows})
    assert decision.tolist() == [0, 4, -1]
    assert [model.classes[number] for number in best[2]] == guesses
    policy = json.loads(session.get_modelmeta().custom_metadata_map["policy"])
    assert policy["unknown"] and policy["certificate"]["model"] == model.digest


def test_a_certificate_holds_for_its_own_model_and_rule_alone(open_set, tmp_path, caplog):
    model, folder = certified(open_set[0], 0.3), tmp_path / "model"
    write_model(model, folder)
    assert load_model(folder).policy == model.policy and not caplog.text
    assert model.with_rule(unknown=True).policy.certificate
    assert not model.with_rule(unknown=False).policy.certificate
    hotter = replace(model, card=model.card.model_copy(update={"temperature": 2.0}))
    for changed in (hotter, model.with_policy(unknown=False), model.with_policy(defer_below=0.1)):
        write_model(changed, folder)
        policy = load_model(folder).policy
        assert policy.certificate is None and policy.defer_below
    assert caplog.text.count("its proven error does not hold") == 3


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",a,", ",b,"),
        lambda text: "\ufeff" + text.replace(",", ";").replace("confidence", "confidence;note"),
    ],
)
def test_an_edited_table_is_kept_and_an_untouched_one_is_replaced(edit, open_set, tmp_path, caplog):
    first = predicted(*open_set, tmp_path)
    assert predicted(*open_set, tmp_path) == first and len(list(tmp_path.glob("*.csv"))) == 1
    (tmp_path / "p.csv").write_text(edited := edit((tmp_path / "p.csv").read_text()))
    assert predicted(*open_set, tmp_path) == first
    assert (tmp_path / "p-1.csv").read_text() == edited and "p-1.csv" in caplog.text
