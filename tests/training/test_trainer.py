import json
from itertools import islice
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from ida.encoders.devices import (
    explaining_out_of_memory,
    fast_products,
    find_device,
    memory_format,
    seeded,
    uses_bfloat16,
)
from ida.errors import SettingsError, TrainingError
from ida.methods import Method, MethodSettings, TrainingSet
from ida.methods.registry import BUILT_IN, find_method
from ida.models.network import Network
from ida.training.batches import shuffled_rows
from ida.training.optimisers import Optimisers
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer

CPU = torch.device("cpu")


def trainer_for(method_type, device=CPU, **changes):
    torch.manual_seed(0)
    labels = torch.arange(40) % 4
    source, target = (torch.eye(8)[labels] * 3 + torch.randn(40, 8) + shift for shift in (0, 0.5))
    method = method_type(method_type.settings_type(), Network(nn.Sequential(), 8, 4))
    options = TrainingSettings(**{"steps": 10, "batch_size": 8, **changes})
    data = TrainingSet(source, labels, target, pseudo_labels=torch.eye(4)[labels])
    return Trainer(method, data, options, 0, device)


PINNED = json.loads(Path(__file__).with_name("pinned_losses.json").read_text())


@pytest.mark.parametrize("name", BUILT_IN)
def test_pinned_losses(name):
    """If these change, raise the method's version or the trainer's, and pin them again."""
    history = trainer_for(find_method(name)[0]).fit()
    last = {term: points[-1][1] for term, points in history.losses.items()}
    assert last == pytest.approx(PINNED[name], rel=5e-3, abs=2e-4)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(count=st.integers(1, 20), size=st.integers(2, 12), start=st.integers(0, 9))
def test_batches_are_whole_passes_and_can_start_at_any_step(count, size, start):
    unbroken = torch.cat(list(islice(shuffled_rows(count, size, (0, 0), 0, CPU), 30)))
    assert unbroken[:count].sort().values.tolist() == list(range(count))
    assert unbroken[count : 2 * count].sort().values.tolist() == list(range(count))
    resumed = torch.cat(list(islice(shuffled_rows(count, size, (0, 0), start, CPU), 30 - start)))
    assert resumed.tolist() == unbroken[start * size :].tolist()


@pytest.mark.parametrize(("pretrained", "share"), [(True, 0.1), (False, 1.0)])
def test_rates_decay_and_are_lower_for_pretrained_layers(pretrained, share):
    network = Network(nn.Sequential(nn.Linear(2, 2)), 2, 2)
    method = Method(MethodSettings(), network)
    plain = TrainingSettings(bias_rate=2, momentum=0, weight_decay=0)
    for parameter in network.parameters():
        parameter.grad = torch.ones_like(parameter.detach().zero_())
    Optimisers(method, plain, pretrained).step(progress=1.0)
    rates = {p: -p.mean().item() for p in network.parameters()}
    assert rates[network.classifier.weight] == pytest.approx(0.001656, rel=1e-3)
    assert rates[network.classifier.bias] == pytest.approx(2 * 0.001656, rel=1e-3)
    assert rates[network.encoder[0].weight] == pytest.approx(share * 0.001656, rel=1e-3)


@pytest.mark.parametrize("pretrained", [True, False])
def test_only_a_pretrained_backbone_keeps_its_batch_norm_statistics(pretrained):
    torch.manual_seed(0)
    norm, inputs = nn.BatchNorm2d(2), torch.randn(16, 2, 2, 2) + 3
    network = Network(nn.Sequential(norm, nn.Flatten()), 8, 2)
    method = find_method("source")[0](MethodSettings(), network)
    data = TrainingSet(inputs, torch.arange(16) % 2, inputs, pretrained=pretrained)
    Trainer(method, data, TrainingSettings(steps=50, batch_size=8), 0).fit()
    assert norm.running_mean.tolist() == pytest.approx([0, 0] if pretrained else [3, 3], abs=0.4)
    assert (norm.weight != 1).all()
    assert network.bottleneck[1].running_mean.any()


def test_a_loss_that_is_not_finite_stops_the_run_and_is_named(tmp_path):
    class Breaks(Method):
        def losses(self, batch, progress):
            fine = self.network(batch.inputs)[1].square().mean()
            return {"fine": fine, "fragile": fine / (progress < 0.305)}

    trainer = trainer_for(Breaks, steps=100, checkpoint_seconds=0)
    with pytest.raises(TrainingError, match="'fragile' became inf at step 32"):
        trainer.fit(tmp_path / "checkpoint.pt")
    kept = torch.load(tmp_path / "checkpoint.pt")["method"]
    assert all(value.isfinite().all() for value in kept.values())


def test_a_damaged_checkpoint_starts_the_run_again(tmp_path):
    (tmp_path / "checkpoint.pt").write_bytes(b"PK\x03\x04 cut short")
    dann = find_method("dann")[0]
    assert trainer_for(dann).fit(tmp_path / "checkpoint.pt") == trainer_for(dann).fit()


def test_seeding_leaves_the_callers_generator_alone():
    before = torch.get_rng_state()
    with seeded(3, CPU):
        drawn = torch.rand(1)
    assert torch.equal(torch.get_rng_state(), before)
    assert drawn == torch.rand(1, generator=torch.Generator().manual_seed(3))


def test_fast_products_keep_float32_accuracy_and_the_callers_setting():
    first, second = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    before = torch.backends.mkldnn.matmul.fp32_precision
    with fast_products():
        product = first @ second
    # Rounding the factors to bfloat16 would give errors of about 0.1.
    assert (product - first.double() @ second.double()).abs().max() < 1e-3
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.parametrize(
    ("features", "bfloat16", "one_dnn"),
    [("neon", False, False), ("avx512_bf16", True, True), ("avx512_bf16 amx_tile", True, False)],
)
def test_the_processor_decides_precision_and_kernel(monkeypatch, features, bfloat16, one_dnn):
    capabilities = dict.fromkeys(features.split(), True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert uses_bfloat16("auto", CPU) == bfloat16
    with fast_products():
        assert (torch.backends.mkldnn.matmul.fp32_precision == "bf16") == one_dnn


@pytest.mark.parametrize(("name", "message"), [("gpu", "Unknown device"), ("cuda:99", "has no")])
def test_a_device_that_is_not_there_is_refused(name, message):
    with pytest.raises(SettingsError, match=message):
        find_device(name)


def test_running_out_of_memory_names_the_fixes():
    with pytest.raises(TrainingError, match="Lower batch_size"), explaining_out_of_memory(CPU):
        raise torch.OutOfMemoryError


def test_a_gpu_that_this_torch_cannot_run_is_passed_over(monkeypatch):
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        pytest.skip("this needs a GPU that does not work")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert find_device("auto") == CPU
    with pytest.raises(SettingsError, match="cannot be used"):
        find_device("cuda")


def test_running_out_of_memory_is_known_by_its_text_too():
    with pytest.raises(TrainingError, match="ran out of memory"), explaining_out_of_memory(CPU):
        torch.empty(2**50)
    with pytest.raises(TrainingError, match="ran out of memory"), explaining_out_of_memory(CPU):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GB)")
    with pytest.raises(RuntimeError, match="shape"), explaining_out_of_memory(CPU):
        torch.ones(2).view(3)


@pytest.mark.parametrize(("version", "is_last"), [("2.13.0", False), ("2.14.0", True)])
def test_mps_gets_channels_last_only_where_it_is_right(version, is_last, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    assert (memory_format(torch.device("mps")) == torch.channels_last) == is_last
    assert memory_format(CPU) == torch.channels_last
