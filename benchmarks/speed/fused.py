"""The tick as ONNX graphs with fixed shapes and the networks inlined, as one would fuse it by hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .peer import host_zeros
from .tick import Named, draw_shapes, tick_for
from .window import Window
from .workload import Case, with_rows

END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class _Value:
    graph: "_Graph"
    name: str

    def __add__(self, other: "_Value") -> "_Value":
        return self.graph.node("Add", self, other)

    def __sub__(self, other: "_Value") -> "_Value":
        return self.graph.node("Sub", self, other)

    def __mul__(self, other: "_Value | float") -> "_Value":
        factor = other if isinstance(other, _Value) else self.graph.constant(np.array(other, np.float32))
        return self.graph.node("Mul", self, factor)

    def __getitem__(self, index: slice | tuple[slice, ...]) -> "_Value":
        parts = index if isinstance(index, tuple) else (index,)
        starts, ends = [part.start or 0 for part in parts], [part.stop or END for part in parts]
        return self.graph.node("Slice", self, *map(self.graph.integers, (starts, ends, range(len(parts)))))

    def reshape(self, *shape: int) -> "_Value":
        return self.graph.node("Reshape", self, self.graph.integers(shape))


class _Graph:
    def __init__(self, case: Case) -> None:
        self.workload, self.proto = case.workload, onnx.GraphProto(name="tick")
        self.inlined: set[str] = set()

    def inputs(self, shapes: Mapping[str, Sequence[int]]) -> Named:
        for name, shape in shapes.items():
            self.proto.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return {name: _Value(self, name) for name in shapes}

    def node(self, operator: str, *inputs: _Value, **attributes: int) -> _Value:
        name = f"{operator}{len(self.proto.node)}"
        node = helper.make_node(operator, [value.name for value in inputs], [name])
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        self.proto.node.append(node)
        return _Value(self, name)

    def constant(self, values: np.ndarray) -> _Value:
        name = f"constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(values, name))
        return _Value(self, name)

    def integers(self, values: Sequence[int]) -> _Value:
        return self.constant(np.array(values, np.int64))

    def call(self, part: str, rows: int, inputs: Named) -> Sequence[_Value]:
        """All calls of a part share its weights, and so whatever is computed from them alone."""
        network, shapes = self.workload.model(part).graph, self.workload.inputs(part)
        names = {"": ""} | {
            name: it.reshape(*with_rows(shapes[name], rows)).name for name, it in inputs.items()
        }
        names |= {weight.name: f"{part}/{weight.name}" for weight in network.initializer}
        weights, is_first = set(names) - set(inputs), part not in self.inlined
        self.inlined.add(part)
        if is_first:
            for weight in network.initializer:
                self.proto.initializer.append(weight)
                self.proto.initializer[-1].name = names[weight.name]
        for node in network.node:
            is_weight = weights.issuperset(node.input)
            prefix = part if is_weight else f"{part}{len(self.proto.node)}"
            names |= {output: f"{prefix}/{output}" for output in node.output if output}
            weights.update(node.output if is_weight else ())
            if is_first or not is_weight:
                ends = ([names[name] for name in end] for end in (node.input, node.output))
                self.proto.node.append(helper.make_node(node.op_type, next(ends), next(ends)))
                self.proto.node[-1].attribute.extend(node.attribute)
        return [_Value(self, names[output.name]).reshape(rows, -1) for output in network.output]

    def repeat(self, row: _Value, rows: int) -> _Value:
        return self.node("Expand", row, self.integers([rows, 1]))

    def concat(self, parts: Sequence[_Value], axis: int) -> _Value:
        return self.node("Concat", *parts, axis=axis)

    def sum(self, terms: _Value) -> _Value:
        return self.node("ReduceSum", terms, self.integers([0]), keepdims=0)

    def sqrt(self, values: _Value) -> _Value:
        return self.node("Sqrt", values)

    def exp(self, values: _Value) -> _Value:
        return self.node("Exp", values)

    def add_scaled(self, x: _Value, y: _Value, weight: float) -> _Value:
        return x + y * weight

    def model(self, outputs: Sequence[_Value]) -> onnx.ModelProto:
        """Without the inputs that nothing reads. An output that is given twice is there once."""
        read = {name for node in self.proto.node for name in node.input}
        for unread in [tensor for tensor in self.proto.input if tensor.name not in read]:
            self.proto.input.remove(unread)
        for name in dict.fromkeys(output.name for output in outputs):
            self.proto.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        network = self.workload.model(self.workload.flow)
        return helper.make_model(
            self.proto, opset_imports=network.opset_import, ir_version=network.ir_version
        )


def react_graph(case: Case) -> onnx.ModelProto:
    """From the draws and the window's parts. The first output is the particles, and the last the result."""
    graph, places = _Graph(case), Window(case.workload, host_zeros).places
    draws = graph.inputs(draw_shapes(case))
    observed = graph.inputs({name: (1, place.stop - place.start) for name, place in places.items()})
    return graph.model(tick_for(case, graph).react(draws, observed))


def ahead_graph(case: Case) -> onnx.ModelProto:
    """From `particles` and `source` to the re-noised particles."""
    graph = _Graph(case)
    inputs = graph.inputs(dict.fromkeys(("particles", "source"), draw_shapes(case)["source"]))
    tick = tick_for(case, graph)
    return graph.model([tick.renoise(inputs["source"], tick.shift(inputs["particles"]))])
