import pytest

from ida.errors import IdaError, SettingsError, unknown_name
from ida.validation import Strict, validated
from ida.yaml_text import read_assignments, read_yaml


def read(folder, text):
    (folder / "a.yaml").write_text(text)
    return read_yaml(folder / "a.yaml")


def chain(levels, copies):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * copies)}]" for n in range(levels))
    return "\n".join(["a0: &a0 [x]", *lines])


def test_aliases_and_merges_are_read(tmp_path):
    found = read(tmp_path, "a: &base {steps: 5, seeds: &s [1]}\nb: {<<: *base, more: *s}")
    assert found["b"] == {"steps": 5, "seeds": [1], "more": [1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (chain(9, 9), "over 1 MiB with its aliases"),
        (chain(40, 1), "32 levels"),
        ("a: &a [*a]", "32 levels"),
        ("[" * 600, "32 levels"),
        ("a." * 40 + "a: 1", "32 levels"),
        ("a: 2024-13-45", "date, number or key"),
    ],
    ids=range(6),
)
def test_a_file_past_the_limits_is_refused(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "flag",
    ["a=" + "[" * 600, "a=" + "{a: " * 600, "a." * 5000 + "a=1", "a" * 10**6],
    ids=range(4),
)
def test_a_flag_past_the_limits_gets_a_short_message(flag):
    with pytest.raises(SettingsError) as refusal:
        read_assignments([flag])
    assert len(str(refusal.value)) < 250


def test_no_message_echoes_a_long_value():
    class Layer(Strict):
        hidden: int = 1

    with pytest.raises(SettingsError) as refusal:
        validated(Layer, {"hidden": "x" * 10**6})
    assert len(str(refusal.value)) < 400
    assert len(unknown_name("setting", "x" * 10**6, ["steps"])) < 400
    message = str(IdaError(f"Cause {'x' * 10**6} fix."))
    assert (message[:5], message[-4:], len(message)) == ("Cause", "fix.", 4003)
