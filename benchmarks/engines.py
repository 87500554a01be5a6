"""How far the default model's answers move on another engine: `python -m benchmarks.engines`

The task is one with many doubtful images, as those are the ones that move.
"""

import numpy as np
import torch
from torch import Tensor

from ida.encoders.backbones import Backbone
from ida.encoders.extractor import Extractor
from ida.encoders.int8 import Int8Siglip
from ida.project.fitting.evaluate import Result
from ida.project.fitting.train import train
from ida.studies.plan import plan_study

_IMAGES = 200
_LAST_BIT = 2**-23


def _on_another_processor(backbone: Backbone, canvases: Tensor) -> Tensor:
    """Other kernels sum in another order. A change in the inputs' last bit stands in for that."""
    pixels = backbone.spec.preprocessing.centre(canvases).float()
    noise = torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))
    return Int8Siglip(backbone)(pixels * (1 + _LAST_BIT * noise))


def main() -> None:
    chosen = {"experiments": "real-shifts", "tasks": "store->studio", "methods": "auto"}
    (planned,) = plan_study("real-shifts", {**chosen, "seeds": [0], "precision": "int8"}).runs
    model = Result(planned.run, train(planned.run), planned.target).model
    samples = planned.target.take(planned.run.target_order[:_IMAGES]).samples
    pictures, (backbone,) = [sample.picture for sample in samples], model.backbones
    own = model.probabilities(Extractor(backbone, "fc7", precision="int8")(pictures))
    canvases = Extractor(backbone, "pixels")(pictures)
    others = {
        "int8, last bit changed": _on_another_processor(backbone, canvases),
        "float32": Extractor(backbone, "fc7")(pictures),
    }
    for name, vectors in others.items():
        other = model.probabilities(vectors)
        moved, same = np.abs(other - own).max(1), other.argmax(1) == own.argmax(1)
        print(
            f"{name}: {same.mean():.1%} of the labels stay; probabilities move by "
            f"{moved.mean():.4f} on average, and {moved.max():.3f} at most"
        )


if __name__ == "__main__":
    main()
