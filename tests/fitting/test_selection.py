from types import SimpleNamespace

import pytest

from ida.evidence.scores import SELECTION_SCORE
from ida.project.fitting.selection import candidate_methods, select


def test_ida_is_a_candidate_only_where_the_backbone_trains():
    assert candidate_methods("auto", "fc7") == ("self-training",)
    assert candidate_methods("auto", "pixels") == ("source", "ida", "ida-plus")
    assert candidate_methods("ida/kl", "fc7") == ("ida/kl",)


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
    name, reason = select(
        {k: SimpleNamespace(scores={SELECTION_SCORE: v}) for k, v in scores.items()}
    )
    assert name == chosen
    assert reason.startswith(f"chose {chosen}") and why in reason
    assert f"source {source:.3f}, ida-plus 0.800" in reason
