import pytest

from ida.studies.report.claims import Claim, Comparison, judge_claims

LEAD = {"ida": 5, "ida/fc7": 5, "ida/fc6": 3}


def as_the_paper_says(planned):
    rate, ours = planned.task.colour_rate, planned.method == "ida"
    accuracy = (
        70 + 4 * planned.task.seed + LEAD.get(planned.method, 0) * (1 + planned.task.seed / 100)
    )
    if rate and not ours:
        accuracy -= 30 * rate
    metrics = {"target_accuracy": accuracy}
    if planned.task.unseen:
        metrics["unseen_accuracy"] = accuracy
    if "bound" in planned.analyses:
        metrics |= {"a_distance": 1.0 if ours else 1.5, "joint_error": 3.5 if ours else 3.0}
    return metrics


def verdicts(results):
    return [claim.verdict for claim in judge_claims(results)]


def test_the_interval_is_students_on_the_paired_differences():
    # Differences 1, 2, 3: mean 2, standard error 1 / sqrt(3), and t(0.975, 2) = 4.303.
    wide = Comparison("", [(11, 10), (52, 50), (93, 90)])
    assert wide.interval == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)


@pytest.mark.parametrize(
    ("differences", "floor", "verdict"),
    [
        ((2, 3, 4), 0, "held"),
        ((1, 2, 3), 0, "not shown"),
        ((0, 0, 0), 0, "not shown"),
        ((-1, -2, -3), 0, "not shown"),
        ((-2, -3, -4), 0, "failed"),
        ((1, 2, 3), -1, "held"),
        ((-2, -3, -4), -1, "not shown"),
    ],
)
def test_only_an_interval_wholly_on_one_side_decides(differences, floor, verdict):
    assert Comparison("", [(d, 0) for d in differences], floor).verdict == verdict


def test_a_claim_is_as_weak_as_its_weakest_comparison():
    held, level, failed = (Comparison("", [(d, 0)] * 2) for d in (1, 0, -1))
    assert Claim("", "", [held, level]).verdict == "not shown"
    assert Claim("", "", [level, failed]).verdict == "failed"


def test_each_claim_holds_on_results_like_the_papers(made_up_results):
    assert verdicts(made_up_results("office", as_the_paper_says)) == [
        *["held"] * 5,
        "not run",
        "held",
    ]
    assert verdicts(made_up_results("layers", as_the_paper_says))[5] == "held"


def test_each_claim_fails_on_the_opposite_results(made_up_results):
    def opposite(planned):
        return {metric: 100 - value for metric, value in as_the_paper_says(planned).items()}

    assert verdicts(made_up_results("office", opposite)) == [*["failed"] * 5, "not run", "failed"]
    assert verdicts(made_up_results("layers", opposite))[5] == "failed"


def test_one_seed_decides_nothing_and_a_missing_method_is_not_run(made_up_results):
    one_seed = made_up_results("office", as_the_paper_says, seeds=[0])
    assert set(verdicts(one_seed)) == {"too few pairs", "not run"}
    assert set(verdicts(made_up_results("office", as_the_paper_says, methods="ida"))) == {"not run"}
    two_layers = made_up_results("layers", as_the_paper_says, methods="ida/fc6,ida/fc7")
    assert verdicts(two_layers)[5] == "not run"


def test_a_method_that_is_at_chance_throughout_does_not_resist_the_colour(made_up_results):
    def score(planned):
        flat = planned.method == "ida"
        return {"target_accuracy": 50 if flat else 100 - 40 * planned.task.colour_rate}

    claim = judge_claims(made_up_results("office", score, experiments="colored"))[3]
    assert [(c.difference, c.verdict) for c in claim.comparisons] == [(20, "held"), (-10, "failed")]
    assert claim.verdict == "failed"


def test_a_lower_a_distance_does_not_count_at_a_higher_joint_error(made_up_results):
    def score(planned):
        ours = planned.method == "ida"
        return {"a_distance": 1.0 if ours else 1.5, "joint_error": 4.5 if ours else 3.0}

    claim = judge_claims(made_up_results("office", score))[4]
    assert [comparison.verdict for comparison in claim.comparisons] == ["held", "failed"]
