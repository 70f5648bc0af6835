"""ONNX operators in PyTorch's terms. Sizes and axes must be constants, as they are in an exported network."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from .tick import Array


@dataclass
class Node:
    kind: str
    attributes: dict[str, Any]
    shapes: list[tuple[int, ...]]
    """Of its inputs."""
    outputs: int


Operator = Callable[..., Array]
"""It takes the `Node`, then the node's inputs."""

TYPES = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.INT32: torch.int32,
    onnx.TensorProto.INT64: torch.int64,
    onnx.TensorProto.BOOL: torch.bool,
}


def _plain(function: Operator) -> Operator:
    return lambda _, *inputs: function(*inputs)


def _folded(function: Operator) -> Operator:
    return lambda _, *inputs: functools.reduce(function, inputs)


def _reduced(function: Operator) -> Operator:
    def reduce(node: Node, x: Array, axes: Tensor | None = None) -> Array:
        chosen = range(len(node.shapes[0])) if axes is None else axes.tolist()
        return function(x, tuple(chosen), keepdim=bool(node.attributes.get("keepdims", 1)))

    return reduce


def _gemm(node: Node, a: Array, b: Array, c: Array = None) -> Array:
    get = node.attributes.get
    if get("alpha", 1) != 1 or get("beta", 1) != 1:
        raise NotImplementedError("a Gemm with alpha or beta")
    return functional.linear(a.t() if get("transA") else a, b if get("transB") else b.t(), c)


def _convolve(node: Node, x: Array, weight: Array, bias: Array = None) -> Array:
    axes, get = len(node.shapes[0]) - 2, node.attributes.get
    pads = get("pads", [0] * 2 * axes)
    settings = {"stride": get("strides", 1), "dilation": get("dilations", 1), "groups": get("group", 1)}
    if node.kind == "ConvTranspose":
        settings |= {"padding": pads[:axes], "output_padding": get("output_padding", 0)}
        return getattr(functional, f"conv_transpose{axes}d")(x, weight, bias, **settings)
    if pads[:axes] != pads[axes:]:
        x, pads = functional.pad(x, _last_axis_first(pads)), [0] * axes
    return getattr(functional, f"conv{axes}d")(x, weight, bias, padding=pads[:axes], **settings)


def _last_axis_first(pads: list[int]) -> list[int]:
    axes = len(pads) // 2
    return [pads[end + axis] for axis in reversed(range(axes)) for end in (0, axes)]


def _pad(node: Node, x: Array, pads: Tensor, value: Tensor | None = None) -> Array:
    mode, sizes = node.attributes.get("mode", b"constant").decode(), _last_axis_first(pads.tolist())
    if mode == "constant":
        return functional.pad(x, sizes, value=0 if value is None else value.item())
    return functional.pad(x, sizes[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _slice(
    node: Node,
    x: Array,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Array:
    index = [slice(None)] * len(node.shapes[0])
    for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = at if axes is None else int(axes[at]), 1 if steps is None else int(steps[at])
        size = node.shapes[0][axis]
        kept = range(size)[start:end:step]
        if step < 0:
            x, kept = x.flip(axis), range(size - 1 - kept.start, size - 1 - kept.stop, -step)
        index[axis] = slice(kept.start, kept.stop, kept.step)
    return x[tuple(index)]


def _gather(node: Node, x: Array, indices: Array) -> Array:
    axis = node.attributes.get("axis", 0) % len(node.shapes[0])
    if isinstance(indices, Tensor) and indices.dim() == 0:
        return x.select(axis, int(indices))
    return x[(*[slice(None)] * axis, indices)]


def _gather_nd(node: Node, x: Array, indices: Array) -> Array:
    if node.attributes.get("batch_dims"):
        raise NotImplementedError("a GatherND with batch_dims")
    return x[tuple(indices[..., axis] for axis in range(node.shapes[1][-1]))]


def _reshape(node: Node, x: Array, shape: Tensor) -> Array:
    return x.reshape([size or node.shapes[0][axis] for axis, size in enumerate(shape.tolist())])


def _unsqueeze(node: Node, x: Array, axes: Tensor) -> Array:
    for axis in sorted(axis % (len(node.shapes[0]) + len(axes)) for axis in axes.tolist()):
        x = x.unsqueeze(axis)
    return x


def _split(node: Node, x: Array, sizes: Tensor | None = None) -> Array:
    axis = node.attributes.get("axis", 0)
    parts = x.chunk(node.outputs, axis) if sizes is None else x.split(sizes.tolist(), axis)
    return tuple(parts[index] for index in range(node.outputs))


def _layer_norm(node: Node, x: Array, scale: Array, bias: Array = None) -> Array:
    shape = node.shapes[0][node.attributes.get("axis", -1) :]
    return torch.layer_norm(x, shape, scale, bias, node.attributes.get("epsilon", 1e-5))


def _instance_norm(node: Node, x: Array, scale: Array, bias: Array) -> Array:
    return torch.group_norm(x, node.shapes[0][1], scale, bias, node.attributes.get("epsilon", 1e-5))


def _trilu(node: Node, x: Array, diagonal: Tensor | int = 0) -> Array:
    return (torch.triu if node.attributes.get("upper", 1) else torch.tril)(x, int(diagonal))


def _power(_: Node, x: Array, exponent: Array) -> Array:
    return x ** (exponent.item() if isinstance(exponent, Tensor) and exponent.dim() == 0 else exponent)


_SAME_NAME = "Abs Cos Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid Sign Sin Sqrt Tanh Where"
OPERATORS: dict[str, Operator] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME.split()},
    "Add": _plain(torch.add),
    "Sub": _plain(torch.sub),
    "Mul": _plain(torch.mul),
    "Div": _plain(torch.div),
    "MatMul": _plain(torch.matmul),
    "Clip": _plain(torch.clamp),
    "Equal": _plain(torch.eq),
    "Greater": _plain(torch.gt),
    "Less": _plain(torch.lt),
    "Mish": _plain(functional.mish),
    "Softplus": _plain(functional.softplus),
    "Identity": _plain(operator.pos),
    "Max": _folded(torch.maximum),
    "Min": _folded(torch.minimum),
    "ReduceSum": _reduced(torch.sum),
    "ReduceMean": _reduced(torch.mean),
    "ReduceMax": _reduced(torch.amax),
    "ReduceMin": _reduced(torch.amin),
    "Pow": _power,
    "Gemm": _gemm,
    "Conv": _convolve,
    "ConvTranspose": _convolve,
    "Pad": _pad,
    "Slice": _slice,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Reshape": _reshape,
    "Unsqueeze": _unsqueeze,
    "Split": _split,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _instance_norm,
    "Trilu": _trilu,
    "Squeeze": lambda _, x, axes: x.squeeze(tuple(axes.tolist())),
    "Expand": lambda node, x, shape: x.expand(np.broadcast_shapes(node.shapes[0], shape.tolist())),
    "Tile": lambda _, x, repeats: x.repeat(repeats.tolist()),
    "CumSum": lambda _, x, axis: x.cumsum(int(axis)),
    "Cast": lambda node, x: x.to(TYPES[node.attributes["to"]]),
    "Concat": lambda node, *parts: torch.cat(parts, node.attributes["axis"]),
    "Softmax": lambda node, x: x.softmax(node.attributes.get("axis", -1)),
    "Transpose": lambda node, x: x.permute(node.attributes["perm"]),
    "Shape": lambda node, _: torch.tensor(
        node.shapes[0][node.attributes.get("start") : node.attributes.get("end")]
    ),
}
