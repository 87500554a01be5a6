import torch

from ida.evidence.suspects import near_duplicates, suspect_labels
from tests.clusters import clusters


def test_the_flipped_labels_are_the_suspects_with_their_true_class():
    x, truth, _, _ = clusters([40] * 5, [1] * 5)
    assert suspect_labels(x, truth) == []
    labels = truth.clone()
    labels[::10] = (truth[::10] + 1) % 5
    found = suspect_labels(x, labels)
    assert sorted(suspect.row for suspect in found) == list(range(0, 200, 10))
    assert all(suspect.likelier == truth[suspect.row] for suspect in found)


def test_only_a_near_twin_counts_as_a_duplicate():
    x, _, held, _ = clusters([40] * 5, [2] * 5, offset=0)
    assert near_duplicates(x, torch.cat([held, x[7:8] + 0.01])) == [(10, 7)]
