import json
from contextlib import contextmanager

import numpy as np
import pytest

from ida.studies.plan import plan_study
from ida.studies.results import results_of
from ida.studies.stages import analyse, train
from ida.workspace import Workspace


@pytest.fixture(scope="session")
def odd_classes():
    return "<img src=x onerror=alert(1)>", '猫 $\\x{ & "قط"'


@pytest.fixture
def made_up_results(tmp_path):
    """The results of a built-in study whose every run gives the metrics that `score` returns."""

    def make(study, score, **overrides):
        return results_of(plan_study(study, overrides, Workspace(tmp_path)).runs, score)

    return make


@pytest.fixture(scope="session")
def studies(tmp_path_factory, draw_domain, odd_classes):
    """Two finished studies of a user, with their results: of images, and of unlabelled features."""
    root = tmp_path_factory.mktemp("studies")
    for seed, name in enumerate(["lab", "field"]):
        for folder, label in zip(
            sorted(draw_domain(root / name, seed).iterdir()), odd_classes, strict=True
        ):
            folder.rename(folder.with_name(label))
    vectors = np.random.default_rng(0).normal(size=(24, 6))
    np.savez(root / "source.npz", features=vectors[:12], labels=np.arange(12) % 3)
    np.savez(root / "target.npz", features=vectors[12:])

    def analysed(task):
        return {key: [task] for key in ("tasks", "bound", "embed", "explain")}

    coloured = {"name": "colored", "tasks": ["lab->$\\x{$ P=0.5", "lab->$\\x{$ P=1.0"]}
    images = {
        "description": "<script>alert(1)</script>",
        "domains": {"lab": "lab", "$\\x{$": "field"},
        "settings": {
            "backbone": "small-cnn",
            "steps": 6,
            "batch_size": 4,
            "methods": "dann,ida",
            "workers": 1,
        },
        "experiments": [{**analysed("lab->$\\x{$"), "seeds": [0, 1]}, {**coloured, "seeds": [0]}],
    }
    features = {
        "domains": {"a": "source.npz", "b": "target.npz"},
        "settings": {"steps": 1, "workers": 1},
        "experiments": [{**analysed("a->b"), "methods": ["source", "auto"], "seeds": [0]}],
    }
    own = {"images": images, "features": features}
    (root / "params.yaml").write_text(json.dumps({"studies": own}))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "IDA_CACHE"):
            patch.delenv(name, raising=False)
        plans = {name: plan_study(name, workspace=Workspace(root)) for name in own}
        for plan in plans.values():
            train(plan), analyse(plan)
        return {name: (plan, results_of(plan.runs)) for name, plan in plans.items()}


@pytest.fixture(scope="module")
def opened(browser):
    """Opens a report in Chromium, and checks that it shows whole, and fetches and runs nothing."""

    @contextmanager
    def open_page(path):
        # With its own policy off, the page must be safe by its escaping alone.
        with browser.new_context(bypass_csp=True, offline=True) as context:
            page, events = context.new_page(), []
            page.on("request", lambda request: events.append(request.url))
            page.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            assert page.locator("script").count() == 0
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            yield page

    return open_page
