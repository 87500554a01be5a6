"""What corrections, slips, new classes and rare ones do to a fit."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from ida.adapting import Adapter, Answers, constants
from ida.adapting.answers import NONE_OF_THESE
from ida.adapting.corrections import correction_count
from ida.adapting.parent import Parent
from ida.adapting.process import Process
from ida.adapting.queries import choose
from ida.adapting.slips import trust_in
from tests.clusters import answers, clusters, share_right


def volunteered(truth, rows):
    given = answers(truth, rows)
    return Answers.asked(given)._replace(volunteered=given >= 0)


def recalls(fit, truth):
    return truth.bincount((fit.logits.argmax(1) == truth).float()) / truth.bincount()


def trust_of(fit, rows):
    return fit.posterior.trust[fit.sample.rows.argsort()][rows]


def test_true_corrections_of_mistakes_that_look_like_the_rest_cost_nothing():
    source, labels, images, looks = clusters([40] * 3, [400] * 3)
    (target, fresh), wrong = (images[::2], images[1::2]), torch.arange(0, 600, 7)
    truth = looks[::2].index_copy(0, wrong, (looks[::2][wrong] + 1) % 3)
    adapter = Adapter(source, labels, target, 3)
    assert share_right(adapter.fit(volunteered(truth, wrong)), fresh, looks[1::2]) > 0.99
    # The same answers to the model's own questions are a fair sample, and overrule it.
    assert share_right(adapter.fit(answers(truth, wrong)), fresh, looks[1::2]) < 0.1


def test_corrections_mend_a_class_that_is_wrong_throughout():
    source, labels, target, looks = clusters([40] * 4, [40] * 4)
    truth = torch.tensor([1, 0, 2, 3])[looks]
    fit = Adapter(source, labels, target, 4).fit(volunteered(truth, range(80)))
    assert share_right(fit, target, truth) == 1


@pytest.mark.parametrize(
    ("said", "count"), [([1] * 6, 6), ([0] + [1] * 5, 3), ([0, 0, 1, 1, 1, 1], 0), ([0] * 6, 0)]
)
def test_answers_that_agree_with_the_model_show_that_no_mistakes_were_picked(said, count):
    assert correction_count(torch.zeros(6), torch.tensor(said)) == count


def test_a_new_class_keeps_its_images_from_one_answer_to_the_next():
    source, labels, target, truth = clusters([30] * 4, [40] * 5, noise=1)
    adapter = Adapter(source, labels, target, 4)
    for count in range(1, 6):
        fit = adapter.fit(answers(truth, range(160, 160 + count)), 5)
        assert recalls(fit, truth).min() >= 0.95


def test_a_slip_is_doubted_and_listed_until_a_person_confirms_it():
    source, labels, target, truth = clusters([30] * 4, [40] * 4)
    given, adapter = answers(truth, range(0, 160, 8)), Adapter(source, labels, target, 4)
    given[8] = 3
    fit = adapter.fit(given)
    ((row, likelier, chance),) = fit.contradicted()
    assert (row, likelier) == (8, 0) and chance > 0.5
    assert share_right(fit, target, truth) == 1
    confirmed = adapter.fit(Answers.asked(given)._replace(confirmed=torch.arange(160) == 8))
    assert trust_of(confirmed, 8) == 1 and not confirmed.contradicted()


def test_one_wrong_none_of_these_takes_a_few_neighbours_and_no_other_class():
    source, labels, target, truth = clusters([30] * 4, [40] * 4)
    given = answers(truth, range(0, 160, 8)).index_fill(0, torch.tensor(8), NONE_OF_THESE)
    fit = Adapter(source, labels, target, 4).fit(given)
    taken = fit.sample.rows[fit.suspicion.none > 0.5]
    assert len(taken) <= 5 and not truth[taken].any()


def test_trust_follows_bayes_rule():
    # Twenty answers that are borne out keep the labeller's rate of slips near the usual one.
    agreement = torch.tensor([0.5] + [0.95] * 20)
    trust = trust_in(Answers.asked(torch.zeros(21)), agreement, rivals=4)
    slips = (20 * constants.SLIPS + float((1 - trust).sum())) / 41
    assert trust[0] == pytest.approx((1 - slips) / (1 - slips + slips / 4), abs=1e-4)


def test_a_labeller_who_is_often_contradicted_is_trusted_less_on_the_same_evidence():
    agreement = torch.tensor([0.05] + [0.99] * 20 + [0.05] + [0.99, 0.001] * 10)
    both = Answers.asked(torch.zeros(42))._replace(labellers=torch.arange(42) // 21)
    careful, careless = trust_in(both, agreement, rivals=2)[[0, 21]]
    assert careless < 0.5 < careful


def test_a_held_out_answer_does_not_vouch_for_itself():
    source, labels, target, truth = clusters([30] * 3, [20] * 3)
    sample = Adapter(source, labels, target, 3).fit().sample
    prior, rows = torch.zeros(60, 3), torch.arange(12)
    told, weights = truth[sample.rows[:12]], torch.ones(12)
    other = told.index_copy(0, torch.tensor(0), (told[:1] + 1) % 3)
    first, second = (
        Process(sample, prior, rows, own).held_out(weights, 12) for own in (told, other)
    )
    torch.testing.assert_close(first[0], second[0])
    assert first.argmax(1).equal(told) and not first.allclose(second, atol=0.01)


def test_answers_for_the_common_classes_do_not_cost_the_rare_ones(monkeypatch):
    source, labels, target, truth = clusters([3] * 8, [600, 200] + [4] * 6, noise=1.3)
    adapter, told = Adapter(source, labels, target, 8), answers(truth, range(0, 800, 10))
    found = recalls(adapter.fit(told), truth)
    monkeypatch.setattr(constants, "BALANCE", 0)
    monkeypatch.setattr(constants, "TAUGHT_SOURCE", 0)
    assert found[:2].min() > 0.97
    assert found[2:].mean() > recalls(adapter.fit(told), truth)[2:].mean() + 0.25


def test_questions_go_to_strange_images_of_which_the_model_is_sure(monkeypatch):
    source, labels, target, truth = clusters([40] * 6, [100] * 6 + [30])
    fit, everything = Adapter(source, labels, target, 6).fit(), truth >= 0
    sure = fit.posterior._replace(logits=9.0 * F.one_hot(fit.posterior.logits.argmax(1), 7))
    fit = replace(fit, posterior=sure)
    assert truth[choose(fit, 1, everything, ~everything)] == 6
    monkeypatch.setattr(constants, "CURIOSITY", 0)
    assert truth[choose(fit, 1, everything, ~everything)] != 6


@pytest.mark.parametrize("has_drifted", [False, True])
def test_a_fit_from_a_parent_keeps_what_only_its_head_knows(has_drifted):
    # The classes differ in one quiet direction, which the stand-ins for its source have lost.
    source, labels, target, _ = clusters([50] * 2, [150] * 2)
    target[:, 0], source[:, 0] = torch.linspace(-1, 1, 100).repeat(3), 0
    truth, weight = (target[:, 0] > 0).long(), torch.zeros(2, 48)
    weight[1, 0] = 20
    parent, told = Parent(weight, torch.zeros(2), has_drifted), answers(truth, [3])
    assert share_right(Adapter(source, labels, target, 2).fit(told), target, truth) < 0.7
    child = Adapter(source, labels, target, 2, parent=parent).fit(told)
    assert share_right(child, target, truth) > (0.85 if has_drifted else 0.97)
