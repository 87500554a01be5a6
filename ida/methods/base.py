"""What a method is: settings, named losses, and a few hooks with defaults."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ida.adapting import Adapter
from ida.encoders.names import Cut
from ida.encoders.preprocessing import Preprocessing
from ida.models.inference import encodings
from ida.models.network import Network
from ida.validation import Strict

Losses = dict[str, Tensor]
"""Weighted terms by name. The trainer logs each and descends their sum."""

Width = Annotated[int, Field(gt=0, le=8192)]
"""Units in a layer. Two of the widest are joined by 256 MiB of weights."""
Passes = Annotated[int, Field(gt=0, le=1000)]
"""Random samples in a step, all of which are in memory at once."""
Share = Annotated[float, Field(ge=0, lt=1)]


class Batch(NamedTuple):
    """B labelled rows, then B target rows. There is no field for a target label: those that a
    user hands over for training come among the labelled rows."""

    inputs: Tensor
    source_labels: Tensor
    target_rows: Tensor
    """Where each target row stands in the training set, for methods that keep notes on them."""

    @property
    def size(self) -> int:
        return len(self.source_labels)

    def class_loss(self, logits: Tensor) -> Tensor:
        """The cross-entropy of the labelled rows, with which `logits` begin."""
        return F.cross_entropy(logits[: self.size], self.source_labels)


@dataclass(frozen=True)
class TrainingSet:
    """All that training can see. Rows are ordered by content digest, which tells no class."""

    source: Tensor
    source_labels: Tensor
    target: Tensor
    pixels: Preprocessing | None = None
    """Set where the rows are image canvases, which must be cropped."""
    pretrained: bool = True
    """False where the backbone starts from scratch."""
    given: Tensor | None = None
    """For each target row, the class that a user handed over for training, or -1."""
    pseudo_labels: Tensor | None = None
    """Probabilities for the target's rows: a teacher's, or the default's on a frozen backbone."""

    def pseudo_labels_from(self, network: Network, seed: int = 0) -> Tensor:
        """Unless they were made beforehand, the default's on the network's present encodings."""
        if self.pseudo_labels is not None:
            return self.pseudo_labels
        source = encodings(network, self.source, self.pixels).cpu()
        target = encodings(network, self.target, self.pixels).cpu()
        adapter = Adapter(source, self.source_labels.cpu(), target, network.class_count, seed=seed)
        return adapter.fit(self.given).probabilities


class Phase(NamedTuple):
    """One forward pass, one backward pass and one update."""

    losses: Callable[[Batch, float], Losses]
    trains: Sequence[nn.Module] | None = None
    """The modules that it updates; None for all that get a gradient."""


class Adam(NamedTuple):
    """Modules that Adam trains at a constant rate, in place of the shared SGD."""

    modules: Sequence[nn.Module]
    learning_rate: float
    betas: tuple[float, float] = (0.9, 0.999)


class MethodSettings(Strict):
    def check(self, cut: Cut) -> None:
        """Raise a SettingsError if these settings cannot work on a backbone cut at `cut`."""


Settings = TypeVar("Settings", bound=MethodSettings)


class Method(nn.Module, Generic[Settings]):
    """Subclass it, name it, and write `losses`.

    Keep all state in parameters and buffers, and draw random numbers from torch's global
    generator: a checkpoint holds those, and nothing else.
    """

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    settings_type: ClassVar[type[MethodSettings]] = MethodSettings
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Named sets of settings, chosen as `name/variant`."""
    version: ClassVar[int] = 1
    """Raise it when the same settings come to give other results: it is part of a run's key."""
    standardises: ClassVar[bool] = False
    """Whether frozen features always come centred and scaled, whatever their unit."""

    def __init__(self, settings: Settings, network: Network) -> None:
        super().__init__()
        self.settings = settings
        self.network = network

    def losses(self, batch: Batch, progress: float) -> Losses:
        """The step's terms. `progress` runs from 0 to 1."""
        raise NotImplementedError

    def phases(self, progress: float) -> Sequence[Phase]:
        """The updates of one step, in order, all on the same batch."""
        return (Phase(self.losses),)

    def prepare(self, data: TrainingSet) -> None:
        """Called once, before a checkpoint is loaded: make what depends on the data's shape."""

    def before_step(self, data: TrainingSet, progress: float) -> None:
        """Called before every step, for work on the whole training set."""

    def schedule(self, progress: float) -> float:
        """The progress that the learning rate follows; a method with stages restarts it."""
        return progress

    def adam(self) -> Sequence[Adam]:
        return ()

    def pretrained(self) -> Sequence[nn.Module]:
        """The modules that hold a backbone's layers, and so train at the lower rate."""
        return (self.network.encoder,)

    def export(self) -> Network:
        """The plain network that is saved, and that classifies images one at a time."""
        return self.network
