"""The two flow-matching objectives: the prior, and Algorithm 1 for the update."""

import torch
from torch import Tensor

from .episodes import Episodes, Moments
from .recipe import Recipe
from .sampler import Network, integrate, renoise


def flow_loss(network: Network, data: Episodes, at: Moments, source: Tensor, start: float) -> Tensor:
    """Matches (source − data)/start on x(τ) = data + (τ/start)·(source − data), τ ~ U(0, start)."""
    future = data.future(at)
    tau = start * torch.rand(len(future), device=data.device)
    velocity = (source - future) / start
    x = future + tau[:, None, None] * velocity
    return (network(x, tau, data.context(at), at.tick) - velocity).square().mean()


def prior_loss(network: Network, data: Episodes, recipe: Recipe) -> Tensor:
    """Rectified flow from Gaussian noise."""
    noise = torch.randn(recipe.prior.batch, 1, recipe.horizon, device=data.device)
    return flow_loss(network, data, data.draw(len(noise)), noise, start=1.0)


@torch.no_grad()
def draw_prior(prior: Network, data: Episodes, at: Moments, particles: int, recipe: Recipe) -> Tensor:
    noise = torch.randn(len(at.tick), particles, recipe.horizon, device=data.device)
    return integrate(prior, noise, data.context(at), at.tick, 1.0, recipe.prior_steps)


def algorithm1_loss(update: Network, prior: Network, data: Episodes, recipe: Recipe) -> Tensor:
    """Flows from the frozen prior's last belief, which has not seen the newest observation."""
    at = data.draw(recipe.algorithm1.batch, first_tick=1)
    belief = draw_prior(prior, data, at.later(-1), 1, recipe)
    source = renoise(belief, torch.randn_like(belief), recipe.renoise)
    return flow_loss(update, data, at, source, start=recipe.renoise)
