"""Unsupervised domain adaptation of image classifiers.

The public names load on first use, so that importing the package is instant.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ida.actions.adapt import Adaptation as Adaptation
    from ida.actions.adapt import adapt as adapt
    from ida.actions.answers import answers as answers
    from ida.actions.certify import certify as certify
    from ida.actions.classes import classes as classes
    from ida.actions.clean import clean as clean
    from ida.actions.count import count as count
    from ida.actions.distil import distil as distil
    from ida.actions.evaluate import evaluate as evaluate
    from ida.actions.export import export as export
    from ida.actions.label import label as label
    from ida.actions.monitor import monitor as monitor
    from ida.actions.predict import predict as predict
    from ida.actions.refresh import refresh as refresh
    from ida.actions.ship import promote as promote
    from ida.actions.status import status as status
    from ida.errors import IdaError as IdaError
    from ida.fitting.estimator import AdaptiveClassifier as AdaptiveClassifier
    from ida.models.model import Model as Model
    from ida.project.loading import load as load

# ONNX Runtime reads this once, as it is imported, and other libraries import it before we do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "Adaptation": "ida.actions.adapt",
    "AdaptiveClassifier": "ida.fitting.estimator",
    "IdaError": "ida.errors",
    "Model": "ida.models.model",
    "adapt": "ida.actions.adapt",
    "answers": "ida.actions.answers",
    "certify": "ida.actions.certify",
    "classes": "ida.actions.classes",
    "clean": "ida.actions.clean",
    "count": "ida.actions.count",
    "distil": "ida.actions.distil",
    "evaluate": "ida.actions.evaluate",
    "export": "ida.actions.export",
    "label": "ida.actions.label",
    "load": "ida.project.loading",
    "monitor": "ida.actions.monitor",
    "predict": "ida.actions.predict",
    "promote": "ida.actions.ship",
    "refresh": "ida.actions.refresh",
    "status": "ida.actions.status",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ida' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
