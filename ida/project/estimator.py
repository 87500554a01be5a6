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
from ida.project.fitting.evaluate import Result
from ida.project.fitting.run import Run
from ida.project.fitting.settings import checked_settings
from ida.project.fitting.train import train
from ida.project.pipeline_target import as_transformed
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

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = {f"settings__{k}": v for k, v in (self.settings or {}).items()} if deep else {}
        return super().get_params(deep=False) | nested

    def set_params(self, **params: Any) -> Self:
        """Also takes `settings__steps`, and `settings__ida__margin` for `ida.margin`."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("settings__")}
        super().set_params(**params)
        if nested:
            own = {k.removeprefix("settings__").replace("__", "."): v for k, v in nested.items()}
            self.settings = {**(self.settings or {}), **own}
        return self

    def fit(self, X: ArrayLike, y: ArrayLike, X_target: ArrayLike | None = None) -> Self:
        settings = checked_settings(
            {key: _plain(value) for key, value in (self.settings or {}).items()},
            self.method,
            _plain(self.seed),
        )
        if X_target is None and self.method != "source":
            raise DataError("There is nothing to adapt to. Pass X_target, or use method='source'.")
        rows, labels = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        target_rows = rows if X_target is None else self._rows(as_transformed(self, X, X_target))
        source, target = match_domains(
            [from_arrays("X", rows, numbers)], [from_arrays("X_target", target_rows)]
        )
        with TemporaryDirectory() as scratch:
            run = Run(
                source, target, self.method, int(self.seed), settings, Workspace(Path(scratch))
            )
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


def _plain(value: Any) -> Any:
    """A grid that NumPy made holds NumPy's own numbers."""
    return value.item() if isinstance(value, np.generic) else value
