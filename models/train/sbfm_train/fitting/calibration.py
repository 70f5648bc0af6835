"""Sets each channel's last numbers on the validation part, since errors in training are too small."""

from functools import partial

import torch
from torch import Tensor

from .belief import Belief
from .network import FittedFlow
from .trial import Trial

TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
"""The shares of the network's correction that may be added to the linear forecast."""
TAIL_SHIFTS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)
"""Tails are never made lighter, because a short validation part holds few of the rare errors."""
BAND_SHARE = 0.91
"""It is above 0.9 because the validation part has chosen the weights, and so flatters them a little."""
FAR_SHARE, FAR_TRUTH_SHARE = 0.998, 0.9993
"""The particles' central 99.8 % must hold more of the truths than that, since later data has rare errors of
kinds that the validation part lacks."""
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
    """Widens the 5 to 95 % band until it holds its share. The tails are then the likeliest ones, or heavier
    if those leave too many truths far outside."""
    encoder, horizon, channels = network.encoder, trial.data.horizon, network.channels
    scores, widenings, losses, are_thin = _fresh_scores(network, trial), [], [], []
    for shift in TAIL_SHIFTS:
        encoder.tail_shift.fill_(shift)
        belief, truth, known = trial.held_belief()
        reaches = partial(_reaches, belief, truth.where(known > 0, torch.nan), scores)
        band, far = _widening(reaches(BAND_SHARE), BAND_SHARE), _widening(reaches(FAR_SHARE), FAR_TRUTH_SHARE)
        belief = belief._replace(spread=belief.spread * band.repeat(horizon))
        widenings.append(band)
        are_thin.append(far > band)
        losses.append((belief.surprisal(truth, belief.scores(truth)) * known).view(-1, channels).mean(dim=0))
    best = torch.stack(losses).argmin(dim=0).maximum(torch.stack(are_thin[:-1]).cumprod(dim=0).sum(dim=0))
    encoder.tail_shift.copy_(scores.new_tensor(TAIL_SHIFTS)[best].repeat(horizon))
    encoder.widening.copy_(torch.stack(widenings).gather(0, best[None])[0].repeat(horizon))


def _fresh_scores(network: FittedFlow, trial: Trial) -> Tensor:
    """Of particles that the shaper draws from noise, [cases, D]."""
    at = trial.held_at
    last, new = network.beliefs(trial.held.context(at), at.tick)
    noise = torch.randn_like(new.median.repeat(1, PARTICLES, 1))
    return network.land(noise, torch.ones_like(at.tick), last, new).view(-1, network.channels)


def _reaches(belief: Belief, truth: Tensor, scores: Tensor, share: float) -> Tensor:
    """For each truth [cases, D], the factor at which the particles' central `share` just holds it."""
    channels = scores.shape[1]
    ends = (_quantiles(scores, (1 + side * share) / 2).repeat(truth.shape[1] // channels) for side in (-1, 1))
    low, high = map(belief.values, ends)
    edge = torch.where(truth < belief.median, low, high)
    return ((truth - belief.median) / (edge - belief.median)).abs().view(-1, channels)


def _widening(reaches: Tensor, share: float) -> Tensor:
    """For each channel, the factor that holds this share of the truths."""
    return _quantiles(reaches, share).nan_to_num(1).clamp(*WIDENINGS)


def _quantiles(columns: Tensor, share: float) -> Tensor:
    """PyTorch's own refuses many values."""
    ranks = (share * (~columns.isnan()).sum(dim=0, keepdim=True)).long()
    return columns.sort(dim=0).values.gather(0, ranks)[0]
