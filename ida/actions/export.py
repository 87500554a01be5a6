"""`ida export`: a model for a machine without this package."""

import shlex
from pathlib import Path
from typing import NamedTuple

from ida import storage
from ida.encoders.int8 import has_int8
from ida.encoders.names import Precision
from ida.errors import ModelError, SettingsError
from ida.models.bundle import write_bundle
from ida.models.model import Model
from ida.models.onnx_export import export_onnx, on_engine
from ida.project.destination import writable
from ida.project.loading import load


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
    own = load(model, "cpu")
    if bundle and not own.backbones:
        raise ModelError(
            "A bundle reads images, and this model reads feature files. Leave --bundle out."
        )
    specs, engines = own.card.backbones, set(own.encoder.precisions)
    was_exact = own.card.precisions in ((), ("float32",))
    can_int8 = len(specs) == 1 and has_int8(specs[0]) and not was_exact
    engine: Precision = "int8" if bundle and can_int8 and own.card.cut == "fc7" else "float32"
    shipped = on_engine(own.with_rule(unknown), engine)
    difference = (write_bundle if bundle else export_onnx)(shipped, path)

    notes = [f"Wrote {name}. Its probabilities are within {difference:.1e} of the model's."]
    if other := "+".join(sorted(engines - {engine})):
        fix = f"Adapt with precision={engine} to avoid that"
        if can_int8 and other == "int8":
            fix = "--bundle keeps the int8 engine"
        notes.append(
            f"That is with its backbone in {engine}. `ida predict` runs it in {other}, so images "
            f"between two classes can get other labels. {fix}."
        )
    if own.policy.certificate and not shipped.policy.certificate:
        cause = "on another engine" if other else "with another rule for `unknown`"
        notes.append(
            f"It defers as the model does, but has no certificate: that was earned {cause}."
        )
    if bundle:
        needs, runner = (shlex.quote(f"{name}/{n}") for n in ("requirements.txt", "predict.py"))
        notes.append(f"Run it with: pip install -r {needs} && python {runner} PHOTOS")
    return notes
