import pytest

from pipelines.parameters import list_of, settings_of


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("steps=3 ida.margin=5", {"steps": 3, "ida.margin": 5}),
        ("seeds=[0, 1] steps=3", {"seeds": [0, 1], "steps": 3}),
        ('about="a blood cell" steps=3', {"about": "a blood cell", "steps": 3}),
        ("'about=a blood cell' \"steps=3\"", {"about": "a blood cell", "steps": 3}),
        ("about=it's names=o'hara.csv", {"about": "it's", "names": "o'hara.csv"}),
        ("ida={margin: 5}", {"ida": {"margin": 5}}),
        (["about=a blood cell"], {"about": "a blood cell"}),
    ],
)
def test_settings_are_read_as_typed(typed, expected):
    assert settings_of(typed) == expected


def test_lists_are_read_as_typed():
    found = [list_of(typed) for typed in (0, "[0, 1]", '["a->b", c]', "a,b", [0], None, "")]
    assert found == [["0"], ["0", "1"], ["a->b", "c"], ["a", "b"], [0], [], []]
