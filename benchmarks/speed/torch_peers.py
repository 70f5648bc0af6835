"""PyTorch, eager and compiled."""

import torch
from torch import Tensor

from .tensor_peer import TensorPeer
from .tick import Named
from .workload import Case

REPEATED_PIECES = ("encode", "step", "noisy_step", "read_out", "physical")


class TorchEager(TensorPeer):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.compute = self._on_gpu if self.is_cuda else self._on_cpu

    def on_device(self, draws: Named, observed: Named) -> Tensor:
        result: Tensor = self.tick.react(draws, observed)[1]
        return self.summarise(result) if self.is_cuda else result

    def _on_cpu(self) -> None:
        self.result = self.on_device(self.draws, self.observed)

    def _on_gpu(self) -> None:
        self.upload()
        self.download(self.on_device(self.draws, self.observed))


class TorchCompiled(TorchEager):
    """On a GPU each half of the tick is also one CUDA graph, its copies included."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        # An eager tick first builds the networks, which the compiler could not follow.
        self.ahead()
        self.react()
        pieces: list[tuple[object, str]] = [(self, "on_device")]
        if case.steps > 1 or case.workload.probes:
            # Unrolled, the same step would be compiled again and again.
            pieces = [(self.tick, name) for name in REPEATED_PIECES if hasattr(self.tick, name)]
            pieces.append((self, "summarise"))
        for owner, name in pieces:
            setattr(owner, name, torch.compile(getattr(owner, name), dynamic=False))
        if self.is_cuda:
            self.compute, self.queue_move = self.captured(self._on_gpu), self.captured(self.move)
