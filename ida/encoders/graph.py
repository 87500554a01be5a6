"""Writing a graph for ONNX Runtime node by node, which takes a second where tracing takes many."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""


class GraphBuilder:
    """One input and one output. An array among a node's inputs becomes a constant."""

    input = "input"

    def __init__(self, shape: Sequence[int], kind: type = np.float32) -> None:
        self._shape = shape
        self._kind = np.dtype(kind)
        self._nodes: list[Any] = []
        self._constants: dict[str, Any] = {}

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        from onnx import helper

        output = f"value_{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operation, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(value, order="C")
        return name

    def model(self, output: str, shape: Sequence[int] | None = None) -> Any:
        """As an ONNX model that ends in this value, a float array of this shape."""
        from onnx import TensorProto, helper, numpy_helper

        kind = helper.np_dtype_to_tensor_dtype(self._kind)
        start = helper.make_tensor_value_info(self.input, kind, self._shape)
        end = helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)
        versions = [helper.make_opsetid("", 20), helper.make_opsetid(CONTRIB, 1)]
        graph = helper.make_graph(self._nodes, "graph", [start], [end])
        model = helper.make_model(graph, opset_imports=versions, ir_version=9)
        for name, value in self._constants.items():
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model


def compiled(model: Any) -> Callable[[Tensor], Tensor]:
    """It runs on the calling thread alone, and several may call it at once."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # The operators are fused already, and a release's own rewrites would move the results.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda x: torch.from_numpy(session.run(None, {GraphBuilder.input: x.numpy()})[0])
