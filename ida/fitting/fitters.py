"""The two ways from embeddings and training answers to a model. Callers need not know which."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from ida.training.history import History
from ida.training.settings import TrainingSettings

if TYPE_CHECKING:
    from ida.fitting.embeddings import Embeddings
    from ida.fitting.fitted import Fitted
    from ida.fitting.run import Run

Watch = Callable[[History], None] | None


class Fitter(ABC):
    is_quick: ClassVar[bool]
    """Whether it refits in the time between two answers."""
    reads_layers: ClassVar[bool]
    """Whether it takes the encoder's intermediate layers beside its output."""
    learns_from_names: ClassVar[bool]
    """Whether a class's name can stand in for its source images."""
    ignored_settings: ClassVar[frozenset[str]]

    @abstractmethod
    def version(self, run: "Run") -> list[object]:
        """What the run's key holds of the code that fits it."""

    @abstractmethod
    def fit(self, run: "Run", embeddings: "Embeddings", watch: Watch = None) -> "Fitted": ...

    def unseen_margins(self, fitted: "Fitted") -> NDArray[np.float32] | None:
        """Of target images that were kept out of the fit. None where that would take too long."""
        return None


class DefaultFitter(Fitter):
    """A linear head on a frozen encoder, fitted directly."""

    is_quick = True
    reads_layers = True
    learns_from_names = True
    ignored_settings = frozenset({*TrainingSettings.model_fields, "bottleneck"} - {"precision"})

    def version(self, run: "Run") -> list[object]:
        return []

    def fit(self, run: "Run", embeddings: "Embeddings", watch: Watch = None) -> "Fitted":
        from ida.fitting.direct import fit_directly

        return fit_directly(run, embeddings)

    def unseen_margins(self, fitted: "Fitted") -> NDArray[np.float32] | None:
        from ida.fitting.direct import cross_fitted_margins

        return cross_fitted_margins(fitted)


class TrainedFitter(Fitter):
    """A network that the trainer fits to a method's losses. Both load only when it is used."""

    is_quick = False
    reads_layers = False
    learns_from_names = False
    ignored_settings = frozenset()

    def version(self, run: "Run") -> list[object]:
        from ida.methods.registry import find_method, method_version
        from ida.training.trainer import TRAINER_VERSION

        method, _ = find_method(run.method, run.settings.plugins)
        return [TRAINER_VERSION, method.name, method_version(method)]  # type: ignore[arg-type]

    def fit(self, run: "Run", embeddings: "Embeddings", watch: Watch = None) -> "Fitted":
        from ida.fitting.trained import selected, trained

        if len(run.candidates) > 1:
            return selected(run, embeddings)
        return trained(run, embeddings, watch)
