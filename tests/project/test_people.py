import numpy as np

from benchmarks.embedded import Embedded
from benchmarks.people import simulate


def test_people_with_random_habits_are_shown_true_figures():
    generator = np.random.default_rng(0)
    centres, names = 3.2 * np.eye(4, 16), np.array(["ant", "bee", "cat", "dog"])

    def drawn(count):
        classes = generator.choice(4, count, p=[0.5, 0.3, 0.185, 0.015])
        rows = centres[classes] + generator.normal(size=(count, 16))
        return Embedded(rows.astype(np.float32), names[classes])

    found = simulate(drawn(400), drawn(700), people=14)
    assert found["ever proven"] > 20 and found["ever misled"] == 0
    assert min(found[kind] for kind in ("accuracies", "slices", "counts", "rare counts")) >= 90
