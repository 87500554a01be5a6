import pytest
import torch
import torch.nn.functional as F

from ida.adapting import Adapter
from ida.adapting.answers import NONE_OF_THESE
from ida.models.summarising import summarise

CENTRES = torch.randn(8, 256, generator=torch.Generator().manual_seed(0))


def draw(sizes, seed, offset=0.0):
    labels = torch.repeat_interleave(torch.tensor(sizes))
    noise = torch.randn(len(labels), 256, generator=torch.Generator().manual_seed(seed))
    return CENTRES[labels] + 0.7 * noise + offset * CENTRES[-1], labels


def summary_of(source_sizes, target_sizes, answered=(), none=(), **options):
    (source, labels), (target, truth) = draw(source_sizes, 1), draw(target_sizes, 2, 0.5)
    given, refused = torch.full_like(truth, -1), torch.zeros_like(truth, dtype=torch.bool)
    given[list(answered)], refused[list(none)] = truth[list(answered)], True
    p = F.one_hot(truth.clamp_max(len(source_sizes) - 1), len(source_sizes)).float()
    found = summarise(source, labels, target, p, given=given, none=refused, **options)
    return *found, torch.cat([source, target])


def assert_hides(summary, images):
    """No sum of stored rows gives an image, so neither does any one of them."""
    means = torch.cat([summary.means.flatten(0, 1), summary.others, summary.refused])
    rows = torch.cat([summary.vectors(means), summary.axes / summary.scale]).double()
    _, spread, directions = torch.linalg.svd(rows, full_matrices=False)
    span, images = directions[spread > 1e-6], images.double()
    missed = (images - images @ span.T @ span).norm(dim=1)
    assert missed.min() > 0.5 * 0.7 * 256**0.5  # half of what sets an image apart from its class


@pytest.mark.parametrize(
    ("source", "target", "answers"),
    [
        ([30, 30, 1], [30, 30, 0], {}),
        ([30, 30, 1], [30, 30, 1], {}),
        ([1, 1, 1], [9, 9, 9], {}),
        ([30, 30, 0], [30, 30, 1], {"answered": [60]}),
        ([0, 0, 0], [12, 12, 2], {}),
        ([30, 30], [30, 30, 1], {"none": [60]}),
        ([5, 5], [5, 1], {}),
        ([6, 6], [3, 3, 2], {"none": [6, 7]}),
        ([1, 1], [1, 1], {}),
        ([30, 30], [12, 1], {"answered": [12]}),
        ([4, 30], [1, 0], {}),
    ],
)
def test_no_image_can_be_read_back(source, target, answers):
    summary, _, images = summary_of(source, target, **answers)
    assert_hides(summary, images)
    assert all(tensor.isfinite().all() for tensor in summary.tensors().values())
    assert summary.unfamiliarity(images).isfinite().all()


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_rare_class_that_the_target_lacks_still_has_stand_ins(size):
    summary = summary_of([30, 30, size], [30, 30])[0]
    vectors, classes = summary.stand_in_source(0)
    assert torch.cdist(vectors - 0.5 * CENTRES[-1], CENTRES[:3]).argmin(1).equal(classes)
    assert classes.unique().tolist() == [0, 1, 2]


def test_copies_of_an_image_do_not_hide_it():
    (source, labels), (target, truth) = draw([30, 30, 1], 1), draw([30, 30], 2)
    source, labels = torch.cat([source, source[[-1] * 9]]), F.pad(labels, (0, 9), value=2)
    assert_hides(summarise(source, labels, target, F.one_hot(truth, 3).float())[0], source)


def test_its_size_does_not_grow_with_the_images():
    few, many = (summary_of([n] * 3, [n] * 3)[0].tensors().values() for n in (20, 3000))
    assert sum(t.nbytes for t in many) <= sum(t.nbytes for t in few) + 64 * 256 * 2


