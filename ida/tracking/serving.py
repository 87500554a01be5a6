"""A saved model as an MLflow model. MLflow loads it through this module, so nothing is pickled."""

import base64
import io
import re
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ida.errors import DataError, IdaError
from ida.models.saved import Card, Inputs, Model, bundle_model, load_model, read_card

MODEL_FOLDER = "data/model"
"""Where the saved model lies inside the MLflow model."""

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


def _signature(card: Card) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, DataType, Map, Schema, TensorSpec

    vectors = TensorSpec(np.dtype(np.float32), (-1, card.width))
    answers = [
        ColSpec("string", "label"),
        ColSpec("double", "confidence"),
        ColSpec(Map(DataType.double), "probabilities"),
    ]
    takes = ColSpec("binary", "image") if card.backbones else vectors
    return ModelSignature(Schema([takes]), Schema(answers))


def _requirements() -> list[str]:
    names = "mlflow numpy pandas pillow pydantic safetensors timm torch torchvision tqdm"
    versions = {name: metadata.version(name) for name in [*names.split(), "transformers"]}
    return [f"{name}=={version.partition('+')[0]}" for name, version in versions.items()]


class Served:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, request: Any) -> Any:
        import pandas as pd
        from mlflow import MlflowException

        try:
            rows = self.model.predict_proba(self._inputs(request))
        except IdaError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        classes, decided = self.model.classes, self.model.card.decide(rows)
        return pd.DataFrame(
            {
                "label": decided.labels,
                "confidence": decided.confidence.astype(float),
                "probabilities": [dict(zip(classes, row.tolist(), strict=True)) for row in rows],
            }
        )

    def _inputs(self, request: Any) -> Inputs:
        if self.model.backbones:
            return [_image_file(cell) for cell in request["image"]]
        vectors = np.asarray(request, np.float32)
        if not np.isfinite(vectors).all():
            raise DataError("The features hold NaN or infinity. Send finite numbers.")
        return vectors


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


def _load_pyfunc(data_path: str) -> Served:
    return Served(load_model(Path(data_path), "cuda" if torch.cuda.is_available() else "cpu"))
