import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from ida import AdaptiveClassifier, IdaError


@pytest.fixture
def arrays(blobs):
    source, target = blobs
    return source.vectors, np.array([10, 2, -1] * 30), target.vectors


def test_the_documented_example_leaves_no_file(arrays, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(zip(("X", "y", "X_target"), arrays, strict=True))
    exec(example("docs/reference.md", "estimator"), names)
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


@pytest.mark.filterwarnings("error:X_target")
@pytest.mark.parametrize("step", [StandardScaler(), Normalizer(), PCA(4, random_state=0)])
def test_a_pipeline_routes_the_target_through_its_steps_or_is_told_to(step, arrays):
    X, y, X_target = 50 * arrays[0] + 300, arrays[1], 50 * arrays[2] + 300
    ready = step.fit(X).transform(X_target)
    expected = AdaptiveClassifier().fit(step.transform(X), y, ready).predict_proba(ready)
    steps = [("step", step), ("last", AdaptiveClassifier())]
    with sklearn.config_context(enable_metadata_routing=True):
        routed = Pipeline(steps, transform_input=["X_target"]).fit(X, y, X_target=X_target)
        np.testing.assert_allclose(routed.predict_proba(X_target), expected, atol=0.02)
    with pytest.raises((IdaError, UserWarning), match="transform_input"):
        Pipeline(steps).fit(X, y, last__X_target=X_target)


def test_a_grid_search_sets_single_settings_on_data_frames(arrays):
    X, y, X_target = arrays
    grid = {"settings__steps": np.array([1, 40]), "settings__ida__margin": [5]}
    search = GridSearchCV(AdaptiveClassifier("ida"), grid, cv=2, error_score="raise")
    search.fit(pd.DataFrame(X), pd.Series(y), X_target=pd.DataFrame(X_target[:80]))
    best = search.best_estimator_
    assert best.settings == {"steps": 40, "ida.margin": 5}
    assert best.get_params()["settings__steps"] == 40
    assert best.model_.predict(pd.DataFrame(X)) == best.model_.predict(X)
