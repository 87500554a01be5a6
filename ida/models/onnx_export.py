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

from ida.encoders.names import Precision
from ida.errors import ModelError
from ida.files import atomic
from ida.models.model import DEFERRED, GUESSES, Model, decided
from ida.models.runner import open_session

ONNX_FORMAT = 1
OPSET = 20
_MOST_BYTES = 2**31 - 2**24
"""What one protobuf file holds, less room for the graph itself."""

# Relative for probabilities, so that it also tests the small ones of a model that is sure.
_TOLERANCE = 0.01
_PROBES = 3
_OF_A_RULE = ("decision", "guesses", "unfamiliarity", "sureness")


class _Graph(nn.Module):
    """From pixels, or from the encoder's vectors where the engine has a graph of its own."""

    def __init__(self, model: Model, with_encoder: bool) -> None:
        super().__init__()
        self.model = model
        self.network = model.network
        self.encoder = model.encoder.module() if with_encoder else None

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        model = self.model
        network = self.network
        x = network.encoder(self.encoder(inputs) if self.encoder else inputs[0])
        p, unfamiliarity, margin = model.scored(x, network.classifier(network.bottleneck(x)))
        best = p.topk(min(GUESSES, len(model.classes))).indices
        decision = decided(best[:, 0], unfamiliarity, margin, model.policy, len(model.classes))
        return (p, decision, best, unfamiliarity, margin)[: len(_output_names(model))]


def on_engine(model: Model, engine: Precision) -> Model:
    """The model as an exported graph runs it. On another engine, it has no certificate."""
    engines = (engine,) * len(model.backbones)
    if engines == model.encoder.precisions:
        return model
    encoder = replace(model.encoder, trained_in=engines).as_trained()
    return replace(model, encoder=encoder).with_policy(certificate=None)


def export_onnx(model: Model, path: Path) -> float:
    """Write the file, and return the largest difference from the model's own probabilities.

    The model is in float32, or in int8, whose graph takes one image at a time.
    """
    import onnx

    is_int8 = "int8" in model.encoder.precisions
    module = _Graph(model, with_encoder=not is_int8).eval()
    if (size := sum(tensor.nbytes for tensor in module.state_dict().values())) > _MOST_BYTES:
        raise ModelError(
            f"This model's weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB. Use the "
            "saved model or `ida serve`, or export a smaller one from `ida distil`."
        )
    probes, inputs = _probes(model)
    expected = model.classify(probes)[1]
    if is_int8:
        head = _traced(module, {"vectors": np.zeros((2, model.card.width), np.float32)})
        graph = _joined(model.encoder.int8_graph(), head)
    else:
        graph = _traced(module, inputs)
    onnx.helper.set_model_props(graph, metadata(model))
    with atomic(path) as draft:
        draft.write_bytes(graph.SerializeToString())
        session = open_session(draft, is_int8)
        largest = 0.0
        for rows in (slice(1), slice(1, 2) if is_int8 else slice(None)):
            outputs = session.run(None, {name: batch[rows] for name, batch in inputs.items()})
            by_name = dict(zip(_output_names(model), outputs, strict=True))
            p = by_name.pop("probabilities")
            models_p = expected.probabilities[rows]
            largest = max(largest, float(np.abs(p - models_p).max()))
            agrees = np.allclose(p, models_p, rtol=_TOLERANCE, atol=1e-7)
            scores = {"unfamiliarity": expected.unfamiliarity, "sureness": expected.margin}
            for name in by_name.keys() & scores.keys():
                agrees &= np.allclose(by_name[name], scores[name][rows], atol=_TOLERANCE)
            if not agrees:
                raise ModelError(
                    "The ONNX graph's results differ from the model's, so nothing was written. "
                    "Use the saved model, or `ida serve`."
                )
    return largest


def _output_names(model: Model) -> list[str]:
    has_rule = model.policy.unknown or model.policy.defer_below is not None
    return ["probabilities", *_OF_A_RULE] if has_rule else ["probabilities"]


def _input_names(model: Model) -> list[str]:
    count = len(model.backbones)
    if count > 1:
        return [f"pixels_{number}" for number in range(1, count + 1)]
    return ["pixels" if count else "features"]


def _probes(model: Model) -> tuple[Any, dict[str, NDArray[Any]]]:
    """Seeded inputs as the model takes them, and as the graph does."""
    generator = np.random.default_rng(0)
    names = _input_names(model)
    if not model.backbones:
        vectors = generator.random((_PROBES, model.card.width), np.float32)
        return vectors, {names[0]: vectors}
    patches = generator.integers(0, 256, (_PROBES, 6, 8, 3), np.uint8)
    images = [Image.fromarray(patch).resize((320, 240)) for patch in patches]
    return images, {
        name: np.stack([spec.preprocessing.to_canvas(image) for image in images])
        for name, spec in zip(names, model.card.backbones, strict=True)
    }


def _traced(module: _Graph, inputs: dict[str, NDArray[Any]]) -> Any:
    # Two rows, and not as many as the check uses: that shows a batch size that got fixed.
    example = [torch.from_numpy(rows[:2]) for rows in inputs.values()]
    batch = torch.export.Dim("N")
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            graph: Any = torch.onnx.export(
                module,
                (example,),
                input_names=list(inputs),
                output_names=_output_names(module.model),
                dynamic_shapes=([{0: batch}] * len(example),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = " ".join(str(error.__cause__ or error).split())[:200]
        raise ModelError(
            f"PyTorch cannot write this backbone as ONNX ({reason}). "
            "Use the saved model, or `ida serve`."
        ) from error
    for node in graph.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return graph.model_proto


def _joined(encoder: Any, head: Any) -> Any:
    from onnx import compose

    for node in encoder.graph.node:
        node.input[:] = ["pixels" if n == encoder.graph.input[0].name else n for n in node.input]
    encoder.graph.input[0].name = "pixels"
    encoder.ir_version = head.ir_version
    return compose.merge_models(encoder, head, [(encoder.graph.output[0].name, "vectors")])


def metadata(model: Model) -> dict[str, str]:
    card = model.card
    resizing = {}
    for name, spec in zip(_input_names(model), card.backbones, strict=False):
        resizing[name] = spec.preprocessing.model_dump(exclude={"flip"})
    scale = {"pixel_scale": json.dumps(card.pixel_scale._asdict())} if card.pixel_scale else {}
    rule: dict[str, object] = {"label": "argmax"}
    if "decision" in _output_names(model):
        rule = {"label": "decision", "unknown": len(card.classes), "deferred": DEFERRED}
    return scale | {
        "format": str(ONNX_FORMAT),
        "classes": json.dumps(card.classes, ensure_ascii=False),
        "decision": json.dumps(rule),
        "policy": card.policy.model_dump_json(),
        "preprocessing": json.dumps(resizing),
        "backbone": "+".join(spec.name for spec in card.backbones),
        "engine": "+".join(model.encoder.precisions),
        "method": card.method,
        "run_key": card.run_key,
    }
