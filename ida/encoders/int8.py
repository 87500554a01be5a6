"""SigLIP's image tower with 8-bit products, as a graph for ONNX Runtime.

A few of its channels are far larger than the rest, and rounding by them would erase the others.
So each product's input and weights are first rotated by a Hadamard matrix, which leaves the
product as it is and spreads those channels, as in QuaRot. Then each token and each output channel
gets its own scale. No image calibrates it, and none affects another's vector.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ida.encoders.backbones import Backbone, BackboneSpec
from ida.encoders.graph import CONTRIB, GraphBuilder
from ida.encoders.preprocessing import Normalise
from ida.encoders.readout import EPSILON, Readout
from ida.encoders.weights import explaining_wrong_weights, read_weights

_FLOAT = 1  # in ONNX's list of types
_ROTATED_TOGETHER = 32
_LARGEST = 127
_ZERO = np.uint8(128)


def has_int8(spec: BackboneSpec) -> bool:
    return spec.is_siglip and spec.tower()["hidden_act"] == "gelu_pytorch_tanh"


def int8_graph(backbone: Backbone, readout: Readout) -> Any:
    """An ONNX model from one canvas of bytes to one row: the output, and then each depth."""
    assert backbone.weights
    with explaining_wrong_weights(backbone):
        stored = read_weights(backbone.weights)
        weights = {name.removeprefix("vision_model."): w.float() for name, w in stored.items()}
        return _Tower(weights, backbone.spec).model(readout)


@cache
def hadamard(size: int) -> Tensor:
    """Orthogonal and symmetric, for a power of two."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), hadamard(size // 2))


def product(graph: GraphBuilder, x: str, weight: Tensor) -> str:
    """x @ weight.T in 8 bits, where x has a row for each token."""
    width = weight.shape[1]
    size = math.gcd(width, _ROTATED_TOGETHER)
    rotation = hadamard(size)
    rotated = (weight.reshape(-1, size) @ rotation).view(-1, width)
    # Without VNNI, x86 adds two neighbouring products in 16 bits, and clips the sum unless their
    # weights add up to 128 at most. Within that bound, every processor gives the exact result.
    pairs = rotated[:, 0:-1:2] + rotated[:, 1::2]
    ends = [end.abs() for part in (rotated, pairs) for end in part.aminmax(dim=1)]
    step = torch.stack(ends).amax(0).clamp(1e-12) / _LARGEST
    rounded = rotated.div_(step[:, None]).round_().to(torch.int8).T.contiguous()

    x = graph("Reshape", graph("MatMul", graph("Reshape", x, [-1, size]), rotation), [-1, width])
    high, low = (graph(f"Reduce{end}", x, [1], keepdims=0) for end in ("Max", "Min"))
    reach = graph("Max", high, graph("Neg", low), np.float32(1e-12))
    scale = graph("Div", reach, np.float32(_LARGEST))
    x = graph("QuantizeLinear", x, scale, graph("Expand", _ZERO, graph("Shape", scale)), axis=0)
    y = graph("MatMulIntegerToFloat", x, rounded, np.float32(1), step, _ZERO, domain=CONTRIB)
    return graph("Mul", y, graph("Unsqueeze", scale, [1]))


