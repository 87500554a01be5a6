from ida.evidence.suspects import suspect_labels
from tests.clusters import clusters


def test_the_flipped_labels_are_the_suspects_with_their_true_class():
    x, truth, _, _ = clusters([40] * 5, [1] * 5)
    assert suspect_labels(x, truth) == []
    labels = truth.clone()
    labels[::10] = (truth[::10] + 1) % 5
    found = suspect_labels(x, labels)
    assert sorted(suspect.row for suspect in found) == list(range(0, 200, 10))
    assert all(suspect.likelier == truth[suspect.row] for suspect in found)
