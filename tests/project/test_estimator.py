import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ida import AdaptiveClassifier, IdaError


@pytest.fixture
def arrays(blobs):
    source, target = blobs
    return source.vectors, np.array([10, 2, -1] * 30), target.vectors


def test_the_documented_example_leaves_no_file(arrays, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(zip(("X", "y", "X_target"), arrays, strict=True))
    exec(example("docs/usage.md", "estimator"), names)
    assert (names["labels"] == names["y"]).mean() > 0.95
    assert not list(tmp_path.iterdir())


def test_it_clones_pickles_and_orders_columns_by_class(arrays):
    X, _, X_target = arrays
    y = np.arange(90) % 3 * 4 + np.arange(90) % 4  # twelve classes: 10 must not sort before 2
    X = np.hstack([X, 5 * np.eye(12)[y]])
    first = AdaptiveClassifier("dann", seed=3, settings={"steps": 60}).fit(X, y, X_target=X + 0.1)
    probabilities = clone(first).fit(X, y, X_target=X + 0.1).predict_proba(X)
    assert np.array_equal(probabilities, pickle.loads(pickle.dumps(first)).predict_proba(X))
    assert probabilities.sum(1) == pytest.approx(1, abs=1e-5)
    assert first.classes_[probabilities.argmax(1)].tolist() == y.tolist()
    with pytest.raises(ValueError, match="20 features"):
        first.predict(X_target)


def test_it_refuses_what_cannot_work(arrays):
    X, y, X_target = arrays
    with pytest.raises(NotFittedError):
        AdaptiveClassifier().predict(X)
    with pytest.raises(IdaError, match="Pass X_target"):
        AdaptiveClassifier().fit(X, y)
    with pytest.raises(IdaError, match="Did you mean 'steps'"):
        AdaptiveClassifier(settings={"step": 1}).fit(X, y, X_target)
