import pytest

from benchmarks.score_ranking import ranking, read_runs, tables
from ida.evidence.scores import SCORES


def test_a_score_is_judged_within_each_task(tmp_path):
    # The score orders the first task rightly and the second backwards, at a loss of 30 points.
    runs = [
        *[("a->b", "source", 50, 1), ("a->b", "dann", 60, 2), ("a->b", "ida", 70, 3)],
        *[("b->a", "source", 90, 4), ("b->a", "dann", 80, 5), ("b->a", "ida", 60, 6)],
        ("a->b", "auto", 0, 9),
    ]
    lines = ["experiment,task,method,seed,metric,value"]
    for task, method, accuracy, score in runs:
        values = {
            "target_accuracy": accuracy,
            **dict.fromkeys([*SCORES, "calibration_error"], score),
        }
        lines += [f"one-to-one,{task},{method},0,{name},{value}" for name, value in values.items()]
    path = tmp_path / "results.csv"
    path.write_text("\n".join(lines))

    assert ranking(read_runs(path), "bnm") == pytest.approx((0, 15, 30))
    assert "`bnm` | 0.00 | 15.0 | 30.0 |" in tables([path])
    assert "| one-to-one | `ida` | 4.5 |" in tables([path])
