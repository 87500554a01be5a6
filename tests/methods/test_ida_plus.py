import pytest
import torch
import torch.nn.functional as F
from torch import nn

from ida.methods.base import Batch, TrainingSet
from ida.methods.ida_plus import IdaPlus, IdaPlusSettings, recoloured
from ida.models.network import Network
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer
from tests.clusters import clusters
from tests.methods.running import outputs

SOURCE, LABELS, TARGET, TRUTH = clusters([20] * 4, [30, 30, 0, 10], width=16)


def trainer(from_scratch=False, **own):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(16, 16)) if from_scratch else nn.Sequential()
    method = IdaPlus(IdaPlusSettings(hidden=16, **own), Network(encoder, 16, 4))
    data = TrainingSet(SOURCE, LABELS, TARGET, pretrained=not from_scratch)
    return Trainer(method, data, TrainingSettings(steps=40, batch_size=16, checkpoint_seconds=0), 0)


def batch():
    rows = torch.tensor([0, 30, 60])
    return Batch(torch.cat([SOURCE[rows], TARGET[rows]]), LABELS[rows], rows)


def test_recolouring_keeps_the_shading_and_takes_the_donors_colour():
    red = torch.tensor([[[[200, 0, 0], [100, 0, 0]]]], dtype=torch.uint8)
    blue, grey = red.flip(3) + 55 * (red.flip(3) > 0).byte(), red[..., :1].expand(-1, -1, -1, 3)
    assert recoloured(red, blue).tolist() == [[[[1, 1, 200], [0, 0, 100]]]]
    assert recoloured(grey, grey // 2).equal(grey)


def test_the_network_learns_its_labels():
    training = trainer()
    training.fit()
    assert training.method.pseudo_labels.probabilities.argmax(1).equal(TRUTH)
    assert outputs(training.method.network, TARGET).logits.argmax(1).equal(TRUTH)
    assert training.method.pseudo_labels.labelled == 1


@pytest.mark.parametrize("intervene", [True, False])
def test_the_target_term_is_the_cross_entropy_on_the_labels(intervene):
    training = trainer(intervene=intervene)
    training.method.before_step(training.data, 0)
    losses = training.method.losses(batch(), 0.5)
    logits = training.method.network(batch().inputs)[1]
    torch.testing.assert_close(
        losses["target_class"],
        F.cross_entropy(logits[3:], torch.tensor([0, 1, 3])),
        atol=0.05,
        rtol=0,
    )
    assert ("intervention" in losses) == ("domain" in losses) == intervene


def test_from_scratch_it_warms_up_and_then_labels_at_even_intervals():
    training, counts = trainer(from_scratch=True, warm_up=0.5, labellings=2), []
    for progress in (0, 0.49, 0.5, 0.74, 0.75, 0.99):
        training.method.before_step(training.data, progress)
        counts.append(int(training.method.pseudo_labels.labelled))
        assert (training.method.losses(batch(), progress)["target_class"] > 0) == (progress >= 0.5)
    assert counts == [0, 0, 1, 1, 2, 2]


def test_a_run_that_is_interrupted_between_labellings_ends_the_same(tmp_path):
    whole = trainer(from_scratch=True, warm_up=0.3, labellings=3)
    whole.fit()

    def interrupt(history):
        if history.step == 25:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer(from_scratch=True, warm_up=0.3, labellings=3).fit(
            tmp_path / "checkpoint.pt", interrupt
        )
    resumed = trainer(from_scratch=True, warm_up=0.3, labellings=3)
    resumed.fit(tmp_path / "checkpoint.pt")
    torch.testing.assert_close(
        resumed.method.state_dict(), whole.method.state_dict(), rtol=0, atol=0
    )