class _Tower:
    """Reads the weights by the names in the publisher's file. The patches and the head, a
    fiftieth of the work, stay in float32."""

    def __init__(self, weights: Mapping[str, Tensor], spec: BackboneSpec) -> None:
        config = spec.tower()
        self._weights = weights
        self._way = spec.preprocessing
        self._graph = GraphBuilder([1, self._way.canvas, self._way.canvas, 3], np.uint8)
        self._heads = config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self._depth = config["num_hidden_layers"]
        self._width = config["hidden_size"]

    def model(self, readout: Readout) -> Any:
        graph = self._graph
        after = [self._patches(self._pixels())]
        for number in range(self._depth):
            after.append(self._layer(after[-1], f"encoder.layers.{number}"))
        ones = torch.ones(self._width)
        width = self._width
        kept = [
            graph("LayerNormalization", after[b], ones, epsilon=EPSILON) for b in readout.blocks
        ]
        if readout.unpooled:
            shape = [1, len(kept), -1, width]
            return graph.model(graph("Reshape", graph("Concat", *kept, axis=0), shape))
        if readout.queries is None:
            groups = [graph("ReduceMean", patches, [0]) for patches in kept]
        else:
            groups = list(map(self._attended, kept, readout.queries))
        output = self._head(self._normalised(after[-1], "post_layernorm"))
        return graph.model(graph("Concat", output, *groups, axis=1), [1, (1 + len(kept)) * width])

    def _attended(self, patches: str, queries: Tensor) -> str:
        graph = self._graph
        heads = len(queries)
        shares = graph("Softmax", graph("Gemm", queries, patches, transB=1))
        head_mask = torch.eye(heads).repeat_interleave(self._width // heads, dim=1)
        return graph("ReduceSum", graph("Mul", graph("MatMul", shares, patches), head_mask), [0])

    def _pixels(self) -> str:
        graph = self._graph
        way = self._way
        normalise = Normalise(self._way)
        start = (way.canvas - way.size) // 2
        x = graph("Slice", graph.input, [start] * 2, [start + way.size] * 2, [1, 2])
        x = graph("Div", graph("Sub", graph("Cast", x, to=_FLOAT), normalise.mean), normalise.std)
        x = graph("Gather", x, [2, 1, 0], axis=3) if way.bgr else x
        return graph("Transpose", x, perm=[0, 3, 1, 2])

    def _of(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _normalised(self, x: str, name: str) -> str:
        return self._graph("LayerNormalization", x, *self._of(name), epsilon=self._epsilon)

    def _patches(self, image: str) -> str:
        graph = self._graph
        (weight, bias) = self._of("embeddings.patch_embedding")
        maps = graph("Conv", image, weight, bias, strides=list(weight.shape[2:]))
        tokens = graph("Transpose", graph("Reshape", maps, [len(weight), -1]))
        return graph("Add", tokens, self._weights["embeddings.position_embedding.weight"])

    def _layer(self, x: str, name: str) -> str:
        graph = self._graph

        def with_residual(x: str, inner: str, part: str) -> str:
            weight, bias = self._of(f"{name}.{part}")
            return graph("Add", x, graph("Add", product(graph, inner, weight), bias))

        weights, biases = zip(*(self._of(f"{name}.self_attn.{c}_proj") for c in "qkv"), strict=True)
        joined = product(graph, self._normalised(x, f"{name}.layer_norm1"), torch.cat(weights))
        joined = graph("Reshape", joined, [1, -1, 3, self._width])
        parts = [graph("Gather", joined, part, axis=2) for part in range(3)]
        attended = graph(
            "MultiHeadAttention", *parts, torch.cat(biases), num_heads=self._heads, domain=CONTRIB
        )
        x = with_residual(x, graph("Squeeze", attended, [0]), "self_attn.out_proj")
        weight, bias = self._of(f"{name}.mlp.fc1")
        hidden = product(graph, self._normalised(x, f"{name}.layer_norm2"), weight)
        return with_residual(x, graph("FastGelu", hidden, bias, domain=CONTRIB), "mlp.fc2")

    def _head(self, tokens: str) -> str:
        """One fixed query pools the tokens, so no token's key or value need be computed."""
        graph = self._graph
        heads = self._heads

        def linear(x: str, name: str) -> str:
            return graph("Gemm", x, *self._of(f"head.{name}"), transB=1)

        to_query, to_key, to_value = self._weights["head.attention.in_proj_weight"].chunk(3)
        query_bias, _, value_bias = self._weights["head.attention.in_proj_bias"].chunk(3)
        width = len(to_query)
        query = (to_query @ self._weights["head.probe"].flatten() + query_bias).view(heads, 1, -1)
        seeking = (query @ to_key.view(heads, -1, width))[:, 0] / math.sqrt(width // heads)
        shares = graph("Softmax", graph("Gemm", seeking, tokens, transB=1))
        pooled = graph("Unsqueeze", graph("MatMul", shares, tokens), [1])
        values = graph("MatMul", pooled, to_value.view(heads, -1, width).mT)
        x = graph("Add", graph("Reshape", values, [1, width]), value_bias)
        x = linear(x, "attention.out_proj")
        hidden = linear(self._normalised(x, "head.layernorm"), "mlp.fc1")
        return graph("Add", x, linear(graph("FastGelu", hidden, domain=CONTRIB), "mlp.fc2"))
