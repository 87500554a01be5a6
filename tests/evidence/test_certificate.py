from dataclasses import replace

import numpy as np
import pytest
import torch

from ida.data.inputs import from_arrays
from ida.data.training_index import TrainingIndex
from ida.errors import DataError, SettingsError
from ida.evidence import risk
from ida.evidence.certificate import certify, fewest_answers
from ida.evidence.scoring import score
from tests.drawn import reader

MODEL = reader("ab", 16)


def sample(count, error, seed=0):
    """The model says 'a' with a margin that rises with u, and is wrong with `error(u)`."""
    generator = np.random.default_rng(seed)
    rows, u = generator.normal(size=(count, 16)), generator.random(count)
    rows[:, 0], rows[:, 1] = 0.1 + 4 * u, 0
    wrong = generator.random(count) < error(u)
    return from_arrays("check", rows).with_labels(np.where(wrong, "b", "a").tolist())


def attempt(labelled, max_error=10, number=0, model=MODEL):
    target_x = torch.from_numpy(sample(400, np.zeros_like, 1).vectors)
    in_target = model.scores(target_x).margin
    return certify(model, labelled, max_error, in_target=in_target, attempt=number)


def test_the_threshold_stops_near_where_the_mistakes_begin_and_the_scorer_agrees():
    labelled = sample(600, lambda u: u < 0.4)
    proof = attempt(labelled)
    found = proof.certificate
    assert 57 < found.answered < 100 * 0.6 / 0.9 and found.model == MODEL.digest
    scored = score(MODEL.with_policy(defer_below=found.threshold), labelled)
    assert scored.answered == pytest.approx(found.images / 6)
    assert scored.error_of_answered == pytest.approx(100 * found.errors / found.images)
    assert all(point.proven <= point.possible for point in proof.curve)
    assert [p.proven for p in proof.curve if p.max_error == 10] == [found.answered]


def test_too_few_answers_cost_no_attempt_and_say_how_many_more():
    fewest = fewest_answers(10)
    proof = attempt(sample(20, np.zeros_like))
    assert (
        not (proof.proven or proof.charged) and f"about {proof.more_needed} more" in proof.message
    )
    assert fewest - 25 <= proof.more_needed < 3 * fewest
    assert attempt(sample(2 * fewest, np.zeros_like)).certificate.answered == 100


def test_a_model_that_errs_where_it_is_sure_needs_teaching():
    proof = attempt(sample(200, lambda u: 0.3))
    assert (proof.certificate, proof.more_needed, proof.charged) == (None, None, True)
    assert "needs teaching first" in proof.message


def test_skips_count_as_wrong_only_where_they_would_be_answered():
    labelled = sample(200, np.zeros_like)

    def skipping(where):
        return labelled.with_labels(None if skip else "a" for skip in where(labelled.vectors[:, 0]))

    assert not attempt(skipping(lambda logit: logit > 3.3)).proven
    assert 70 < attempt(skipping(lambda logit: logit < 0.9)).certificate.answered < 90


def test_repeats_prove_nothing_and_chosen_images_are_refused():
    few = sample(10, np.zeros_like)
    assert not attempt(few.take([*range(10)] * 30)).proven
    seen = TrainingIndex.of(None, None, few, few.vectors, None).marked((), [few.samples[0].digest])
    with pytest.raises(DataError, match="chosen for teaching"):
        attempt(few.take(range(5)), model=replace(MODEL, training_index=seen))
    with pytest.raises(SettingsError, match="cannot be nan"):
        attempt(few, float("nan"))


def test_each_attempt_is_charged_and_all_together_risk_five_percent():
    assert 0.0499 < sum(map(risk.level, range(10_000))) < 0.05
    labelled = sample(fewest_answers(10) + 10, np.zeros_like)
    assert attempt(labelled).proven and not attempt(labelled, number=5).proven


@pytest.mark.parametrize("limit", [0.03, 0.1])
def test_nothing_passes_that_mapie_refuses_and_most_of_what_it_passes_does(limit):
    from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value as p_values

    for count in (round(10 / limit), round(40 / limit)):
        wrong = np.arange(round(count * limit))
        p = p_values(wrong / count - 1e-12 * (wrong > 0), count, limit, binary=True)[:, 0]
        own = risk.e_values(np.full_like(wrong, count), wrong, limit)
        assert (1 / own >= p).all()
        assert (own * risk.level(0) >= 1).sum() >= 0.6 * (p <= 0.05).sum()


@pytest.mark.parametrize("clean", [0, 0.25])
def test_a_person_who_looks_after_every_answer_rarely_gets_a_false_certificate(clean):
    """Past the share `clean`, the error among the answered is just over the limit everywhere."""
    generator, limit, shares = np.random.default_rng(0), 0.08, risk.SHARES
    errors = np.where(shares > clean + 0.01, 1.001 * limit * shares, 0)
    band = generator.choice(len(shares), (400, 300), p=np.diff(shares, prepend=0))
    rate = np.diff(errors, prepend=0) / np.diff(shares, prepend=0)
    answers, is_wrong = (
        band[..., None] <= np.arange(len(shares)),
        generator.random(band.shape) < rate[band],
    )
    answered, wrong = answers.cumsum(1), (answers & is_wrong[..., None]).cumsum(1)
    best = risk.proven(answered[:, ::3], wrong[:, ::3], limit, 0).max(1)
    assert np.mean((best >= 0) & (errors[best] > 0)) <= 0.05
    # A fixed-sample test of the widest threshold alone, read as often, fails this.
    from scipy.special import bdtr

    assert np.mean((bdtr(wrong[..., -1], answered[..., -1], limit) <= 0.05).any(1)) > 0.1
