"""Write one small project with every stored format, as the `ida` on PYTHONPATH stores them.

    git clone . ../release && git -C ../release checkout COMMIT
    PYTHONPATH=../release python tests/released/write_examples.py tests/released/VERSION

`project.tar.xz` is the project's folder, and `expected.json` what that commit answered. The tests
take every such folder. Never write a release's folder again to make a test pass.
"""

import dataclasses
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from typer.main import get_command
from typer.testing import CliRunner

import ida
import ida.methods
from ida.cli import app

NAME = "studio-to-phone"
CLASSES = ("ant", "bee", "cat")
STEPS, STOPPED_AT = 60, 20

_SHORT = {"steps": STEPS, "batch_size": 16, "device": "cpu"}
_ROWS = {"source": "lab.npz", "target": "field.npz", **_SHORT}
_IMAGES = {"source": "studio", "target": "phone", **_SHORT}
_VIT = {**_IMAGES, "backbone": "hf:tiny/vit", "weights": "weights/vit"}
_RESNET = {**_IMAGES, "backbone": "timm:test_resnet", "weights": "weights/resnet"}
_JOINED = {"backbone": "hf:tiny/vit+hf:tiny/dinov2", "weights": "weights/vit+weights/dinov2"}

RUNS = {
    "features": {**_ROWS, "method": "dann"},
    "images": {**_VIT, "method": "dann"},
    "joined": {**_IMAGES, **_JOINED, "method": "source"},
    "auto": {**_ROWS, "method": "auto"},
    "plugin": {**_ROWS, "method": "hooked/strong", "plugins": ["plugin.py"], "steps": 10},
    "scratch": {**_IMAGES, "backbone": "small-cnn", "method": "source", "steps": 10},
    "fine-tuned": {**_RESNET, "cut": "fc6", "method": "source", "steps": 20},
}
"""The arguments of `ida.adapt` for each finished run."""
WITH_OUTPUTS = ("features", "images", "joined")
EXPORTED = ("features", "scratch", "joined")
INTERRUPTED = {**_ROWS, "method": "dann", "seed": 1, "checkpoint_seconds": 0}
REGISTERED = {**_VIT, "method": "source", "register": True}

_PARAMS = f"""\
format: 1
study: shop
overrides: {{steps: {STEPS}, seeds: [0], workers: 1, device: cpu}}
studies:
  shop:
    description: Two feature files.
    domains: {{lab: lab.npz, field: field.npz}}
    settings: {{steps: 5, batch_size: 16}}
    experiments:
      - name: one-to-one
        tasks: [lab->field]
        methods: [source, dann]
        seeds: [0, 1, 2]
"""


def command(line, exit_code=0):
    done = CliRunner().invoke(app, line, catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return done.stdout


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def probes(model):
    """Inputs that are less clear than the target's, where every probability is near 0 or 1."""
    if model in ("features", "auto", "plugin"):
        return np.load("probes.npy")
    return sorted(Path("probes").iterdir())


def run_folder(adaptation):
    return Path("data/runs", adaptation.model.card.run_key[:24])


def learned(folder):
    """What training gave, before any calibration."""
    losses = read_json(folder / "record.json")["history"]["losses"]
    weights = load_file(folder / "model" / "network.safetensors")["classifier.weight"]
    last = {term: points[-1][1] for term, points in losses.items()}
    return last | {f"weight {n}": value for n, value in enumerate(weights[0, :16].tolist())}


@contextmanager
def counting_steps(stop_after=None):
    """A list that grows with each step of `source` or `dann`, which pass through M once."""
    steps = []

    def count(module, _inputs):
        if isinstance(module, torch.nn.BatchNorm1d) and module.training:
            if len(steps) == stop_after:
                raise KeyboardInterrupt
            steps.append(module)

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        yield steps


# An interface is a list of facts, so that a later release passes if it only adds some.


def command_facts():
    for name, described in get_command(app).commands.items():
        arguments = [p for p in described.params if p.param_type_name == "argument"]
        required = [p.opts[0] for p in described.params if p.required and p not in arguments]
        yield f"ida {name} requires {sum(p.required for p in arguments)} arguments and {required}"
        for position, argument in enumerate(arguments):
            yield f"ida {name} argument {position}{'...' if argument.nargs < 0 else ''}"
        for option in (p for p in described.params if p not in arguments):
            value = "" if option.is_flag else " VALUE..." if option.multiple else " VALUE"
            yield from (f"ida {name} {flag}{value}" for flag in option.opts)


def _signature_facts(name, function):
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    yield f"{name} requires {[p.name for p in named if p.default is p.empty]}"
    for position, p in enumerate(parameters):
        if p.kind is p.VAR_KEYWORD:
            yield f"{name} takes any keyword"
            continue
        yield f"{name} takes {p.name}"
        if p.kind is p.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {p.name} at {position}"
        if p.default is not p.empty:
            yield f"{name} defaults to {p.name}={p.default!r}"


def _field_facts(kind):
    fields = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind)]
    derived = [name for name, value in vars(kind).items() if isinstance(value, cached_property)]
    return [f"{kind.__name__} has {field}" for field in [*fields, *derived]]


