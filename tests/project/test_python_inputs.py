from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import ida
from ida import AdaptiveClassifier


@pytest.fixture
def rows(blobs):
    source, target = blobs
    y = np.array([sample.label for sample in source.samples])
    return 50 * source.vectors + 300, y, 50 * target.vectors + 300


def classifier():
    return AdaptiveClassifier(settings={"steps": 30})


@pytest.mark.parametrize("way", ["raw", "nested", "fewer columns", "by hand", "routed"])
def test_the_target_goes_through_a_pipelines_steps_once(way, rows):
    X, y, X_target = rows
    step = PCA(4, random_state=0) if way == "fewer columns" else StandardScaler()
    ready = step.fit(X).transform(X_target)
    expected = classifier().fit(step.transform(X), y, ready).predict_proba(ready)
    pipeline = Pipeline([("step", step), ("last", classifier())])
    if way == "nested":
        pipeline = Pipeline([("step", step), ("last", make_pipeline(classifier()))])
        pipeline.fit(X, y, last__adaptiveclassifier__X_target=X_target)
    elif way == "by hand":
        with pytest.warns(UserWarning, match="looks transformed already"):
            pipeline.fit(X, y, last__X_target=ready)
    elif way == "routed":
        with sklearn.config_context(enable_metadata_routing=True):
            pipeline[-1].set_fit_request(X_target=True)
            pipeline.set_params(transform_input=["X_target"]).fit(X, y, X_target=X_target)
    else:
        pipeline.fit(X, y, last__X_target=X_target)
    np.testing.assert_allclose(pipeline.predict_proba(X_target), expected, atol=0.02)


def test_a_grid_search_sets_single_settings_on_data_frames(rows):
    X, y, X_target = rows
    grid = {"settings__steps": np.array([1, 40]), "settings__ida__margin": [5]}
    search = GridSearchCV(AdaptiveClassifier("ida"), grid, cv=2, error_score="raise")
    search.fit(pd.DataFrame(X), pd.Series(y), X_target=pd.DataFrame(X_target[:80]))
    best = search.best_estimator_
    assert best.settings == {"steps": 40, "ida.margin": 5}
    assert best.get_params()["settings__steps"] == 40
    assert best.model_.predict(pd.DataFrame(X)) == best.model_.predict(X)


def test_tables_series_and_generators_of_paths(tiny_siglip, draw_domain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = (sorted(draw_domain(Path(n), seed).rglob("*.png")) for seed, n in enumerate("ab"))
    settings = {"backbone": "siglip2", "weights": tiny_siglip, "steps": 40}
    expected = ida.adapt("a", "b", labels={b[0]: "flat"}, **settings)
    table = pd.DataFrame({"path": a, "label": [file.parent.name for file in a]})
    labels = pd.Series({b[0]: "flat", b[1]: None})
    done = ida.adapt(table, iter(b), labels=labels, **settings)
    assert done.predictions == expected.predictions
    series = pd.Series(list(map(str, b)), index=range(50, 62))
    for images in (series, series.to_frame("file"), series.to_numpy(), (file for file in b)):
        assert done.model.predict(images) == [file.parent.name for file in b]
    with pytest.raises(ValueError, match="type float is no image"):
        done.model.predict([b[0], float("nan")])
