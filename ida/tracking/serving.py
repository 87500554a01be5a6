"""A saved model as an MLflow model. MLflow loads it through this module, so nothing is pickled."""

import base64
import io
import json
import re
import sys
import tempfile
import warnings
from collections.abc import Mapping
from functools import wraps
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ida.data.images import open_image
from ida.encoders.devices import find_device
from ida.errors import DataError, IdaError
from ida.files import write_json
from ida.models.model import Card, Inputs, Model
from ida.models.saved import bundle_model, load_model, read_card

MODEL_FOLDER = "data/model"
"""Where the saved model lies inside the MLflow model."""
VERSION_FOLDER = "version"
"""Added once the registry has given its number: MLflow does not tell a model which one it is."""

_VERSION_FILE = f"{VERSION_FOLDER}/version.json"
_SKIP, _UNKNOWN = "skip_unreadable", "unknown"
_NEEDED = """imagecodecs mlflow numpy onnx onnxruntime pandas pillow pydantic safetensors tifffile
    timm torch torchvision tqdm transformers"""
_BASE64 = re.compile(rb"[A-Za-z0-9+/=\r\n]+")


def write_servable(folder: Path, destination: Path, about: dict[str, str], store: Path) -> None:
    """The saved model with its backbone, its signature, and the code that runs it."""
    import mlflow.pyfunc

    card = read_card(folder)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        bundle_model(folder, Path(scratch) / "model", [store])
        mlflow.pyfunc.save_model(
            destination,
            loader_module=__name__,
            data_path=str(Path(scratch) / "model"),
            code_paths=[str(Path(__file__).parents[1])],
            signature=_signature(card),
            pip_requirements=_requirements(),
            metadata={**about, "classes": list(card.classes)},
        )


def write_version(servable: Path, address: str) -> None:
    write_json(servable / _VERSION_FILE, {"format": 1, "address": address})


def _signature(card: Card) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import (
        ColSpec,
        DataType,
        Map,
        ParamSchema,
        ParamSpec,
        Schema,
        TensorSpec,
    )

    vectors = TensorSpec(np.dtype(np.float32), (-1, card.width))
    answers = [
        ColSpec("string", "label"),
        ColSpec("double", "confidence"),
        ColSpec(Map(DataType.double), "probabilities"),
        ColSpec("string", "model_version"),
        ColSpec("string", "error", required=False),
    ]
    takes = ColSpec("binary", "image") if card.backbones else vectors
    params = ParamSchema([ParamSpec(name, "boolean", False) for name in (_SKIP, _UNKNOWN)])
    return ModelSignature(Schema([takes]), Schema(answers), params)


def _requirements() -> list[str]:
    versions = {name: metadata.version(name) for name in _NEEDED.split()}
    return [f"{name}=={version.partition('+')[0]}" for name, version in versions.items()]


class Served:
    def __init__(self, model: Model, address: str | None) -> None:
        self.model = model
        # A version of release 0.1.0 has no address, and keeps its three columns.
        self._about = {"model_version": address} if address else {}

    def predict(self, request: Any, params: Mapping[str, Any] | None = None) -> Any:
        from mlflow import MlflowException

        images = bool(self.model.backbones)
        cells = np.asarray(request["image"], object) if images else np.asarray(request, np.float32)
        answer = self._answers_or_errors if params and params.get(_SKIP) else self._answers
        try:
            return answer(cells, bool(params and params.get(_UNKNOWN))).assign(**self._about)
        except IdaError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def warm_up(self) -> None:
        """Build the backbone and load the decoders now, so that no request waits for them."""
        if self.model.backbones:
            file = io.BytesIO()
            Image.new("RGB", (256, 256)).save(file, "JPEG")
            self.predict({"image": [file.getvalue()]})
        else:
            self.predict(np.zeros((1, self.model.card.width)))

    def _answers(self, cells: NDArray[Any], unknown: bool) -> Any:
        import pandas as pd

        decided, scores = self.model.classify(self._inputs(cells), unknown)
        classes, rows = self.model.classes, scores.probabilities
        return pd.DataFrame(
            {
                "label": decided.labels,
                "confidence": decided.confidence.astype(float),
                "probabilities": [dict(zip(classes, row.tolist(), strict=True)) for row in rows],
            }
        )

    def _answers_or_errors(self, cells: NDArray[Any], unknown: bool) -> Any:
        import pandas as pd

        errors = [self._error(cells[row : row + 1]) for row in range(len(cells))]
        good = [row for row, error in enumerate(errors) if error is None]
        if good:
            answers = self._answers(cells[good], unknown).set_axis(good)
        else:
            answers = pd.DataFrame(columns=["label", "confidence", "probabilities"])
        answers = answers.reindex(range(len(cells))).assign(error=errors).astype(object)
        return answers.where(answers.notna(), None)  # NaN is not JSON

    def _error(self, one_cell: NDArray[Any]) -> str | None:
        try:
            inputs = self._inputs(one_cell)
            if isinstance(inputs, list):
                open_image(inputs[0], at_least=1)
        except IdaError as error:
            return str(error)
        return None

    def _inputs(self, cells: NDArray[Any]) -> Inputs:
        if self.model.backbones:
            return [_image_file(cell) for cell in cells]
        if not np.isfinite(cells).all():
            raise DataError("The features hold NaN or infinity. Send finite numbers.")
        return cells


def _image_file(cell: object) -> io.BytesIO:
    """Always a file in memory: no text of a request is ever taken for a path."""
    content = cell.encode(errors="replace") if isinstance(cell, str) else cell
    if not isinstance(content, bytes):
        raise DataError("Send the bytes of each image file, in base64, under 'image'.")
    # MLflow decodes base64 for some forms of request only. No image file looks like base64.
    try:
        return io.BytesIO(base64.b64decode(content) if _BASE64.fullmatch(content) else content)
    except ValueError:
        raise DataError("An 'image' is neither an image file nor one in base64.") from None


def _refuse_deep_json() -> None:
    """MLflow's server parses a request before the model sees it, has no hook for that, and
    answers 500 when the parser runs out of stack."""
    from mlflow import MlflowException

    server: Any = sys.modules.get("mlflow.pyfunc.scoring_server")
    invocations = getattr(server, "invocations", None)
    if invocations is None or hasattr(invocations, "__wrapped__"):
        return

    @wraps(invocations)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        try:
            return invocations(*arguments, **keywords)
        except RecursionError:
            raise MlflowException.invalid_parameter_value(
                "The request's JSON is nested too deeply. Send one list of images or of vectors."
            ) from None

    server.invocations = guarded


def _load_pyfunc(data_path: str) -> Served:
    folder = Path(data_path)
    note = folder.absolute().parents[1] / _VERSION_FILE
    address = json.loads(note.read_bytes())["address"] if note.exists() else None
    served = Served(
        load_model(folder, find_device("auto") if torch.cuda.is_available() else "cpu"), address
    )
    served.warm_up()
    _refuse_deep_json()
    return served
