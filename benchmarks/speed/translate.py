"""An ONNX network as straight-line PyTorch code, with its constants folded."""

from collections.abc import Mapping

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, fx

from .operators import OPERATORS, Node, Operator
from .tick import Array, Named


class Interpreter:
    def __init__(self, model: onnx.ModelProto, operators: Mapping[str, Operator] = OPERATORS) -> None:
        self.graph, self.operators = model.graph, operators
        self.weights = {it.name: torch.tensor(numpy_helper.to_array(it)) for it in self.graph.initializer}
        self.shapes: dict[str, tuple[int, ...]] = {}

    def run(self, inputs: Named) -> Named:
        """Every value of the graph. The inputs may be proxies, once tensors have shown the shapes."""
        values: Named = {"": None, **self.weights, **inputs}
        for node in self.graph.node:
            if node.op_type not in self.operators:
                raise NotImplementedError(f"the translation to PyTorch lacks {node.op_type}")
            operands = [values[name] for name in node.input]
            for name, operand in zip(node.input, operands, strict=True):
                if isinstance(operand, Tensor):
                    self.shapes[name] = tuple(operand.shape)
            attributes = {it.name: helper.get_attribute_value(it) for it in node.attribute}
            shapes = [self.shapes.get(name, ()) for name in node.input]
            result = self.operators[node.op_type](
                Node(node.op_type, attributes, shapes, len(node.output)), *operands
            )
            values |= zip(node.output, result if isinstance(result, tuple) else [result], strict=True)
        return values


def to_torch(model: onnx.ModelProto, shapes: Mapping[str, tuple[int, ...]]) -> fx.GraphModule:
    """It takes the inputs in the order of `shapes`, and gives a list of the outputs."""
    interpreter = Interpreter(model)
    interpreter.run({name: torch.rand(shape) for name, shape in shapes.items()})

    def network(inputs: list[Array]) -> list[Array]:
        values = interpreter.run({name: inputs[index] for index, name in enumerate(shapes)})
        return [values[output.name] for output in model.graph.output]

    return fx.symbolic_trace(network)
