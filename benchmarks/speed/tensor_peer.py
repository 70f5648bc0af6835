"""A peer whose buffers are PyTorch tensors, on the CPU or on one CUDA stream."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .networks import seeded
from .peer import HostSummary, Peer, statistic_weights
from .tick import Floats, Named, draw_shapes, tick_for
from .translate import to_torch
from .window import Window
from .workload import Case, Machine, with_rows

RUNS_BEFORE_CAPTURE = 3

Work = Callable[[], None]


def set_up_torch(machine: Machine) -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(machine.threads)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = machine.tf32
    torch.backends.cudnn.benchmark = True
    # The "fast path" of `nn.TransformerEncoder` applies the mask in full, where the usual one skips by it.
    torch.backends.mha.set_fastpath_enabled(False)


class _Torch:
    def __init__(self, case: Case) -> None:
        self.workload, self.device = case.workload, case.machine.device
        self.networks: dict[tuple[str, int], Callable[[Named], list[Tensor]]] = {}

    def constant(self, values: Floats) -> Tensor:
        return torch.tensor(values, device=self.device)

    def call(self, part: str, rows: int, inputs: Named) -> Sequence[Tensor]:
        if (part, rows) not in self.networks:
            self.networks[part, rows] = self._network(part, rows)
        return self.networks[part, rows](inputs)

    def repeat(self, row: Tensor, rows: int) -> Tensor:
        return row.expand(rows, -1)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def sum(self, terms: Tensor) -> Tensor:
        return terms.sum(0)

    def sqrt(self, values: Tensor) -> Tensor:
        return values.sqrt()

    def exp(self, values: Tensor) -> Tensor:
        return values.exp_()

    def add_scaled(self, x: Tensor, y: Tensor, weight: float) -> Tensor:
        return x.add_(y, alpha=weight)

    def _network(self, part: str, rows: int) -> Callable[[Named], list[Tensor]]:
        """A generated network is its own module, and a shipped one is translated."""
        shapes = {name: with_rows(shape, rows) for name, shape in self.workload.inputs(part).items()}

        def shaped(inputs: Named) -> list[Tensor]:
            return [inputs[name].view(shape) for name, shape in shapes.items()]

        if self.workload.config is None:
            module = seeded(self.workload.name).to(self.device)
            return lambda inputs: [module(*shaped(inputs)).reshape(rows, -1)]
        translated = to_torch(self.workload.model(part), shapes).to(self.device)
        return lambda inputs: [output.reshape(rows, -1) for output in translated(shaped(inputs))]


class TensorPeer(Peer):
    """`react` uploads the window, calls `compute`, and waits for the answer to reach the host."""

    compute: Callable[[], object]
    result: Tensor
    """On a CPU `compute` stops at this, since NumPy has the quicker sort."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        set_up_torch(case.machine)
        device, self.is_cuda = case.machine.device, case.machine.is_cuda
        if self.is_cuda:
            self.stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            torch.cuda.set_stream(self.stream)
        self.tick, self.window = tick_for(case, _Torch(case)), Window(case.workload, self._pinned_window)
        self.device_window = self.host_window.to(device)
        self.observed = {name: self.device_window[None, place] for name, place in self.window.places.items()}
        self.draws = {name: torch.zeros(shape, device=device) for name, shape in draw_shapes(case).items()}
        self.particles, self.summarise_on_host = self.draws["source"], HostSummary(case)

        weights = statistic_weights(case)
        self.weights = None if weights is None else torch.tensor(weights, device=device)
        self.columns = case.workload.physical_values * (3 if case.workload.probes else 1)
        self.host_answer = torch.zeros(1 if weights is None else 4, self.columns, pin_memory=self.is_cuda)
        self.answer_values: Floats = self.host_answer.numpy()
        self.queue_move: Work = self.move

    def draw(self) -> None:
        for name, values in self.draws.items():
            if name == "signs":
                values.random_(2).mul_(2).sub_(1)
            else:
                values.normal_()

    def ahead(self) -> None:
        self.window.advance()
        self.queue_move()
        self.wait()

    def wait(self) -> None:
        if self.is_cuda:
            self.stream.synchronize()

    def react(self) -> Floats:
        self.window.observe()
        self.compute()
        if not self.is_cuda:
            return self.summarise_on_host(self.result.numpy())
        self.stream.synchronize()
        return self.answer_values

    def upload(self) -> None:
        self.device_window.copy_(self.host_window, non_blocking=True)

    def summarise(self, result: Tensor) -> Tensor:
        return result[:1] if self.weights is None else self.weights @ result.t().sort().values.t()

    def download(self, answer: Tensor) -> None:
        self.host_answer.copy_(answer, non_blocking=True)

    def captured(self, work: Work) -> Work:
        """`work` as one CUDA graph."""
        for _ in range(RUNS_BEFORE_CAPTURE):
            work()
        self.stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            work()
        return graph.replay

    def _pinned_window(self, count: int) -> Floats:
        self.host_window = torch.zeros(count, pin_memory=self.is_cuda)
        return self.host_window.numpy()
