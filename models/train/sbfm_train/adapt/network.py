"""A user's module behind the runtime's own tensors, fed as `sbfm inspect` says that its bundle feeds it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Feed = Mapping[str, Any]
"""Its `axes` list, for each of the module's axes, those of [batch, *row] that it runs through."""


class Network(nn.Module):
    def __init__(self, module: nn.Module, feeds: Feed, images: Sequence[str]) -> None:
        super().__init__()
        self.module, self._inputs, self._output = module, feeds["inputs"], feeds["output"]
        self._images = list(images)
        self.exported_rows: int | None = next(feed["rows"] for feed in self._inputs if feed["role"] == "x")
        """The batch of the ONNX file, unless it is symbolic."""

    def forward(self, x: Tensor, tau: Tensor, context: Tensor, tick: Tensor, *images: Tensor) -> Tensor:
        """x [N, H, …, D]; and one row or N of tau, context [·, C, …, O], tick and images [·, C, …]."""
        pair = self.pair(x, tau, context, tick, *images)
        return _restored(pair[self._output["name"]], self._output, x.shape)

    def pair(
        self, x: Tensor, tau: Tensor, context: Tensor, tick: Tensor, *images: Tensor
    ) -> dict[str, Tensor]:
        """The module's arguments and its answer, by their names in the ONNX file."""
        given, arguments = {"x": x, "tau": tau, "context": context, "tick": tick}, {}
        for feed in self._inputs:
            is_image = feed["role"] == "image"
            value = _prepared(
                images[self._images.index(feed["name"])] if is_image else given[feed["role"]], feed
            )
            is_shared = 0 not in _order(feed) or (feed["rows"] == 1 and self.exported_rows != 1)
            arguments[feed["name"]] = _arranged(
                value if is_shared else value.expand(x.shape[0], *feed["row"]), feed
            )
        result = self.module(*arguments.values())
        return arguments | {self._output["name"]: result if isinstance(result, Tensor) else result[0]}


def _prepared(value: Tensor, feed: Feed) -> Tensor:
    if feed["role"] == "context" and feed["channels"] != list(range(value.shape[-1])):
        value = torch.stack([value[..., channel] for channel in feed["channels"]], dim=-1)
    if feed["role"] == "image":
        value = (value - value.new_tensor(feed["mean"] or [0])) / value.new_tensor(feed["scale"] or [1])
    datum = getattr(torch, feed["type"])
    return (value if datum.is_floating_point else value.round()).to(datum)


def _order(feed: Feed) -> list[int]:
    return [axis for group in feed["axes"] for axis in group]


def _whole_order(feed: Feed) -> list[int]:
    """With the axes of size 1 that the module leaves out."""
    return [axis for axis in range(1 + len(feed["row"])) if axis not in _order(feed)] + _order(feed)


def _arranged(value: Tensor, feed: Feed) -> Tensor:
    shape = [math.prod(value.shape[axis] for axis in group) for group in feed["axes"]]
    return value.permute(_whole_order(feed)).reshape(shape).contiguous()


def _restored(value: Tensor, feed: Feed, shape: Sequence[int]) -> Tensor:
    order = _whole_order(feed)
    return value.reshape([shape[axis] for axis in order]).permute([*map(order.index, range(len(order)))])
