"""Writing a graph for ONNX Runtime node by node, which takes a second where tracing takes many."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""


class Graph:
    """One input. An array among a node's inputs becomes a constant."""

    input = "input"

    def __init__(self, shape: Sequence[int], kind: type = np.float32) -> None:
        self._input = np.dtype(kind), shape
        self._nodes: list[Any] = []
        self._constants: dict[str, NDArray[Any]] = {}

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        return self._add(operation, inputs, 1, attributes)[0]

    def split(self, x: str, parts: int, axis: int) -> list[str]:
        return self._add("Split", (x,), parts, {"axis": axis, "num_outputs": parts})

    def _add(
        self, operation: str, inputs: tuple[Any, ...], count: int, attributes: dict[str, Any]
    ) -> list[str]:
        from onnx import helper

        outputs = [f"value_{len(self._nodes)}_{number}" for number in range(count)]
        names = [self._named(value) for value in inputs]
        self._nodes.append(helper.make_node(operation, names, outputs, **attributes))
        return outputs

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self._constants[name := f"constant_{len(self._constants)}"] = np.asarray(value, order="C")
        return name

    def model(self, outputs: Mapping[str, Sequence[int] | None]) -> Any:
        """As an ONNX model, with these float outputs of these shapes."""
        from onnx import TensorProto, helper, numpy_helper

        describe, (kind, shape) = helper.make_tensor_value_info, self._input
        start = describe(self.input, helper.np_dtype_to_tensor_dtype(kind), shape)
        ends = [describe(name, TensorProto.FLOAT, shape) for name, shape in outputs.items()]
        versions = [helper.make_opsetid("", 20), helper.make_opsetid(CONTRIB, 1)]
        graph = helper.make_graph(self._nodes, "graph", [start], ends)
        model = helper.make_model(graph, opset_imports=versions, ir_version=9)
        for name, value in self._constants.items():
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model


def compiled(model: Any) -> Callable[[NDArray[Any]], list[NDArray[np.float32]]]:
    """It runs on the calling thread alone, and several may call it at once."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # The operators are fused already, and a release's own rewrites would move the results.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda x: session.run(None, {Graph.input: x})
