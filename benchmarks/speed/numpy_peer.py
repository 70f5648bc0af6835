"""ONNX Runtime for the networks, and NumPy for the loop around them."""

from collections.abc import Sequence

import numpy as np
import onnx

from .peer import HostSummary, Peer, host_zeros
from .sessions import open_session
from .tick import Floats, Named, draw_shapes, tick_for
from .window import Window
from .workload import Case, values_in_row, with_rows


class _Network:
    """A session with fixed shapes."""

    def __init__(self, case: Case, part: str, rows: int) -> None:
        workload, model = case.workload, onnx.ModelProto()
        model.CopyFrom(workload.model(part))
        del model.graph.value_info[:]
        for tensor in [*model.graph.input, *model.graph.output]:
            for axis in tensor.type.tensor_type.shape.dim:
                axis.dim_value = axis.dim_value or rows
        self.session, self.rows = open_session(model, case.machine), rows
        declared = workload.inputs(part) | workload.outputs(part)
        self.shapes = {name: with_rows(shape, rows) for name, shape in declared.items()}
        self.binding, self.outputs = self.session.io_binding(), []
        self.bound: dict[str, Floats] = {}
        for name, shape in workload.outputs(part).items():
            self.outputs.append(np.zeros((rows, values_in_row(shape)), np.float32))
            self.binding.bind_output(
                name, "cpu", 0, np.float32, self.shapes[name], self.outputs[-1].ctypes.data
            )

    def in_place(self, inputs: Named) -> Sequence[Floats]:
        for name, values in inputs.items():
            if self.bound.get(name) is not values:
                self.bound[name] = values
                self.binding.bind_input(name, "cpu", 0, np.float32, self.shapes[name], values.ctypes.data)
        self.session.run_with_iobinding(self.binding)
        return self.outputs

    def with_copies(self, inputs: Named) -> Sequence[Floats]:
        """For a GPU, where host memory cannot stay bound."""
        shaped = {name: values.reshape(self.shapes[name]) for name, values in inputs.items()}
        return [output.reshape(self.rows, -1) for output in self.session.run(None, shaped)]


class _NumPy:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.networks: dict[tuple[str, int], _Network] = {}
        self.run = _Network.with_copies if case.machine.is_cuda else _Network.in_place

    def constant(self, values: Floats) -> Floats:
        return values

    def call(self, part: str, rows: int, inputs: Named) -> Sequence[Floats]:
        if (part, rows) not in self.networks:
            self.networks[part, rows] = _Network(self.case, part, rows)
        return self.run(self.networks[part, rows], inputs)

    def repeat(self, row: Floats, rows: int) -> Floats:
        return row.repeat(rows, 0)

    def concat(self, parts: Sequence[Floats], axis: int) -> Floats:
        return np.concatenate(parts, axis)

    def sum(self, terms: Floats) -> Floats:
        total: Floats = np.add.reduce(terms)
        return total

    def sqrt(self, values: Floats) -> Floats:
        return np.sqrt(values)

    def exp(self, values: Floats) -> Floats:
        return np.exp(values, out=values)

    def add_scaled(self, x: Floats, y: Floats, weight: float) -> Floats:
        y *= weight
        x += y
        return x


class OrtNumPy(Peer):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.tick, self.window = tick_for(case, _NumPy(case)), Window(case.workload, host_zeros)
        self.observed = {name: self.window.memory[None, place] for name, place in self.window.places.items()}
        self.draws = {name: np.zeros(shape, np.float32) for name, shape in draw_shapes(case).items()}
        self.particles, self.summarise = self.draws["source"], HostSummary(case)
        self.random = np.random.Generator(np.random.SFC64(0))

    def draw(self) -> None:
        for name, values in self.draws.items():
            if name == "signs":
                np.multiply(self.random.integers(2, size=values.shape, dtype=bool), np.float32(2), out=values)
                values -= 1
            else:
                self.random.standard_normal(dtype=np.float32, out=values)

    def react(self) -> Floats:
        self.window.observe()
        return self.summarise(self.tick.react(self.draws, self.observed)[1])
