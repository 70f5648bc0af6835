"""PFM's loss, its diagnostics, and the formulas that the runtime's samplers rest on."""

import math

import pytest
import torch
from sbfm_train.calibration import FLOW_TIMES, Residuals, diagnose
from sbfm_train.posterior import LogVariance, negative_log_likelihood

BOUNDS = (-4.0, 2.0)
MODES = torch.tensor([[1.5, 1.0, -0.5], [-1.5, -1.0, 0.5]], dtype=torch.float64)
SHARES = torch.tensor([0.7, 0.3], dtype=torch.float64)
SPREAD = 0.5


def mixture(x, t, centre=0.0, scale=1.0):
    """Log density, velocity and its variance, in the paper's time, from the source N(centre, scale²)."""
    width = (t * SPREAD) ** 2 + ((1 - t) * scale) ** 2
    offsets = x - t * MODES - (1 - t) * centre
    logs = SHARES.log() - offsets.square().sum(dim=1) / (2 * width)
    weights = logs.softmax(dim=0)[:, None]
    each = MODES - centre + (t * SPREAD**2 - (1 - t) * scale**2) / width * offsets
    velocity = (weights * each).sum(dim=0)
    variance = (SPREAD * scale) ** 2 / width + (weights * (each - velocity).square()).sum(dim=0)
    return logs.logsumexp(dim=0), velocity, variance


def test_the_reference_fields_are_the_conditional_moments():
    torch.manual_seed(0)
    data = MODES[torch.multinomial(SHARES, 60_000, replacement=True)] + SPREAD * torch.randn(60_000, 3)
    source = 0.4 + 0.6 * torch.randn(60_000, 3)
    _, velocity, variance = torch.vmap(lambda x: mixture(x, 0.3, 0.4, 0.6))(0.7 * source + 0.3 * data)
    standardised = (data - source - velocity) / variance.sqrt()
    assert standardised.mean().abs() < 0.01
    assert standardised.square().mean().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("t", [0.1, 0.5, 0.99])
@pytest.mark.parametrize(("centre", "scale"), [(0.0, 1.0), (0.4, 0.6)])
def test_the_score_follows_from_the_velocity_even_for_a_shifted_source(t, centre, scale):
    x = torch.tensor([0.3, -0.2, 0.1], dtype=torch.float64)
    score = torch.func.grad(lambda x: mixture(x, t, centre, scale)[0])(x)
    velocity = mixture(x, t, centre, scale)[1]
    torch.testing.assert_close((1 - t) * score, (t * velocity - x + centre) / scale**2)


def test_central_differences_along_signs_average_to_the_divergence_term_in_f32():
    x, step = torch.tensor([0.3, -0.2, 0.1], dtype=torch.float64), 5e-3
    exact = torch.func.jacrev(lambda x: mixture(x, 0.5)[2])(x).diagonal()
    signs = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
    ahead, behind = (
        torch.vmap(lambda x: mixture(x, 0.5)[2])(x + side * step * signs).float() for side in (1, -1)
    )
    each = signs * (ahead - behind) / (2 * step)
    torch.testing.assert_close(each.mean(dim=0), exact.float(), rtol=2e-3, atol=0)
    assert not torch.allclose(each[0], exact.float(), rtol=0.1)


def test_one_loss_teaches_the_mean_and_a_variance_that_stays_within_its_bounds():
    torch.manual_seed(0)
    head, mean, features = LogVariance(3, 1, BOUNDS), torch.zeros(3, 1, requires_grad=True), torch.eye(3)
    assert head(features).abs().max() < 1e-6
    targets = 1 + torch.tensor([[0.5], [2.0], [0.01]]) * torch.randn(3, 4000)
    optimiser = torch.optim.Adam([mean, *head.parameters()], lr=0.05)
    for _ in range(600):
        optimiser.zero_grad()
        negative_log_likelihood(targets - mean, head(features)).mean().backward()
        optimiser.step()
    assert mean.flatten().tolist() == pytest.approx([1, 1, 1], abs=0.1)
    assert head(features).exp().flatten().tolist() == pytest.approx([0.25, 4, math.exp(BOUNDS[0])], rel=0.1)


@pytest.mark.parametrize("error", [0.0, -2.0])
def test_the_diagnostics_tell_a_true_variance_from_an_overconfident_one(error):
    torch.manual_seed(0)

    def residuals(_):
        true = torch.tensor([-1.5, 1.5]).repeat(20_000, 1)
        return Residuals((true / 2).exp() * torch.randn_like(true), true + error, torch.arange(20_000) // 10)

    rows = diagnose(residuals, residuals, BOUNDS)
    assert [row["tau"] for row in rows] == list(FLOW_TIMES)
    for row in rows:
        ratios = [part["squared_residual"] / part["variance"] for part in row["bins"]]
        assert ratios == pytest.approx([math.exp(-error)] * 2, rel=0.05)
        gain = row["time_only_nll"] - row["nll"]
        assert gain == pytest.approx((math.log(math.cosh(1.5)) + 1 - error - math.exp(-error)) / 2, abs=0.08)
        assert 0 < row["nll_gain_stderr"] < 0.04
        assert row["saturated_share"] == 0
