import math

import numpy as np
import pytest
import torch

from ida.adapting.agreement import temperature_for
from ida.evidence.metrics import calibration_error


def test_the_error_is_the_weighted_gap_of_each_bin():
    # |0.9 - 0.5| in one half, and |0.5 - 1| in the other.
    confidence, correct = np.float32([0.9, 0.9, 0.5, 0.5]), np.array([True, False, True, True])
    assert calibration_error(confidence, correct) == pytest.approx(45)


def test_the_temperature_meets_the_accuracy_within_its_bounds():
    logits = torch.tensor([[math.log(9), 0]])
    assert temperature_for(logits, 0.75) == pytest.approx(2, rel=1e-3)
    assert temperature_for(logits, 0.0) == pytest.approx(64, rel=1e-3)
