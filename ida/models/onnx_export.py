"""A saved model as one ONNX file, checked against the model itself before it is written."""

import json
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ida.encoders.extractor import join
from ida.errors import ModelError
from ida.files import atomic
from ida.models.model import Model

ONNX_FORMAT = 1
OPSET = 20
_MOST_BYTES = 2**31 - 2**24
"""What one protobuf file holds, less room for the graph itself."""

# Relative, so that it also tests the small probabilities of a model that is sure of itself.
_RELATIVE_TOLERANCE = 0.01
_PROBES = 3


class _Whole(nn.Module):
    """Crop, normalisation, frozen backbones, trained network and calibration."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.crops = [spec.preprocessing.centre for spec in model.card.backbones]
        self.prefixes = nn.ModuleList(
            nn.Identity() if model.pixels else extractor.prefix for extractor in model.extractors
        )
        self.network, self.temperature = model.network, model.card.temperature

    def forward(self, inputs: list[Tensor]) -> Tensor:
        if self.crops:
            parts = zip(self.crops, self.prefixes, inputs, strict=True)
            inputs = [prefix(crop(canvases)) for crop, prefix, canvases in parts]
        return (self.network(join(inputs))[1] / self.temperature).softmax(1)


def export_onnx(model: Model, path: Path) -> float:
    """Write the file, and return the largest difference from the model's own probabilities."""
    import onnxruntime

    # The file is in float32 whatever the model's engine, so that any runtime can run it.
    model = replace(model, card=model.card.model_copy(update={"precisions": ()}))
    if (size := sum(tensor.nbytes for tensor in _Whole(model).state_dict().values())) > _MOST_BYTES:
        raise ModelError(
            f"This model's weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB. Use the "
            "saved model or `mlflow models serve`, or export a smaller one from `ida distil`."
        )
    probes, inputs = _probes(model)
    graph = _traced(model, inputs)
    graph.model.metadata_props.update(_metadata(model))
    with atomic(path) as draft:
        draft.write_bytes(graph.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        expected, largest = model.predict_proba(probes), 0.0
        for size in (1, _PROBES):
            (found,) = session.run(None, {name: batch[:size] for name, batch in inputs.items()})
            largest = max(largest, float(np.abs(found - expected[:size]).max()))
            if not np.allclose(found, expected[:size], rtol=_RELATIVE_TOLERANCE, atol=1e-7):
                raise ModelError(
                    f"The ONNX graph's probabilities differ from the model's by {largest:.2g}, so "
                    "nothing was written. Use the saved model, or `mlflow models serve`."
                )
    return largest


def _input_names(model: Model) -> list[str]:
    count = len(model.backbones)
    if count > 1:
        return [f"pixels_{number}" for number in range(1, count + 1)]
    return ["pixels" if count else "features"]


def _probes(model: Model) -> tuple[Any, dict[str, NDArray[Any]]]:
    """Seeded inputs as the model takes them, and as the graph does."""
    generator, names = np.random.default_rng(0), _input_names(model)
    if not model.backbones:
        vectors = generator.random((_PROBES, model.card.width), np.float32)
        return vectors, {names[0]: vectors}
    patches = generator.integers(0, 256, (_PROBES, 6, 8, 3), np.uint8)
    images = [Image.fromarray(patch).resize((320, 240)) for patch in patches]
    return images, {
        name: np.stack([spec.preprocessing.to_canvas(image) for image in images])
        for name, spec in zip(names, model.card.backbones, strict=True)
    }


def _traced(model: Model, inputs: dict[str, NDArray[Any]]) -> Any:
    # Two rows, and not as many as the check uses: that shows a batch size that got fixed.
    example, batch = [torch.from_numpy(rows[:2]) for rows in inputs.values()], torch.export.Dim("N")
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            graph: Any = torch.onnx.export(
                _Whole(model).eval(),
                (example,),
                input_names=list(inputs),
                output_names=["probabilities"],
                dynamic_shapes=([{0: batch}] * len(example),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = " ".join(str(error.__cause__ or error).split())[:200]
        raise ModelError(
            f"PyTorch cannot write this backbone as ONNX ({reason}). "
            "Use the saved model, or `mlflow models serve`."
        ) from error
    for node in graph.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return graph


def _metadata(model: Model) -> dict[str, str]:
    card, resizing = model.card, {}
    for name, spec in zip(_input_names(model), card.backbones, strict=False):
        resizing[name] = spec.preprocessing.model_dump(exclude={"flip"})
    scale = {"pixel_scale": json.dumps(card.pixel_scale._asdict())} if card.pixel_scale else {}
    return scale | {
        "format": str(ONNX_FORMAT),
        "classes": json.dumps(card.classes, ensure_ascii=False),
        "decision": json.dumps(card.rule),
        "preprocessing": json.dumps(resizing),
        "backbone": "+".join(spec.name for spec in card.backbones),
        "method": card.method,
        "run_key": card.run_key,
    }
