import pytest

from ida.fitting.selection import select


@pytest.mark.parametrize(
    ("source", "chosen", "why"),
    [
        (0.5, "ida-plus", "agree best"),
        (0.805, "ida-plus", "source does not clearly lead"),
        (0.82, "source", "agree best"),
    ],
)
def test_the_choice_and_its_reason(source, chosen, why):
    scores = {"source": source, "ida-plus": 0.8}
    name, reason = select(scores)
    assert name == chosen
    assert reason.startswith(f"auto chose {chosen}") and why in reason
    assert f"source {source:.3f}, ida-plus 0.800" in reason
