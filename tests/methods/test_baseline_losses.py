"""Each baseline's formulas, on cases worked by hand."""

import math

import pytest
import torch
import torch.nn.functional as F

from ida.methods import adda, alda, bumda, cada, cdan, dada, dm_ada, gcan, jan, mcc, mdd, rtn
from ida.methods.dropout import dropout_masks, log_mean_probabilities, sampled_logits, uncertainty
from ida.methods.mstn import CentroidGap
from ida.methods.parts import (
    domain_losses,
    domain_mean,
    entropy_weights,
    five_gaussians,
    ramp,
    reverse_gradient,
    squared_mmd,
    weighted_mean,
)

LN2, LN3, SURE = math.log(2), math.log(3), 50.0


def t(*rows):
    return torch.tensor(rows, dtype=torch.float32)


def close(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected).float(), atol=1e-4, rtol=0)


def k5(distance, mean):
    return sum(math.exp(-distance / (c * mean)) for c in (0.25, 0.5, 1, 2, 4))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_dann_calls_the_source_one_and_the_target_zero():
    close(domain_losses(t(LN3, 0, LN3, 0)), [math.log(4 / 3), LN2, math.log(4), LN2])


def test_reversal_keeps_the_value_and_turns_the_gradient():
    x = t(1, 2).requires_grad_()
    total = reverse_gradient(x, 0.5).sum()
    total.backward()
    assert (total.item(), x.grad.tolist()) == (3, [-0.5, -0.5])
    assert (ramp(0), ramp(0.1)) == (0, pytest.approx(2 / (1 + math.exp(-1)) - 1))


def test_adda_inverts_the_label():
    close(adda.imitation_loss(t([LN3])), math.log(4 / 3))


def test_mmd_leaves_out_a_row_paired_with_itself():
    x = t(0, 0, 1, 1)
    close(squared_mmd((-((x[:, None] - x) ** 2)).exp()), 2 - 2 / math.e)
    # Equal domains {0, 1}: 1/e + 1/e - 2 (2 + 2/e) / 4, which is below zero.
    x = t(0, 1, 0, 1)
    close(squared_mmd((-((x[:, None] - x) ** 2)).exp()), 1 / math.e - 1)


def test_the_five_kernels_are_summed_and_survive_equal_rows():
    close(five_gaussians(t([0, 3], [3, 0])), [[5, k5(1, 1)], [k5(1, 1), 5]])
    close(five_gaussians(torch.zeros(2, 2)), torch.full((2, 2), 5))


def test_rtn_measures_the_outer_product():
    # 8 of the 12 ordered pairs are d apart and the rest 0, so m = 2 d / 3 whatever d is.
    same, split = t([1], [1], [1], [1]), t([0], [0], [1], [1])
    close(rtn.fused_mmd(same, split), 10 - 2 * k5(1, 2 / 3))
    features, logits = torch.randn(6, 3), torch.randn(6, 2)
    fused = (features[:, :, None] * logits[:, None]).flatten(1)
    expected = squared_mmd(five_gaussians(torch.cdist(fused, fused) ** 2))
    close(rtn.fused_mmd(features, logits), expected)


def test_jan_multiplies_the_kernels():
    features, apart = t([0], [0], [1], [1]), t([1, 0], [1, 0], [0, 1], [0, 1])
    close(jan.joint_mmd(features, apart), 10 - 2 * k5(1, 2 / 3) * math.exp(-2 / 1.68))
    close(jan.joint_mmd(features, torch.full((4, 2), 0.5)), 10 - 2 * k5(1, 2 / 3))


def test_cdan_reads_the_outer_product():
    layer = cdan.Multilinear(class_count=2, width=2, outputs=4)
    # Weights that copy the product's entry 2 k + d to the output of that number.
    layer.by_class.weight.data = torch.eye(4).view(4, 2, 2).transpose(0, 1).flatten(0, 1)
    close(layer(t([0.25, 0.75]), t([1, 2])), [[0.25, 0.5, 0.75, 1.5]])


