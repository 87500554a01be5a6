"""The reference for whole commands: the short script that a competent user would write.

    python benchmarks/script.py adapt SOURCE TARGET     writes the three files named below
    python benchmarks/script.py predict FOLDER
    python benchmarks/script.py refit

It imports nothing of ida, and each command imports only what it needs.
"""

import csv
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image

BACKBONE = "google/siglip2-base-patch16-224"
VECTORS = Path("vectors.npz")
PROBE = Path("probe.pickle")
PREDICTIONS = Path("script.csv")


def has_bfloat16() -> bool:
    in_hardware = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return in_hardware and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Images(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, paths: Sequence[Path], processor: Any) -> None:
        self.paths = paths
        self.processor = processor

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> torch.Tensor:
        image = Image.open(self.paths[row]).convert("RGB")
        return self.processor(image, return_tensors="pt").pixel_values[0]


class Embedder:
    def __init__(self, bfloat16: bool) -> None:
        self.bfloat16 = bfloat16
        transformers.logging.set_verbosity_error()
        self.processor = transformers.AutoImageProcessor.from_pretrained(BACKBONE)
        self.model = transformers.SiglipVisionModel.from_pretrained(BACKBONE).eval()

    def __call__(self, paths: Sequence[Path]) -> NDArray[np.float32]:
        # On two cores, a worker that decodes takes more from the backbone than it gives.
        loader = torch.utils.data.DataLoader(Images(paths, self.processor), 16)
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, self.bfloat16):
            return torch.cat([self.model(x).pooler_output.float() for x in loader]).numpy()


def images_in(folder: str | Path) -> list[Path]:
    return sorted(Path(folder).rglob("*.jpg"))


def adapt(source: str, target: str) -> None:
    embed = Embedder(has_bfloat16())
    labelled = images_in(source)
    others = images_in(target)
    labels = [path.parent.name for path in labelled]
    paths = list(map(str, others))
    np.savez(VECTORS, source=embed(labelled), labels=labels, target=embed(others), paths=paths)
    refit()


def refit() -> None:
    from sklearn.linear_model import LogisticRegression

    stored = np.load(VECTORS)
    probe = LogisticRegression(max_iter=1000).fit(stored["source"], stored["labels"])
    PROBE.write_bytes(pickle.dumps(probe))
    write(stored["paths"], probe.predict(stored["target"]))


def predict(folder: str) -> None:
    paths = images_in(folder)
    probe = pickle.loads(PROBE.read_bytes())
    write(paths, probe.predict(Embedder(has_bfloat16())(paths)))


def write(paths: Sequence[object], labels: Sequence[str]) -> None:
    with PREDICTIONS.open("w", newline="") as file:
        csv.writer(file).writerows(zip(paths, labels, strict=True))


if __name__ == "__main__":
    commands: dict[str, Any] = {"adapt": adapt, "predict": predict, "refit": refit}
    commands[sys.argv[1]](*sys.argv[2:])
