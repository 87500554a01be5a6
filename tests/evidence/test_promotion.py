import pytest

from ida.evidence.promotion import label_free_checks

TAGS = {
    "classes": '["a", "b", "c"]',
    "target_digest": "t",
    "backbone": "none",
    "weights_digest": "none",
    "score_name": "score",
    "scoring_version": "1",
    "score": "1.0",
    "verdict": "unsure",
    "estimated_accuracy": "70",
    "holdout_accuracy": "90",
    "holdout_images": "30",
    "holdout_baseline": "34",
}


@pytest.mark.parametrize(
    ("changes", "failure"),
    [
        ({}, None),
        ({"holdout_accuracy": "87"}, None),
        ({"holdout_accuracy": "86.9", "score": "5"}, "may be 3 points below the champion's 90.0"),
        ({"score": "0.99"}, "must reach the champion's 1.0000"),
        ({"holdout_accuracy": "49", "holdout_baseline": "1"}, "must reach 50.0 % with 3 classes"),
        ({"holdout_baseline": "80"}, "interval starts at 73.5 %, and must lie above the 80.0"),
        ({"verdict": "likely-bad"}, "likely-bad, with 70 % estimated"),
        ({"verdict": "likely-bad", "measured_accuracy": "33"}, "likely-bad, with 33 % measured"),
    ],
)
def test_each_label_free_check_can_refuse(changes, failure):
    failed = [str(c) for c in label_free_checks(TAGS | changes, TAGS) if c.passed is False]
    assert [failure in line for line in failed] == ([True] if failure else [])


@pytest.mark.parametrize("key", ["target_digest", "backbone", "scoring_version"])
def test_scores_are_compared_only_like_with_like(key):
    checks = label_free_checks(TAGS | {"score": "0", key: "other"}, TAGS)
    assert all(check.passed is not False for check in checks)
    assert str(checks[-1]).startswith("note: it was not compared with the champion")