def python_facts():
    yield from (f"ida.{name}" for name in ida.__all__ if hasattr(ida, name))
    yield from _field_facts(ida.Adaptation)
    for name in ("adapt", "load", "AdaptiveClassifier"):
        yield from _signature_facts(name, getattr(ida, name))
    for kind, names in (
        (ida.Model, ("predict", "predict_proba")),
        (ida.AdaptiveClassifier, ("fit", "predict", "predict_proba")),
    ):
        for name in names:
            yield from _signature_facts(f"{kind.__name__}.{name}", getattr(kind, name))


def method_facts():
    methods = ida.methods
    yield from (f"ida.methods.{name}" for name in methods.__all__ if hasattr(methods, name))
    for kind in (methods.Batch, methods.TrainingSet):
        yield from _field_facts(kind)
    for name in ("Adam", "Phase", "Method", "ramp", "reverse_gradient"):
        yield from _signature_facts(name, getattr(methods, name))
    for name, member in vars(methods.Method).items():
        if not name.startswith("_"):
            yield f"Method has {name}"
            if inspect.isfunction(member):
                yield from _signature_facts(f"Method.{name}", member)


def deployment_facts():
    from pipelines.flows import FLOWS

    for flow in FLOWS:
        yield from _signature_facts(f"{flow.name}/{flow.fn.__name__}", flow.fn)


INTERFACES = {
    "commands": command_facts,
    "python": python_facts,
    "methods": method_facts,
    "deployments": deployment_facts,
}


def exported(model):
    import onnxruntime

    command(f"export {model} --out model.onnx")
    return onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])


def onnx_facts(session):
    yield f"inputs {[(i.name, i.type, i.shape) for i in session.get_inputs()]}"
    for position, output in enumerate(session.get_outputs()):
        yield f"output {position} {(output.name, output.type, output.shape)}"
    about = session.get_modelmeta().custom_metadata_map
    yield from (f"has {key}" for key in sorted(about))
    for name, how in json.loads(about["preprocessing"]).items():
        yield from (f"{name} {key}={value}" for key, value in how.items())
    yield from (f"{key}={about[key]}" for key in ("classes", "backbone", "method", "run_key"))


def _write_inputs():
    generator = np.random.default_rng(0)
    for domain, count, light in (("studio", 24, 160), ("phone", 24, 145), ("check", 8, 145)):
        for number, name in enumerate(CLASSES):
            Path(domain, name).mkdir(parents=True)
            for index in range(count):
                pixels = generator.integers(0, 60, (8, 8, 3)) + light * np.eye(3)[number]
                Image.fromarray(pixels.astype(np.uint8)).save(f"{domain}/{name}/{index}.png")
    # Gives the remembered checks a finding to hold.
    shutil.copy("studio/ant/0.png", "studio/ant/copy.png")
    Path("probes").mkdir()
    for index in range(4):
        tint = 70 * np.eye(3, dtype=np.uint8)[index % 3]
        patches = Image.fromarray(generator.integers(0, 100, (3, 4, 3), np.uint8) + tint)
        patches.resize((40, 28), Image.Resampling.NEAREST).save(f"probes/{index}.png")

    labels, centres = np.arange(90) % 3, 3 * generator.normal(size=(3, 8))
    for name, shift in (("lab", 0), ("field", 0.5)):
        rows = centres[labels] + generator.normal(size=(90, 8)) + shift
        np.savez(name, features=rows, labels=np.array(CLASSES)[labels])
    np.save("probes", (centres.mean(0) + 0.3 * generator.normal(size=(4, 8))).astype(np.float32))
    Path("params.yaml").write_text(_PARAMS)
    shutil.copy(Path(__file__).with_name("plugin.py"), ".")