@pytest.mark.parametrize("groups", [None, (128, 64, 64)])
def test_a_class_that_the_source_lacks_is_unfamiliar(groups):
    summary, threshold, _ = summary_of([30] * 3, [30, 30, 30, 20], groups=groups)
    new, truth = draw([20] * 5, 3, 0.5)
    assert (summary.unfamiliarity(new) > threshold).equal(truth >= 3)


def near_class_0(count, seed):
    """A kind of image that is too like a class to be told from it without an answer."""
    return draw([count], seed)[0] + 0.8 * CENTRES[5]


def taught_by(source, labels, target, told):
    """The summary and its threshold after a fit to those answers."""
    fit = Adapter(source, labels, target, int(labels.max()) + 1).fit(told)
    rows = fit.sample.rows
    answers = {"given": told[rows].clamp_min(-1), "none": told[rows] == NONE_OF_THESE}
    domains = source, labels, target[rows], fit.probabilities[rows]
    return summarise(*domains, **answers, suspicion=fit.suspicion, expects_unknown=False)


def test_one_answer_of_none_of_these_teaches_its_kind_and_a_later_model_keeps_it():
    (source, labels), (target, truth) = draw([30] * 3, 1), draw([30] * 3, 2)
    target, told = torch.cat([target, near_class_0(10, 3)]), torch.full([100], -1)
    known, like_it = draw([20] * 3, 4)[0], near_class_0(20, 5)
    untaught, threshold = taught_by(source, labels, target, told)
    assert not (untaught.unfamiliarity(like_it) > threshold).any()
    taught, threshold = taught_by(
        source, labels, target, told.index_fill(0, torch.tensor(95), NONE_OF_THESE)
    )
    p = F.one_hot(truth).float()
    later = summarise(*taught.stand_in_source(0), target[:90], p, parent=taught)
    for summary, threshold in ((taught, threshold), later):  # noqa: B020
        assert (summary.unfamiliarity(like_it) > threshold).float().mean() >= 0.9
        assert not (summary.unfamiliarity(known) > threshold).any()


@pytest.mark.parametrize(("answered", "none", "share"), [([], [61, 62, 63], 1), ([63], [61], 0)])
def test_answers_overrule_a_class_and_a_stray_one_does_not(answered, none, share):
    (source, labels), (target, _) = draw([30] * 3, 1), draw([30] * 3, 2, 0.5)
    told = torch.full([90], -1)
    told[answered], told[none] = 2, NONE_OF_THESE
    summary, threshold = taught_by(source, labels, target, told)
    unknown = (summary.unfamiliarity(draw([50] * 3, 3, 0.5)[0]) > threshold).float()
    assert not unknown[:100].any() and unknown[100:].mean() == pytest.approx(share, abs=0.1)


def test_classes_that_form_no_clusters_do_not_make_their_own_images_unknown():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(900, 256, generator=generator) * torch.logspace(0, -2, 256)
    labels = (x[:, 0] > 0).long()
    summary, threshold = summarise(x[:300], labels[:300], x[300:600], F.one_hot(labels[300:600]))
    assert (summary.unfamiliarity(x[600:]) > threshold).float().mean() < 0.1


@pytest.mark.parametrize("taught", [False, True])
def test_the_stand_ins_follow_the_answers_where_there_are_some_and_else_the_source(taught):
    (source, labels), (target, truth) = draw([40, 40], 1), draw([40, 40], 2)
    swapped = 1 - truth
    given = swapped.where(torch.arange(80) % 8 == 0, -1) if taught else None
    summary, _ = summarise(source, labels, target, F.one_hot(swapped).float(), given=given)
    vectors, classes = summary.stand_in_source(0)
    nearest = torch.cdist(vectors, CENTRES[:2]).argmin(1)
    assert nearest.equal(1 - classes if taught else classes)
    assert (vectors - CENTRES[nearest]).std() == pytest.approx(0.7, rel=0.1)
