"""These need only torch, torchvision, numpy, pydantic, pillow, safetensors, tqdm and pytest."""

import pytest
import torch
from torch import nn

from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.devices import explaining_out_of_memory, seeded
from ida.encoders.stages import split
from ida.errors import TrainingError
from ida.methods import TrainingSet
from ida.methods.registry import BUILT_IN, find_method
from ida.models.inference import outputs_from_encodings
from ida.models.network import Network
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CUDA = torch.device("cuda")


def trainer_for(name, **changes):
    labels = torch.arange(200) % 4
    source, target = (torch.eye(8)[labels] * 5 + torch.randn(200, 8) + s for s in (0, 0.5))
    method_type, _ = find_method(name)
    method = method_type(method_type.settings_type(), Network(nn.Sequential(), 8, 4))
    settings = TrainingSettings(steps=90, batch_size=32, checkpoint_seconds=0, **changes)
    return Trainer(method, TrainingSet(source, labels, target), settings, 0, CUDA), labels


@pytest.mark.parametrize(("name", "compiled"), [*((n, False) for n in BUILT_IN), ("ida", True)])
def test_every_method_learns_with_its_data_on_the_card(name, compiled):
    with seeded(0, CUDA):
        trainer, labels = trainer_for(name, compile=compiled)
        trainer.fit()
    assert trainer.data.target.is_cuda
    predicted = outputs_from_encodings(trainer.method.export(), trainer.data.target).logits.argmax(
        1
    )
    assert (predicted == labels).float().mean() > 0.9


def test_a_run_resumes_on_the_card(tmp_path):
    def stop(history):
        if history.step == 45:
            raise KeyboardInterrupt

    with seeded(0, CUDA):
        unbroken = trainer_for("ida")[0].fit()
    with seeded(0, CUDA), pytest.raises(KeyboardInterrupt):
        trainer_for("ida")[0].fit(tmp_path / "checkpoint.pt", stop)
    with seeded(0, CUDA):
        resumed = trainer_for("ida")[0].fit(tmp_path / "checkpoint.pt")
    for term, points in unbroken.losses.items():
        assert resumed.losses[term][-1] == pytest.approx(points[-1], rel=0.02)


def test_alexnet_fine_tunes_in_bfloat16_with_augmentation_on_the_card():
    backbone, labels = (
        Backbone(BackboneSpec(name="alexnet", family="alexnet")),
        torch.arange(32) % 2,
    )
    with seeded(0, CUDA):
        canvases = torch.randint(100, (32, 256, 256, 3)) + 150 * labels.view(-1, 1, 1, 1)
        data = TrainingSet(canvases.byte(), labels, canvases.byte(), backbone.spec.preprocessing)
        method_type, _ = find_method("ida")
        network = Network(split(backbone, "pixels")[1], 4096, 2)
        kinds = set()
        network.classifier.register_forward_hook(lambda *call: kinds.add(call[2].dtype))
        settings = TrainingSettings(steps=90, batch_size=16, precision="bfloat16")
        method = method_type(method_type.settings_type(), network)
        losses = Trainer(method, data, settings, 0, CUDA).fit().losses["class"]
    assert kinds == {torch.bfloat16}
    assert losses[-1][1] < losses[0][1]


def test_a_full_card_gets_a_message():
    with pytest.raises(TrainingError, match="ran out of memory"), explaining_out_of_memory(CUDA):
        torch.empty(2**40, device=CUDA)
