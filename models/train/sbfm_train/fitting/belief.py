"""The distribution of each future value: a normal score, stretched into skewed and heavy tails.

It is Johnson's SU family, which has closed forms for the stretch, its inverse, the likelihood and the CRPS.
"""

import math
from typing import NamedTuple

from torch import Tensor


class Belief(NamedTuple):
    """All but the features are […, H·D]."""

    features: Tensor
    median: Tensor
    spread: Tensor
    """The stretch's slope at the median."""
    tail: Tensor
    """Near 0 the values are Gaussian. Far out, each unit of score takes them e^tail times as far."""
    skew: Tensor
    """Between −1 and 1. The tails' sizes are as 1 + skew above, and 1 − skew below."""

    def values(self, scores: Tensor) -> Tensor:
        up = (self.tail * scores).exp()
        stretched = (1 + self.skew) * (up - 1) + (1 - self.skew) * (1 - up.reciprocal())
        return self.median + self.spread / (2 * self.tail) * stretched

    def scores(self, values: Tensor) -> Tensor:
        return unstretched((values - self.median) / self.spread, self.tail, self.skew)

    def surprisal(self, values: Tensor, scores: Tensor) -> Tensor:
        """The negative log-likelihood, without its constant, of values that have these scores."""
        centred = self.tail * (values - self.median) / self.spread + self.skew
        slope_squared = centred.square() + 1 - self.skew.square()
        return self.spread.log() + (slope_squared.log() + scores.square()) / 2

    def crps(self, values: Tensor, scores: Tensor) -> Tensor:
        """Of values that have these scores."""
        # The CRPS is stationary in the score, so that no gradient need pass through it.
        scores, tail = scores.detach() / math.sqrt(2), self.tail / math.sqrt(2)
        apart = (self.tail / 2).erf()
        above, below = (tail - scores).erf() - apart, (tail + scores).erf() - apart
        reach, sign = self.spread / (2 * self.tail), scores.erf()
        tails = tail.square().exp() * ((1 + self.skew) * above + (1 - self.skew) * below)
        return (values - self.median) * sign + reach * (tails + 2 * self.skew * sign)


def unstretched(distance: Tensor, tail: Tensor, skew: Tensor) -> Tensor:
    """The score of a value that lies so many spreads from its median."""
    centred = tail * distance + skew
    gap = 1 - skew * skew
    # This is centred + √(centred² + gap), in a form in which nothing cancels on either side.
    grown = 2 * centred.relu() + gap / (centred.abs() + (centred * centred + gap).sqrt())
    return (grown * (1 + skew).reciprocal()).log() * tail.reciprocal()
