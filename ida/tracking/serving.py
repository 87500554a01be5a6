"""A saved model as an MLflow model. MLflow loads it through this module, so nothing is pickled."""

import base64
import json
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from packaging.requirements import Requirement

from ida.encoders.devices import find_device
from ida.errors import DataError, IdaError
from ida.files import write_json
from ida.models.card import Card
from ida.models.model import Model, Scores
from ida.models.saved import load_model, write_model
from ida.tracking.store import upload
from ida.tracking.uploads import Upload, batches, checked_uploads, rows_of, score_batch, warm_up

MODEL_FOLDER = "data/model"
"""Where the saved model lies inside the MLflow model."""

_VERSION_FOLDER = "version"
_VERSION_FILE = "version.json"
_NEEDED = """filelock imagecodecs mlflow numpy onnx onnxruntime pandas pillow pydantic
    pydicom safetensors tifffile timm torch torchvision tqdm transformers"""
_BASE64 = re.compile(rb"[A-Za-z0-9+/=\r\n]+")


def write_servable(model: Model, destination: Path, about: Mapping[str, str], store: Path) -> None:
    """The saved model with its backbone, its signature, and the code that runs it."""
    import mlflow.pyfunc

    # MLflow would copy the backbone, so it gets an empty folder, which is filled afterwards.
    (empty := destination.with_name("model")).mkdir()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        mlflow.pyfunc.save_model(
            destination,
            loader_module=__name__,
            data_path=str(empty),
            code_paths=[str(Path(__file__).parents[1])],
            signature=_signature(model.card),
            pip_requirements=_requirements(),
            metadata={**about, "classes": list(model.classes)},
        )
    write_model(model, destination / MODEL_FOLDER, store)


def write_address(store: Any, version: Any) -> None:
    """Into the version's files, as MLflow does not tell a model which version it is."""
    note = {"format": 1, "address": f"models:/{version.name}/{version.version}"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / _VERSION_FOLDER
        write_json(folder / _VERSION_FILE, note)
        upload(store, folder, version.source, _VERSION_FOLDER)


def _signature(card: Card) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema, TensorSpec
    from mlflow.types.schema import Array, Map

    vectors = TensorSpec(np.dtype(np.float32), (-1, card.width))
    answers = [
        ColSpec("string", "label", required=False),
        ColSpec("double", "confidence"),
        ColSpec(Map(DataType.double), "probabilities"),
        ColSpec(Array(DataType.string), "guesses", required=False),
        ColSpec("string", "error", required=False),
        ColSpec("string", "model_version"),
    ]
    takes = ColSpec("binary", "image") if card.backbones else vectors
    # A default of None leaves it to the model's policy.
    params = [
        ParamSpec("skip_unreadable", "boolean", False),
        ParamSpec("unknown", "boolean", None),
        ParamSpec("threshold", "double", None),
        ParamSpec("defer", "boolean", True),
    ]
    return ModelSignature(Schema([takes]), Schema(answers), ParamSchema(params))


def _requirements() -> list[str]:
    """This package's own ranges. The versions that are installed here may not exist for the Python
    that serves. A model reads HEIC where the one who registered it could."""
    needed = {*_NEEDED.split(), *(["pillow-heif"] if find_spec("pillow_heif") else [])}
    declared = map(Requirement, metadata.requires("image-domain-adaptation") or ())
    return sorted({f"{each.name}{each.specifier}" for each in declared if each.name in needed})


class Served:
    def __init__(self, model: Model, address: str | None) -> None:
        self.model = model
        self.address = address

    def predict(self, request: Any, params: Mapping[str, Any] | None = None) -> Any:
        import pandas as pd
        from mlflow import MlflowException

        options = {name: value for name, value in (params or {}).items() if value is not None}
        skip = options.pop("skip_unreadable", False)
        try:
            model = self.model.with_rule(**options, warn=True)
            if model.backbones:
                rows = _of_images(model, request, skip)
            else:
                rows = _of_vectors(model, request)
            _raise_first(rows, skip)
        except IdaError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        columns = ["label", "confidence", "probabilities"]
        columns += ["guesses"] * (self.model.policy.defer_below is not None) + ["error"] * skip
        # As objects, since pandas would turn None into NaN, which is not JSON.
        cells = [[answer.get(column) for column in columns] for answer in _answers(model, rows)]
        table = pd.DataFrame(cells, columns=columns, dtype=object)
        if self.address:
            table["model_version"] = self.address
        return table if skip else table.astype({"confidence": float})


def _answers(model: Model, rows: list[Scores | DataError]) -> Iterator[dict[str, Any]]:
    good = [row for row in rows if isinstance(row, Scores)]
    decisions = zip(*model.decide(Scores.joined(good)), strict=True) if good else iter(())
    for row in rows:
        if isinstance(row, DataError):
            yield {"error": str(row)}
            continue
        _, label, confidence, guesses = next(decisions)
        yield {
            "label": label,
            "confidence": float(confidence),
            "probabilities": dict(zip(model.classes, row.probabilities[0].tolist(), strict=True)),
            "guesses": list(guesses),
        }


def _of_images(model: Model, request: Any, skip: bool) -> list[Scores | DataError]:
    uploads = checked_uploads([_content(cell) for cell in request["image"]])
    _raise_first(uploads, skip)
    good = batches([each for each in uploads if isinstance(each, Upload)])
    scored = (row for batch in good for row in score_batch(model, batch))
    return [next(scored) if isinstance(each, Upload) else each for each in uploads]


def _of_vectors(model: Model, request: Any) -> list[Scores | DataError]:
    vectors = np.asarray(request, np.float32)
    finite = np.asarray(np.isfinite(vectors).all(1))
    scores = model.classify(np.where(finite[:, None], vectors, 0))[1]
    fault = DataError("The features hold NaN or infinity. Send finite numbers.")
    return [row if good else fault for row, good in zip(rows_of(scores), finite, strict=True)]


def _raise_first(results: Iterable[object], skip: bool) -> None:
    for result in results:
        if isinstance(result, DataError) and not skip:
            raise result


def _content(cell: object) -> bytes | DataError:
    """No text of a request is ever taken for a path."""
    content = cell.encode(errors="replace") if isinstance(cell, str) else cell
    if not isinstance(content, bytes):
        return DataError("Send the bytes of each image file, in base64, under 'image'.")
    # MLflow decodes base64 for some forms of request only. No image file looks like base64.
    try:
        return base64.b64decode(content) if _BASE64.fullmatch(content) else content
    except ValueError:
        return DataError("An 'image' is neither an image file nor one in base64.")


def _load_pyfunc(data_path: str) -> Served:
    folder = Path(data_path)
    note = folder.absolute().parents[1] / _VERSION_FOLDER / _VERSION_FILE
    address = json.loads(note.read_bytes())["address"] if note.exists() else None
    model = load_model(folder, find_device("auto") if torch.cuda.is_available() else "cpu")
    for part in model.parts if model.card.backbones else ():
        warm_up(part)
    return Served(model, address)
