import numpy as np
import pytest
from PIL import Image

from ida.data.images import Picture


@pytest.fixture(scope="session")
def pictures():
    noise = np.random.default_rng(0).integers(0, 255, (6, 5, 5, 3), np.uint8)
    return [Picture(Image.fromarray(pixels)) for pixels in noise]
