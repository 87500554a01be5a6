"""What a user waits for: whole commands on the defaults, against `script.py`.

The cases share one folder, as `predict` and `readapt` follow an `adapt`.
"""

import atexit
import shutil
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from benchmarks import script
from benchmarks.office import copied, office
from benchmarks.processes import IDA, SCRIPT, cost_of
from benchmarks.timing import Case, alternate, time_case
from ida.data.spreadsheet import write_csv
from ida.encoders.backbones import find_backbones, model_file

_ADAPT = (*IDA, "adapt", "dslr", "webcam", "--out", "adapted", "--set", "device=cpu")
_LABELS = 30


@cache
def _adapted() -> tuple[Path, Case]:
    folder = Path(mkdtemp())
    atexit.register(shutil.rmtree, folder)
    for name in ("dslr", "webcam"):
        copied(office(name), folder / name)
    # Neither side pays for the download, or for the first reading of the weights from the disk.
    (backbone,) = find_backbones("siglip2")
    model_file("siglip2", backbone.weights, "tokenizer.json")
    script.Embedder(bfloat16=False)(script.images_in(folder)[:1])
    ours, theirs = (cost_of(folder, *c) for c in (_ADAPT, (*SCRIPT, "adapt", "dslr", "webcam")))
    return folder, time_case("adapt", ours.seconds, theirs.seconds, "s")


def adapt() -> list[Case]:
    return [_adapted()[1]]


def predict() -> list[Case]:
    folder, _ = _adapted()
    files = copied(office("amazon", "dslr", "webcam", count=300), folder / "new")
    # Apart from its project, and in a new folder, it finds nothing embedded.
    shutil.copytree(folder / "adapted" / "model", folder / "model")
    command = "predict", folder / "model", files, "--device", "cpu"
    times = alternate(
        lambda: cost_of(Path(mkdtemp(dir=folder)), *IDA, *command),
        lambda: cost_of(folder, *SCRIPT, "predict", files),
        rounds=2,
        warm_up=False,
    )
    return [time_case("predict", *times, "s")]


def readapt() -> list[Case]:
    (folder, _) = _adapted()
    rounds = count()
    files = script.images_in(folder / "webcam")

    def with_new_labels() -> None:
        chosen = files[next(rounds) :: len(files) // _LABELS][:_LABELS]
        write_csv(folder / "labels.csv", ["path", "label"], [(f, f.parent.name) for f in chosen])
        cost_of(folder, *IDA, "adapt", "adapted", "--labels", "labels.csv")

    times = alternate(with_new_labels, lambda: cost_of(folder, *SCRIPT, "refit"), 5, warm_up=False)
    return [time_case("readapt", *times, "s")]
