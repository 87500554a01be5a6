import pytest

from ida.data.target_labels import TargetLabels
from ida.fitting.fitted import fit
from ida.fitting.registration import register
from ida.fitting.run import Run
from ida.fitting.settings import run_settings
from ida.fitting.tracked import track


@pytest.fixture(scope="session")
def fitted_on():
    def fitted(source, target, workspace, seed=0, taught=(), **settings):
        labels = TargetLabels({s.key: s.label for s in target.take(taught).samples})
        chosen = run_settings({"device": "cpu", **settings})
        return fit(Run(source, target.unlabelled(), "auto", seed, chosen, workspace, labels))

    return fitted


@pytest.fixture(scope="session")
def offer():
    """Registers a fit, and gives the version's address."""

    def offer(fitted, name, **options):
        workspace = fitted.run.workspace
        entry = track(fitted, "adapt", "task", workspace, {})
        return register(fitted, entry, workspace, name=name, **options)

    return offer


@pytest.fixture(scope="session")
def certified():
    """The model as if it had earned a certificate, for tests of what carries one."""

    def certified(model, threshold, max_error=5):
        proof = {"model": model.digest, "threshold": threshold, "max_error": max_error}
        return model.with_policy(defer_below=threshold, certificate=proof)

    return certified


@pytest.fixture(scope="session")
def bars(tmp_path_factory, draw_domain, tiny_siglip, fitted_on):
    """A fit on images, with a workspace of its own, and a check set on which it is right."""
    from ida.data.inputs import read_domain
    from ida.workspace import Workspace

    folder = tmp_path_factory.mktemp("bars")
    studio, phone, check = (
        read_domain(draw_domain(folder / name, seed, count=12))
        for seed, name in enumerate(["studio", "phone", "check"])
    )
    workspace = Workspace(folder / "work")
    return fitted_on(studio, phone, workspace, backbone="siglip2", weights=str(tiny_siglip)), check
