"""Domain adaptation on arrays, as a scikit-learn classifier."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ida.data.inputs import from_arrays, match_domains
from ida.errors import DataError
from ida.runs.evaluate import Result
from ida.runs.run import Run
from ida.runs.settings import checked_settings
from ida.runs.train import train
from ida.workspace import Workspace


class AdaptiveClassifier(ClassifierMixin, BaseEstimator):
    """Learns from labelled rows `X` for use on rows like the unlabelled `X_target`.

    `settings` takes what `--set` takes. Fitting leaves no file behind and tracks nothing.
    """

    def __init__(
        self, method: str = "auto", seed: int = 0, settings: Mapping[str, Any] | None = None
    ) -> None:
        self.method = method
        self.seed = seed
        self.settings = settings

    def fit(self, X: ArrayLike, y: ArrayLike, X_target: ArrayLike | None = None) -> Self:
        settings = checked_settings(self.settings or {}, self.method, self.seed)
        if X_target is None and self.method != "source":
            raise DataError("There is nothing to adapt to. Pass X_target, or use method='source'.")
        rows, labels = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        target_rows = rows if X_target is None else self._rows(X_target)
        source, target = match_domains(
            [from_arrays("X", rows, numbers)], [from_arrays("X_target", target_rows)]
        )
        with TemporaryDirectory() as scratch:
            run = Run(source, target, self.method, self.seed, settings, Workspace(Path(scratch)))
            record = train(run)
            self.model_ = run.saved_model()
            self.model_.network.cpu()
        self.method_, self.scores_ = Result(run, record, target).method, record.scores
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float32]:
        check_is_fitted(self, "model_")
        return self.model_.predict_proba(self._rows(X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        probabilities = self.predict_proba(X)
        return self.classes_[self.model_.card.decide(probabilities).classes]

    def _rows(self, X: ArrayLike) -> NDArray[np.float32]:
        return validate_data(self, X, dtype=np.float32, reset=False)
