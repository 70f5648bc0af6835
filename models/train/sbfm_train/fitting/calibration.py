"""Sets each channel's last numbers on the validation part, since errors in training are too small."""

import torch
from torch import Tensor

from .network import FittedFlow
from .trial import Trial

TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
"""The shares of the network's correction that may be added to the linear forecast."""
TAIL_SHIFTS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)
"""Tails are never made lighter, because a short validation part holds few of the rare errors."""
BAND_SHARE = 0.9
WIDENINGS = (0.25, 100.0)
PARTICLES = 4


@torch.no_grad()
def choose_trusts(trial: Trial) -> list[float]:
    """Returns each channel's. One that the network forecasts no better keeps the linear model."""
    trust, losses = trial.encoder.trust, []
    for share in TRUSTS:
        trust.fill_(share)
        losses.append(trial.held_log_crps())
    best = [TRUSTS[place] for place in torch.stack(losses).argmin(dim=0)]
    trust.copy_(torch.tensor(best).repeat(trial.data.horizon))
    return best


@torch.no_grad()
def calibrate(network: FittedFlow, trial: Trial) -> None:
    """Widens the 5 to 95 % band until it holds its share, with the tails that are then the likeliest."""
    encoder, horizon, channels = network.encoder, trial.data.horizon, network.channels
    edges, widenings, losses = _band_scores(network, trial).repeat(1, horizon), [], []
    for shift in TAIL_SHIFTS:
        encoder.tail_shift.fill_(shift)
        belief, truth, known = trial.held_belief()
        edge = torch.where(truth < belief.median, belief.values(edges[0]), belief.values(edges[1]))
        reach = ((truth - belief.median) / (edge - belief.median)).abs().where(known > 0, torch.nan)
        widening = _quantiles(reach.view(-1, channels), BAND_SHARE).nan_to_num(1).clamp(*WIDENINGS)
        belief = belief._replace(spread=belief.spread * widening.repeat(horizon))
        widenings.append(widening)
        losses.append((belief.surprisal(truth, belief.scores(truth)) * known).view(-1, channels).mean(dim=0))
    best = torch.stack(losses).argmin(dim=0)
    encoder.tail_shift.copy_(edges.new_tensor(TAIL_SHIFTS)[best].repeat(horizon))
    encoder.widening.copy_(torch.stack(widenings).gather(0, best[None])[0].repeat(horizon))


def _band_scores(network: FittedFlow, trial: Trial) -> Tensor:
    """The scores between which the shaper puts that share of fresh particles, [2, D]."""
    at = trial.held_at
    last, new = network.beliefs(trial.held.context(at), at.tick)
    noise = torch.randn_like(new.median.repeat(1, PARTICLES, 1))
    scores = network.land(noise, torch.ones_like(at.tick), last, new).view(-1, network.channels)
    return torch.stack([_quantiles(scores, (1 + side * BAND_SHARE) / 2) for side in (-1, 1)])


def _quantiles(columns: Tensor, share: float) -> Tensor:
    """PyTorch's own refuses many values."""
    ranks = (share * (~columns.isnan()).sum(dim=0, keepdim=True)).long()
    return columns.sort(dim=0).values.gather(0, ranks)[0]
