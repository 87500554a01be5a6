"""The GPU cases. `python -m benchmarks.gpu` needs no data and only the training core."""

import io
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import islice

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms
from torchvision.models import AlexNet

from benchmarks.plain import plain_sgd, supervised_step
from benchmarks.steps import CLASSES, office_sized, trainer
from benchmarks.timing import Case, alternate, rate_case, seconds, time_case
from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.devices import has_bfloat16
from ida.encoders.stages import split
from ida.methods.base import TrainingSet
from ida.models.network import Network

_RUNS_AT_ONCE = 4
_AIM_SECONDS = 30


def _one_run(steps: int) -> None:
    trainer("ida", office_sized(), device="cuda", steps=steps).fit()


def _thirty_runs() -> Case:
    with ProcessPoolExecutor(_RUNS_AT_ONCE, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_one_run, [30] * _RUNS_AT_ONCE))
        taken = seconds(lambda: list(pool.map(_one_run, [600] * 30)))
    return time_case("gpu/thirty-runs", taken, _AIM_SECONDS, "s")


class _Jpegs(Dataset[tuple[Tensor, int]]):
    def __init__(self, canvases: Tensor) -> None:
        self.files = [io.BytesIO() for _ in canvases]
        for canvas, file in zip(canvases, self.files, strict=True):
            Image.fromarray(canvas.numpy()).resize((400, 400)).save(file, "JPEG")
        steps = transforms.Resize((256, 256)), transforms.RandomCrop(224)
        self.transform = transforms.Compose(
            [*steps, transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.files[index])), index % CLASSES


def _alexnet() -> Case:
    steps = 60
    backbone = Backbone(BackboneSpec(name="alexnet", family="alexnet"))
    canvases = torch.randint(256, (512, 256, 256, 3)).byte()
    labels = torch.arange(512) % CLASSES
    data = TrainingSet(canvases, labels, canvases, backbone.spec.preprocessing)
    network = Network(split(backbone, "pixels")[1], 4096, CLASSES)
    ours = trainer("ida", data, network, "cuda", steps=steps)
    files = _Jpegs(canvases)
    model = AlexNet(CLASSES).cuda()
    endless = RandomSampler(files, replacement=True, num_samples=10**6)
    loader = iter(DataLoader(files, 128, sampler=endless, num_workers=4, pin_memory=True))
    sgd = plain_sgd(model.parameters())
    bfloat16 = has_bfloat16(torch.device("cuda"))

    def reference() -> None:
        for images, classes in islice(loader, steps):
            supervised_step(model, sgd, images.cuda(), classes.cuda(), bfloat16)
        torch.cuda.synchronize()

    times = alternate(ours.fit, reference, rounds=3)
    return rate_case("gpu/alexnet", 128 * steps / times[0], 128 * steps / times[1], "images/s")


def gpu() -> list[Case]:
    if not torch.cuda.is_available():
        print("gpu: skipped, as there is no CUDA device")
        return []
    return [_thirty_runs(), _alexnet()]


if __name__ == "__main__":
    for case in gpu():
        print(*case, sep=",")
