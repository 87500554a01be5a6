"""How far the default model's answers move on another engine: `python -m benchmarks.engines`

The task is one with many doubtful images, as those are the ones that move.
"""

from dataclasses import replace

import numpy as np

from ida.encoders.backbones import Backbone
from ida.encoders.encoder import Encoder
from ida.fitting.fitted import fit
from ida.studies.plan import plan_study

_IMAGES = 200
_LAST_BIT = 2**-23


def _on_another_processor(backbone: Backbone) -> Backbone:
    """Other kernels sum in another order. A change in the inputs' last bit stands in for that."""
    way = backbone.spec.preprocessing
    moved = way.model_copy(update={"std": tuple(std * (1 + _LAST_BIT) for std in way.std)})
    return replace(backbone, spec=backbone.spec.model_copy(update={"preprocessing": moved}))


def main() -> None:
    chosen = {"experiments": "real-shifts", "tasks": "store->studio", "methods": "auto"}
    (planned,) = plan_study("real-shifts", {**chosen, "seeds": [0], "precision": "int8"}).runs
    fitted = fit(planned.run)
    rows = planned.run.target_order[:_IMAGES]
    images = planned.run.target.take(rows)
    own = fitted.scores.probabilities[rows]
    (backbone,) = fitted.model.encoder.backbones
    spec = fitted.model.encoder.spec
    others = {
        "int8, last bit changed": Encoder.of(
            [_on_another_processor(backbone)], "fc7", ["int8"], spec
        ),
        "float32": Encoder.of([backbone], "fc7", ["float32"], spec),
    }
    for name, encoder in others.items():
        other = fitted.model.scores(encoder.run([s.picture for s in images.samples])).probabilities
        moved = np.abs(other - own).max(1)
        same = other.argmax(1) == own.argmax(1)
        print(
            f"{name}: {same.mean():.1%} of the labels stay; probabilities move by "
            f"{moved.mean():.4f} on average, and {moved.max():.3f} at most"
        )


if __name__ == "__main__":
    main()
