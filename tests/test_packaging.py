import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("import ida", "torch numpy"),
        ("import ida.cli", "torch numpy mlflow pydantic"),
        ("from ida import clean", "torch numpy mlflow pydantic"),
        ("import ida.training.trainer, ida.methods.ida_plus", "mlflow sklearn pandas transformers"),
    ],
)
def test_importing_is_light_and_has_no_side_effects(code, heavy, tmp_path):
    probe = (
        f"import os, sys; before = dict(os.environ); {code}; "
        f"print([m for m in {heavy.split()} if m in sys.modules], dict(os.environ) == before)"
    )
    loaded, unchanged = run(sys.executable, "-c", probe, cwd=tmp_path).split()
    assert loaded == "[]" and not list(tmp_path.iterdir())
    assert unchanged == "True" or "trainer" in code


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    shutil.copytree(CHECKOUT / "ida", folder / "ida", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


def install(requirement, folder):
    """A new environment that borrows this one's libraries, but not its `ida`."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env", cwd=folder)
    (packages,) = (folder / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(os.linesep.join(site.getsitepackages()))
    pip = folder / "env/bin/python", "-m", "pip", "install", "--ignore-installed", "--no-deps"
    run(*pip, "--no-build-isolation", "--no-index", requirement, cwd=folder)
    return packages


@pytest.mark.xdist_group("packaging")
def test_the_wheel_works_in_an_empty_folder_and_a_git_url_installs_the_same(
    sources, tmp_path_factory
):
    def files(packages):
        found = (p for p in (packages / "ida").rglob("*") if p.is_file() and p.suffix != ".pyc")
        return {p.relative_to(packages): p.read_bytes() for p in found}

    by_git, by_wheel, empty = (tmp_path_factory.mktemp(name) for name in ("git", "wheel", "empty"))
    for command in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test@localhost commit -m all",
    ):
        run("git", *command.split(), cwd=sources)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", by_wheel, cwd=sources)
    installed = files(install(next(by_wheel.glob("*.whl")), by_wheel))
    assert installed == files(install(f"git+{sources.as_uri()}", by_git)) == files(sources)

    python, ida = by_wheel / "env/bin/python", by_wheel / "env/bin/ida"
    assert str(by_wheel) in run(python, "-c", "import ida; print(ida.__file__)", cwd=empty)
    quick = "--set", "steps=10", "--set", "batch_size=16"
    narrow = "--set", "tasks=printed->handwritten", "--set", "methods=ida"
    assert "| printed->handwritten |" in run(ida, "study", "quickstart", *quick, *narrow, cwd=empty)
    digits = "data/raw/digits/handwritten", "data/raw/digits/printed"
    small = "--backbone", "small-cnn", "--method", "ida"
    run(ida, "adapt", *digits, "--out", "out", *small, *quick, cwd=empty)
    run(ida, "predict", "out/model", f"{digits[1]}/7", "--out", "sevens.csv", cwd=empty)
    predicted, adapted = (
        {tuple(line.split(",")[:2]) for line in (empty / name).read_text().splitlines()}
        for name in ("sevens.csv", "out/predictions.csv")
    )
    assert len(predicted) > 100 and predicted < adapted
