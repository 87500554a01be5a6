from copy import deepcopy

import pytest
import torch
from torch import nn

from ida.encoders.devices import threads
from ida.encoders.pointwise import give_pointwise_to_onednn


@pytest.mark.parametrize("images", [1, 4])
def test_every_kind_of_convolution_gives_what_it_gave(images):
    torch.manual_seed(0)
    original = nn.Sequential(
        nn.Conv2d(4, 8, 1),
        nn.Sequential(nn.Conv2d(8, 8, 1, bias=False), nn.Conv2d(8, 8, 3)),
        nn.Conv2d(8, 8, 1, groups=2),
        nn.Conv2d(8, 8, 1, padding=1),
        nn.Conv2d(8, 8, 1, stride=2),
    )
    maps = torch.randn(images, 4, 9, 9)
    torch.testing.assert_close(give_pointwise_to_onednn(deepcopy(original))(maps), original(maps))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_a_batch_on_one_thread_reaches_onednn():
    layers = give_pointwise_to_onednn(nn.Sequential(nn.Conv2d(8, 8, 1)))
    with threads(1), torch.no_grad(), torch.profiler.profile() as profile:
        layers(torch.ones(4, 8, 7, 7))
    assert "aten::mkldnn_convolution" in {event.name for event in profile.events()}