def _write_weights():
    import timm
    import transformers

    torch.manual_seed(0)
    tiny = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    tiny |= {"image_size": 16, "patch_size": 8, "initializer_range": 0.2}
    cropped = {"size": {"shortest_edge": 20}, "do_center_crop": True, "crop_size": 16}
    for name, own, processor in (
        ("vit", {"intermediate_size": 32}, {"size": 16}),
        ("dinov2", {}, {**cropped, "resample": 3}),
    ):
        config = transformers.AutoConfig.for_model(name, **tiny, **own)
        transformers.AutoModel.from_config(config).save_pretrained(f"weights/{name}")
        scaling = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.2]}
        Path(f"weights/{name}/preprocessor_config.json").write_text(json.dumps(processor | scaling))
    resnet = timm.create_model("test_resnet", num_classes=0, zero_init_last=False).state_dict()
    # Filters of two values compress well.
    signs = {
        name: w.sign() * (2 / w[0].numel()) ** 0.5 if w.ndim == 4 else w
        for name, w in resnet.items()
    }
    Path("weights/resnet").mkdir()
    save_file(signs, "weights/resnet/model.safetensors")


def _write_runs(scratch):
    runs = {}
    for name, arguments in RUNS.items():
        out = f"out/{name}" if name in WITH_OUTPUTS else None
        # The inputs of a backbone's own layers would outweigh all the rest.
        moved = {"IDA_CACHE": str(scratch / "cache")} if name == "fine-tuned" else {}
        with patch.dict(os.environ, moved):
            done = ida.adapt(out=out, **arguments)
        folder = run_folder(done)
        model = out or (folder / "model").as_posix()
        runs[name] = {
            "folder": folder.as_posix(),
            "model": model,
            "method": done.method,
            "metrics": done.metrics,
            "learned": learned(folder),
            "probabilities": ida.load(model).predict_proba(probes(name)).tolist(),
        }
        if name in EXPORTED:
            runs[name]["onnx"] = list(onnx_facts(exported(model)))
    return runs


def _write_checkpoint(scratch):
    for name in ("lab.npz", "field.npz"):
        shutil.copy(name, scratch)
    with chdir(scratch):
        unbroken = learned(run_folder(ida.adapt(**INTERRUPTED)))
    with counting_steps(stop_after=STOPPED_AT), suppress(KeyboardInterrupt):
        ida.adapt(**INTERRUPTED)
    return unbroken


def _write_registry():
    """Version 1 was the champion, 2 was refused, 3 is the champion and 4 the candidate."""
    versions = [ida.adapt(**REGISTERED)]
    command(f"promote {NAME} --note first")
    versions.append(ida.adapt(**REGISTERED | {"steps": 1, "learning_rate": 1e-6}))
    command(f"promote {NAME}", exit_code=1)
    versions.append(ida.adapt(**REGISTERED, seed=1))
    command(f"promote {NAME} --check-set check --note checked")
    versions.append(ida.adapt(**REGISTERED | {"method": "dann"}))
    return {
        "history": command(f"promote {NAME} --history").splitlines(),
        "probabilities": {
            number: version.model.predict_proba(probes("images")).tolist()
            for number, version in enumerate(versions, 1)
        },
    }


def _methods_and_settings():
    listing = command("methods")
    names = re.findall(r"^([\w-]+): ", listing, re.MULTILINE)
    for method, variants in re.findall(r"variants, as (\S+)/NAME: (.*)", listing):
        names += [f"{method}/{variant}" for variant in variants.split(", ")]
    settings = re.findall(r"^    ([\w.-]+=(?:\[.*?\]|\S+))", listing, re.MULTILINE)
    return {"methods": names, "settings": settings}


def _packed(member):
    if member.name.endswith(("__pycache__", ".lock", ".html", ".onnx", "./reports")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_examples(destination):
    for name in ("MLFLOW_TRACKING_URI", "IDA_CACHE"):
        os.environ.pop(name, None)
    checkout = Path(ida.__file__).parents[1]
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True)
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch, project = Path(folder), Path(folder, "project")
        os.environ.update(LOGNAME="someone", DO_NOT_TRACK="1", PREFECT_HOME=f"{scratch}/prefect")
        project.mkdir()
        with chdir(project):
            _write_inputs()
            _write_weights()
            expected = {
                "commit": commit.strip(),
                "interfaces": {name: list(facts()) for name, facts in INTERFACES.items()},
                **_methods_and_settings(),
                "registry": _write_registry(),
                "runs": _write_runs(scratch),
            }
            command("study")
            expected["results"] = Path("reports/shop/results.csv").read_text().splitlines()
            expected["unbroken"] = _write_checkpoint(scratch)
        with tarfile.open(destination / "project.tar.xz", "w:xz", preset=8) as archive:
            archive.add(project, ".", filter=_packed)
    (destination / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write_examples(Path(sys.argv[1]).absolute())
