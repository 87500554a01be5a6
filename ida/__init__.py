"""Unsupervised domain adaptation of image classifiers.

The public names load on first use, so that importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ida.api.adaptation import Adaptation, adapt
    from ida.api.cleaning import clean
    from ida.api.distilling import distil
    from ida.api.estimator import AdaptiveClassifier
    from ida.api.evaluation import evaluate
    from ida.api.labelling import label
    from ida.api.loading import load
    from ida.api.monitoring import monitor
    from ida.errors import IdaError
    from ida.models.model import Model

__all__ = [
    "Adaptation",
    "AdaptiveClassifier",
    "IdaError",
    "Model",
    "adapt",
    "clean",
    "distil",
    "evaluate",
    "label",
    "load",
    "monitor",
]

_HOMES = {
    "Adaptation": "ida.api.adaptation",
    "AdaptiveClassifier": "ida.api.estimator",
    "IdaError": "ida.errors",
    "Model": "ida.models.model",
    "adapt": "ida.api.adaptation",
    "clean": "ida.api.cleaning",
    "distil": "ida.api.distilling",
    "evaluate": "ida.api.evaluation",
    "label": "ida.api.labelling",
    "load": "ida.api.loading",
    "monitor": "ida.api.monitoring",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ida' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
