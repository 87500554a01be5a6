"""`ida export`: a model for a machine without this package."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ida import storage
from ida.encoders.int8 import has_int8
from ida.encoders.names import FROZEN, Precision
from ida.errors import ModelError, SettingsError
from ida.models.bundle import write_bundle
from ida.models.model import Model
from ida.models.onnx_export import export_onnx, on_engine
from ida.models.pair import Pair
from ida.project.loading import load
from ida.project.output_folder import writable


class Exported(NamedTuple):
    path: Path
    notes: list[str]
    """Sentences on what was written, and on how it can differ from the model."""


def export(
    model: Model | str | Path,
    out: str | Path | None = None,
    *,
    bundle: bool = False,
    unknown: bool | None = None,
) -> Exported:
    """Write one ONNX file, or with `bundle` a folder with a runner."""
    path = Path(out or ("bundle" if bundle else "model.onnx")).expanduser()
    name = storage.address(path)
    with storage.staged(path) as draft:
        return Exported(path, _write(model, draft, name, bundle, unknown))


def _write(
    model: Model | str | Path, path: Path, name: str, bundle: bool, unknown: bool | None
) -> list[str]:
    """Return what there is to say of it. `name` is where the user will find it."""
    if not bundle and (path.suffix.lower() != ".onnx" or path.is_dir()):
        raise SettingsError(
            f"--out should name a file that ends in .onnx, not '{name}'. A folder needs --bundle."
        )
    writable(path if bundle else path.parent)
    loaded = load(model, "cpu")
    if bundle and not loaded.backbones:
        raise ModelError(
            "A bundle reads images, and this model reads feature files. Leave --bundle out."
        )
    if isinstance(loaded, Pair) and not bundle:
        raise ModelError(
            "This model is a student with its teacher, which takes two graphs. Add --bundle, or "
            "export the student alone, which lies in the folder 'student' of `ida distil --out`."
        )
    shipped = _as_exported(loaded.with_rule(unknown), bundle)
    difference = (write_bundle if bundle else export_onnx)(shipped, path)

    pairs = zip(loaded.parts, shipped.parts, strict=True)
    changed = [(a, b) for a, b in pairs if a.encoder.precisions != b.encoder.precisions]
    notes = [f"Wrote {name}. Its probabilities are within {difference:.1e} of the model's."]
    for before, after in changed:
        engine = after.encoder.precisions[0]
        other = "+".join(sorted(set(before.encoder.precisions) - {engine}))
        fix = f"Adapt with precision={engine} to avoid that"
        if _can_int8(before) and other == "int8":
            fix = "--bundle keeps the int8 engine"
        notes.append(
            f"That is with its backbone in {engine}. `ida predict` runs it in {other}, so images "
            f"between two classes can get other labels. {fix}."
        )
    if loaded.policy.certificate and not shipped.policy.certificate:
        cause = "on another engine" if changed else "with another rule for `unknown`"
        notes.append(
            f"It defers as the model does, but has no certificate: that was earned {cause}."
        )
    if bundle:
        needs, runner = (shlex.quote(f"{name}/{n}") for n in ("requirements.txt", "predict.py"))
        notes.append(f"Run it with: pip install -r {needs} && python {runner} PHOTOS")
    return notes


def _can_int8(model: Model) -> bool:
    specs = model.card.backbones
    was_exact = model.card.precisions in ((), ("float32",))
    return len(specs) == 1 and has_int8(specs[0]) and not was_exact


def _as_exported(model: Model, bundle: bool) -> Model:
    """On the engines that its graphs have. On another engine, it has no certificate."""
    is_int8 = bundle and _can_int8(model) and model.card.cut == FROZEN
    engine: Precision = "int8" if is_int8 else "float32"
    shipped = on_engine(model, engine)
    if isinstance(shipped, Pair):
        teacher = _as_exported(shipped.teacher, bundle)
        if teacher is not shipped.teacher:
            return replace(shipped, teacher=teacher).with_policy(certificate=None)
    return shipped
