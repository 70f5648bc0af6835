"""The floor under a tick's time: its matrix products and convolutions, at the machine's best rate.

Shared work counts once. To find it, each network runs on one particle, and again with one input changed.
A product's operand that moves with x is paid for each particle and step; one that moves with the observation
once a tick, or once a step if it also moves with the flow time; and any other never. Attention pays for
the weights that its mask leaves. Elementwise work, noise and sorting are not counted.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import Tensor

from .operators import OPERATORS
from .tick import Named
from .translate import Interpreter
from .workload import Workload, with_rows

PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
# A ReLU's zeros would pass for constants.
PROBING_OPERATORS = {**OPERATORS, "Relu": OPERATORS["Softplus"]}


@dataclass(frozen=True)
class Flops:
    for_each_row: float = 0
    for_each_call: float = 0
    for_each_tick: float = 0

    def total(self, rows: int, calls: int) -> float:
        return self.for_each_row * rows + self.for_each_call * calls + self.for_each_tick


@dataclass(frozen=True)
class Demand:
    """Of a workload's networks."""

    flow: Flops
    encoder: Flops
    decoder: Flops
    probes: int
    latent_values: int
    physical_values: int

    @staticmethod
    def of(workload: Workload) -> "Demand":
        flow, encoder, decoder = (
            count_flops(workload, part) if part in workload.parts else Flops()
            for part in (workload.flow, "encoder", "decoder")
        )
        return Demand(
            flow, encoder, decoder, workload.probes, workload.latent_values, workload.physical_values
        )

    def flops(self, particles: int, steps: int) -> float:
        rows, calls, decoded = steps, steps, 1
        if self.probes:
            rows, calls, decoded = steps * (1 + 2 * self.probes) + 1, steps + 1, 2 + 2 * self.latent_values
        flow = self.flow.total(rows * particles, calls)
        return flow + self.encoder.total(0, 1) + self.decoder.total(decoded * particles, 1)


@torch.no_grad()
def count_flops(workload: Workload, part: str) -> Flops:
    torch.manual_seed(0)
    model = workload.model(part)
    interpreter = Interpreter(model, PROBING_OPERATORS)
    usual, other = (
        {name: torch.rand(with_rows(shape, 1)) for name, shape in workload.inputs(part).items()}
        for _ in range(2)
    )
    values, observed = interpreter.run(usual), usual.keys() - {"x", "tau"}
    changed = [
        interpreter.run({name: (other if name in group else usual)[name] for name in usual})
        for group in ({"x"}, {"tau"}, observed)
    ]
    totals = np.zeros(3)
    for name, flops in _costs(model.graph, values):
        with_x, with_tau, with_observed = (run[name] != values[name] for run in changed)
        shared = with_observed & ~with_x
        totals += [float((flops * it).sum()) for it in (with_x, shared & with_tau, shared & ~with_tau)]
    return Flops(*map(float, totals))


def _costs(graph: onnx.GraphProto, values: Named) -> list[tuple[str, Tensor]]:
    """Operands of the products, each with what one of its values costs."""
    weights = {weight.name for weight in graph.initializer} | {""}
    softmaxes = {node.output[0] for node in graph.node if node.op_type == "Softmax"}
    costs: list[tuple[str, Tensor]] = []
    for node in graph.node:
        if weights.issuperset(node.input):
            weights.update(node.output)
        elif node.op_type in PRODUCTS:
            first, second, result = (values[name] for name in (*node.input[:2], node.output[0]))
            if node.op_type == "Conv":
                products = result.numel() * math.prod(second.shape[1:])
            elif node.op_type == "ConvTranspose":
                products = first.numel() * math.prod(second.shape[1:])
            else:
                products = result.numel() * first.shape[-1]
            name = node.input[1 if node.input[0] in weights else 0]
            flops = torch.tensor(2.0 * products / values[name].numel(), dtype=torch.float64)
            if name in softmaxes:
                # The product before gave the scores, which the same mask thins out.
                queries, each = costs.pop()
                flops = (flops + each * values[queries].numel() / first.numel()) * (first != 0)
            costs.append((name, flops))
    return costs
