import shutil

import numpy as np
import pytest
from PIL import Image

from ida.data.images import Picture


@pytest.fixture(scope="session")
def pictures():
    noise = np.random.default_rng(0).integers(0, 255, (6, 5, 5, 3), np.uint8)
    return [Picture(Image.fromarray(pixels)) for pixels in noise]


@pytest.fixture(scope="session")
def tiny_siglip(tiny_siglip, tmp_path_factory):
    """With four blocks, so that it has depths."""
    import torch
    from transformers import SiglipConfig, SiglipModel

    folder = shutil.copytree(tiny_siglip, tmp_path_factory.mktemp("deep") / "siglip")
    config = SiglipConfig.from_pretrained(folder)
    config.vision_config.num_hidden_layers = 4
    torch.manual_seed(0)
    SiglipModel(config).save_pretrained(folder)
    return folder