def test_entropy_weights_are_normalised_within_a_domain():
    weights = entropy_weights(t([SURE, 0], [0, 0], [0, 0], [0, 0]))
    close(weights, [2, 1.5, 1.5, 1.5])
    close(domain_mean(t(7, 0, 1, 3), weights), (7 * 4 / 7 + 2) / 2)
    close(weighted_mean(t(1, 2), t(0, 0)), 0)


def test_mstn_moves_the_centroids_and_keeps_those_of_absent_classes():
    gap = CentroidGap(class_count=2, width=1, memory=0.7)
    features = t([2], [4], [1], [4]).requires_grad_()
    first = gap(features, torch.tensor([0, 1]), torch.eye(2))
    close(first, 0.045)
    close(gap.centroids[..., 0], [[0.6, 1.2], [0.3, 1.2]])
    first.backward()
    close(features.grad[:, 0], [0.09, 0, -0.09, 0])

    gap(features, torch.tensor([0, 0]), t([1, 0], [1, 0])).backward()
    moved = [[0.42 + 0.9, 1.2], [0.21 + 0.75, 1.2]]
    close(gap.centroids[..., 0], moved)
    gap.eval()(features, torch.tensor([0, 1]), torch.eye(2))
    close(gap.centroids[..., 0], moved)


def test_mstn_does_not_pull_towards_a_class_that_the_target_never_showed():
    gap = CentroidGap(class_count=2, width=1, memory=0)
    close(gap(t([2], [9], [1], [1]), torch.tensor([0, 1]), t([1, 0], [1, 0])), 0.5)


def test_gcan_normalises_the_graph():
    close(gcan.adjacency(torch.zeros(2, 3)), torch.eye(2))
    close(gcan.adjacency(t([1, 0], [1, 0])), [[2 / 3, 1 / 3], [1 / 3, 2 / 3]])
    # Edges [[2, 2], [2, 5]] have degrees 4 and 7.
    close(gcan.adjacency(t([1], [2])), [[1 / 2, 1 / 7**0.5], [1 / 7**0.5, 5 / 7]])


def test_gcan_triplets():
    scores = t([0], [1], [1.5])
    # Anchor 0: 1 - 2.25 + 1 < 0. Anchor 1: 1 - 0.25 + 1. The third has no positive.
    close(gcan.triplet_loss(scores, torch.tensor([0, 0, 1]), 1), 1.75 / 2)
    for labels in ([0, 1, 2], [0, 0, 0]):
        close(gcan.triplet_loss(scores, torch.tensor(labels), 1), 0)


def test_dropout_samples():
    samples = sampled_logits(t([1, 2]), t([1, 1], [0, 3]), t(0, 1), t([2, 0], [0, 2]))
    close(samples, [[[2, 1], [4, 13]]])
    close(log_mean_probabilities(t([[0, 0], [LN3, 0]])).exp(), [[0.625, 0.375]])
    masks = dropout_masks(100, torch.empty(1, 100))
    assert masks.unique().tolist() == [0, 2] and masks.mean() == pytest.approx(1, abs=0.05)


def test_uncertainty_is_the_entropy_of_the_mean():
    close(uncertainty(t([[SURE, 0], [0, SURE]], [[SURE, 0], [SURE, 0]])), [1, 0])


def test_bumda_weights_and_gap():
    close(bumda.adaptive_weights(t(0, 0.1, 0.9), 0.2), [1, math.exp(-0.1), 0])
    close(bumda.uncertainty_gap(t(0, 0.2, 0.5, 0.7)), 0.25)


def test_cada_attends_to_the_units_that_lower_uncertainty():
    features, slope = t([1, 1], [1, 1], [1, 1]), t([-1, 1], [-1, 1], [-1 - LN3, -1])
    close(cada.attention(features, t(0.5, 1, 0), slope), [[0.5, 0], [0, 0], [0.75, 0.25]])


def test_cada_noise_has_the_given_variance():
    logits, labels = t([LN3, 0]), torch.tensor([0])
    close(cada.aleatoric_loss(logits, t([0]), labels, 3), math.log(4 / 3))
    assert cada.with_noise(torch.zeros(1, 4000, 2), t([4])).std() == pytest.approx(2, abs=0.05)
    assert cada.aleatoric_loss(logits, t([1e6]), labels, 4000) == pytest.approx(LN2, abs=0.05)


