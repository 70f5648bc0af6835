"""ONNX Runtime on the hand-fused graph, bound once to buffers on its device."""

from functools import partial

import numpy as np
import onnxruntime
import torch

from .fused import react_graph
from .sessions import open_session
from .tensor_peer import RUNS_BEFORE_CAPTURE, TensorPeer
from .workload import Case


class OrtFused(TensorPeer):
    """On a GPU the sort follows on the same stream, as a CUDA graph, so the host waits only once."""

    has_graph_mode = False

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        model, device, cuda = react_graph(case), case.machine.device, {}
        if self.is_cuda:
            cuda["user_compute_stream"] = str(self.stream.cuda_stream)
            cuda["enable_cuda_graph"] = str(int(self.has_graph_mode))
        session = open_session(model, case.machine, **cuda)

        self.particles = self.result = torch.zeros_like(self.draws["source"])
        if len(model.graph.output) > 1:
            self.result = torch.zeros(case.particles, self.columns, device=device)
        buffers = self.draws | self.observed
        buffers |= {model.graph.output[0].name: self.particles, model.graph.output[-1].name: self.result}
        binding = session.io_binding()
        for tensors, bind in (
            (model.graph.input, binding.bind_input),
            (model.graph.output, binding.bind_output),
        ):
            for name in (tensor.name for tensor in tensors):
                bind(name, device, 0, np.float32, tuple(buffers[name].shape), buffers[name].data_ptr())
        self.compute = self.run = partial(session.run_with_iobinding, binding)
        if self.is_cuda:
            self._queue_without_waiting()

    def _queue_without_waiting(self) -> None:
        self.ahead()
        self.window.observe()
        self.upload()
        self.stream.synchronize()
        # In graph mode these are the runs that capture.
        for _ in range(RUNS_BEFORE_CAPTURE):
            self.run()
        options = onnxruntime.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self.run = partial(self.run, options)
        self.send = self.captured(lambda: self.download(self.summarise(self.result)))
        self.compute, self.queue_move = self._on_gpu, self.captured(self.move)

    def _on_gpu(self) -> None:
        self.upload()
        self.run()
        self.send()


class OrtGraph(OrtFused):
    """ONNX Runtime's own CUDA graph mode."""

    has_graph_mode = True
