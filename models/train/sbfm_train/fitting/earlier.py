"""An earlier fit to start from. Its ONNX file carries a note of its design, and of where each weight is."""

import json
import math
import tomllib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from torch import Tensor, nn

from ..runtime import TrainingError
from .design import Design
from .encoder import Encoder
from .limits import LARGEST, LEAST_POSITIVE
from .network import FittedFlow
from .norms import Norms
from .options import Options
from .shaper import Shaper
from .task import Task

NOTE = "sbfm-train fit, network 1"
"""Its number rises when the network's layers change."""
CALIBRATED = ("trust", "widening", "tail_shift")
PERIOD_TOLERANCE = 0.01


def note_weights(file: Path, network: FittedFlow) -> None:
    """The exporter renames, transposes and folds weights. The few that it does not keep go into the note."""
    model = onnx.load(file)
    kept = {onnx.numpy_helper.to_array(it).tobytes(): it.name for it in model.graph.initializer}

    def place(weight: Tensor) -> dict[str, object]:
        values = weight.cpu().numpy()
        for is_transposed, stored in ((False, values), (True, values.T)):
            if name := kept.get(stored.tobytes()):
                return {"initializer": name, "shape": stored.shape, "is_transposed": is_transposed}
        return {"values": values.tolist()}

    weights = {name: place(weight) for name, weight in network.state_dict().items()}
    note = {"design": asdict(network.encoder.framing.design), "weights": weights}
    model.metadata_props.add(key=NOTE, value=json.dumps(note))
    onnx.save(model, file)


@dataclass(frozen=True)
class Earlier:
    folder: Path
    manifest: dict[str, Any]
    design: Design
    weights: dict[str, Tensor]

    @staticmethod
    def read(folder: Path) -> "Earlier":
        if not (folder / "model.toml").is_file():
            raise TrainingError(
                f"--from takes a bundle such as fitted/bundle, and {folder} has no model.toml"
            )
        try:
            manifest = tomllib.loads((folder / "model.toml").read_text(encoding="utf-8"))
            model = onnx.load(folder / manifest["prior"]["file"], load_external_data=False)
            note = json.loads({it.key: it.value for it in model.metadata_props}[NOTE])
            stored = {it.name: onnx.numpy_helper.to_array(it) for it in model.graph.initializer}
            weights = {name: _weight(place, stored) for name, place in note["weights"].items()}
            return Earlier(folder, manifest, Design(**note["design"]), weights)
        except (KeyError, TypeError, ValueError, DecodeError):
            raise TrainingError(
                f"{folder} was not made by this release's `fit`, so its weights cannot be read; "
                "fit without --from"
            ) from None

    @property
    def has_fallback(self) -> bool:
        return "encoder.fallback.spread" in self.weights

    def complete(self, options: Options) -> Options:
        """Gives the options what the earlier fit settled. Its limits hold unless new ones are given."""
        observed = self.manifest["observation"]
        settled: dict[str, Any] = {
            "horizon": self.manifest["particle"]["horizon"],
            "history": self.design.history,
            "width": self.design.width,
            "log": observed["transform"] == "log",
        }
        for name, value in settled.items():
            if getattr(options, name) and getattr(options, name) != value:
                made = f"with --{name} {value}" if value else f"without --{name}"
                raise TrainingError(f"{self.folder} was fitted {made}, which --from cannot change")
        for side, unlimited in (("min", (-LARGEST, LEAST_POSITIVE)), ("max", (LARGEST,))):
            named = zip(observed["channels"], observed.get(side, []), strict=False)
            settled[side] = [it for it in named if it[1] not in unlimited] + getattr(options, side)
        return replace(options, **settled)

    def require_channels(self, names: list[str], forecast: list[str]) -> None:
        observed, particle = (self.manifest[table]["channels"] for table in ("observation", "particle"))
        if (observed, particle) != (names, forecast):
            raise TrainingError(
                f"{self.folder} observes {', '.join(observed)} and forecasts {', '.join(particle)}, but "
                f"this fit would observe {', '.join(names)} and forecast {', '.join(forecast)}"
            )

    def norms_for(self, task: Task, new: Norms) -> Norms:
        """The earlier normalisation, which the weights depend on, and the range of both fits."""
        self.require_channels(task.train.names, task.forecast)
        observed, ranges = self.manifest["observation"], self.manifest["trained"]["range"]
        for name, before, now in zip(task.train.names, observed["units"], task.train.units, strict=True):
            if before and now and before != now:
                raise TrainingError(f"{self.folder} has `{name}` in {before}, and the logs have it in {now}")
        before_s, now_s = self.manifest["trained"]["period_s"], task.rows_period_s
        if not math.isclose(before_s, now_s, rel_tol=PERIOD_TOLERANCE):
            raise TrainingError(
                f"{self.folder} was fitted to rows {before_s:g} s apart, and these are {now_s:g} s apart; "
                "use --resample, or fit without --from"
            )
        low, high = np.array([ranges[name] for name in task.train.names], dtype=np.float32).T
        mean, scale = (np.array(observed[key], dtype=np.float32) for key in ("mean", "scale"))
        return Norms(new.log, mean, scale, np.minimum(low, new.low), np.maximum(high, new.high))

    def load_encoder(self, encoder: Encoder) -> None:
        """All but its calibration, which is made anew."""
        self._load(encoder, "encoder.", [name for name in encoder.state_dict() if name not in CALIBRATED])

    def load_shaper(self, shaper: Shaper) -> None:
        self._load(shaper, "shaper.", list(shaper.state_dict()))

    def _load(self, module: nn.Module, prefix: str, names: list[str]) -> None:
        module.load_state_dict({name: self.weights[prefix + name] for name in names}, strict=False)


def _weight(place: dict[str, Any], stored: dict[str, Any]) -> Tensor:
    if "values" in place:
        return torch.tensor(place["values"])
    values = stored[place["initializer"]].view(np.float32).reshape(place["shape"])
    return torch.tensor(values.T if place["is_transposed"] else values)