def test_dm_ada_terms():
    close(dm_ada.prior_divergence(t([1, 0, 0, 0], [0, 0, 1, 0])), (0.5 + (math.e - 2) / 2) / 2)
    close(dm_ada.with_mixture(t([0], [1]), torch.tensor(0.8)), [[0], [1], [0.2]])
    close(dm_ada.mixture_triplet(t([0], [1], [0.4]), torch.tensor(0.8)), 0.4)
    close(dm_ada.mixture_triplet(t([0], [1], [0.4]), torch.tensor(0.2)), 0.8)
    close(dm_ada.score_loss(t(LN3), 0.8), 0.8 * math.log(4 / 3) + 0.2 * math.log(4))


def test_dm_ada_ratios_follow_beta_and_avoid_the_middle():
    ratios = torch.stack([dm_ada.draw_ratio(torch.device("cpu")) for _ in range(2000)])
    assert not ((ratios > 0.4) & (ratios < 0.6)).any()
    # Beta(2, 2) has the distribution function 3 r^2 - 2 r^3.
    assert (ratios < 0.2).float().mean() == pytest.approx(0.104, abs=0.02)


def test_alda_terms():
    first = torch.tensor([0])
    corrected = alda.corrected_labels(t([math.log(4), 9, -9]), first)
    close(corrected, [[0.8, 0.1, 0.1]])
    opposite = alda.spread(first, t([0]), 3)
    close(opposite, [[0, 0.5, 0.5]])
    close(alda.correction_losses(corrected, t([1, 0, 0])), [-math.log(0.8 * 0.9 * 0.9)])
    close(alda.correction_losses(corrected, opposite), [-math.log(0.2 * 0.1 * 0.9)])
    close(alda.unhinged_losses(corrected, t([0.95, 0.03, 0.02])), [-0.765])
    assert alda.correction_losses(t([1, 0, 0]), opposite).isfinite()


def test_dada_terms():
    close(dada.mutual_information(t(3, 3), t(3, 3)), 0)
    close(dada.mutual_information(t(1, 3), t(0, LN3)), 2 - LN2)
    close(dada.confusion_loss(t([0, 0, 0])), LN3)
    close(dada.confusion_loss(t([LN3, 0])), math.log(16 / 3) / 2)
    close(dada.ring_loss(t([1, 0], [0, 3])), 0.25)


def test_dada_critic_finds_dependence_and_no_more():
    critic = dada.Critic(2, 2)
    adam = torch.optim.Adam(critic.parameters(), 0.02)
    for _ in range(60):
        adam.zero_grad()
        rows = torch.randn(128, 2)
        (-critic(rows, rows)).backward()
        adam.step()
    assert critic(rows, rows) > 1 > 0 > critic(rows, torch.randn(128, 2))


def test_mcc_on_extremes_and_against_the_full_matrix():
    close(mcc.class_confusion(SURE * torch.eye(2)), 0)
    close(mcc.class_confusion(torch.zeros(5, 4)), 3 / 4)
    # Weights 2 and 1.5 give the matrix [[19, 3], [3, 3]] / 8.
    close(mcc.class_confusion(t([SURE, 0], [0, 0])), (3 / 22 + 1 / 2) / 2)

    logits = torch.randn(6, 4, requires_grad=True)
    p = logits.softmax(1)
    matrix = F.normalize(p.T @ entropy_weights(logits).diag() @ p, p=1)
    (expected,) = torch.autograd.grad((matrix.sum() - matrix.trace()) / 4, logits)
    close(torch.autograd.grad(mcc.class_confusion(logits), logits)[0], expected)


def test_mdd_puts_the_margin_on_the_source_only():
    predicted = torch.tensor([0, 0])
    close(mdd.disparity_loss(torch.zeros(2, 2), predicted, 4), 5 * LN2)
    expected = 4 * math.log(4 / 3) + math.log(4)
    close(mdd.disparity_loss(t([LN3, 0], [LN3, 0]), predicted, 4), expected)
    close(mdd.disparity_loss(t([SURE, 0], [SURE, 0]), predicted, 4), -math.log(1e-6))
