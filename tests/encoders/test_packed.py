from copy import deepcopy

import pytest
import torch
from transformers import SiglipVisionConfig
from transformers.models.siglip.modeling_siglip import SiglipEncoderLayer

from ida.encoders.devices import CPU, has_bfloat16
from ida.encoders.packed import pack_linear_layers


@pytest.mark.skipif(not has_bfloat16(CPU), reason="this processor has no bfloat16")
@pytest.mark.parametrize("activation", ["gelu_pytorch_tanh", "gelu", "relu"])
def test_a_packed_block_gives_what_it_gave_with_any_activation(activation):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    block = SiglipEncoderLayer(SiglipVisionConfig(hidden_act=activation, **sizes)).eval()
    packed, x = deepcopy(block).bfloat16(), torch.randn(2, 9, 32)
    pack_linear_layers(packed)
    assert not any(type(layer) is torch.nn.Linear for layer in packed.modules())
    with torch.no_grad():
        found, expected = packed(x.bfloat16(), None).float() - x, block(x, None) - x
    assert (found - expected).norm() < 0.03 * expected.norm()
