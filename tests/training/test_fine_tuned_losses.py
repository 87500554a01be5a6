import pytest
import torch
from safetensors.torch import save_file

from ida.encoders.backbones import find_backbones
from ida.encoders.stages import split
from ida.methods import TrainingSet
from ida.methods.registry import find_method
from ida.models.network import Network
from ida.training.settings import TrainingSettings
from ida.training.trainer import TRAINER_VERSION, Trainer

PINNED = {2: {"class": 0.8904, "domain": 0.6743}}
"""The last losses, by trainer version."""


def test_pinned_losses_of_a_fine_tuned_resnet(tmp_path):
    """If these change, raise the trainer's version for fine-tuning, and pin them under it."""
    import timm

    torch.manual_seed(0)
    resnet = timm.create_model("test_resnet", num_classes=0, zero_init_last=False)
    # As in published weights: long filters, and statistics that are not those of our batches.
    for layer in resnet.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.data.mul_(8)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.normal_()
            layer.running_var.fill_(64)
    save_file(resnet.state_dict(), tmp_path / "model.safetensors")
    (backbone,) = find_backbones("timm:test_resnet", str(tmp_path))

    torch.manual_seed(0)
    labels, centres = torch.arange(40) % 4, 0.3 * torch.randn(4, 48, 1, 1)
    source, target = (centres[labels] + torch.randn(40, 48, 4, 4) + shift for shift in (0, 0.5))
    dann = find_method("dann")[0]
    method = dann(dann.settings_type(), Network(split(backbone, "conv5")[1], 96, 4))
    settings = TrainingSettings(steps=10, batch_size=8, precision="float32")
    history = Trainer(method, TrainingSet(source, labels, target), settings, 0).fit()
    last = {term: points[-1][1] for term, points in history.losses.items()}
    assert last == pytest.approx(PINNED[TRAINER_VERSION], rel=5e-3, abs=2e-4)
