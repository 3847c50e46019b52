"""Sparse regression of each gene's next value on saturating terms of its regulators.

Over a gap Δ with its regulators held still, dx/dt = d · (sigmoid(h·W) − x) has the exact solution
x₁ = k^Δ · x₀ + (1 − k^Δ) · sigmoid(h·W), with k = exp(−d). Genes are scaled to run from 0 to about 1.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

HUBER = 1.5  # in standard deviations of the target
KEPT = 0.5  # what k is shrunk towards
SHRINKAGE = 0.15
LEARNING_RATE = 0.25
STEPS = 15  # for each penalty, and twice as many for the first
MANY_FEATURES = 64  # from here on, the products with the features take most of the time
BATCH = 800  # the fewest transitions in one step of such a problem


class Regression(NamedTuple):
    """N transitions of G targets, with F features."""

    features: Tensor  # [N, F]
    gaps: Tensor  # [N, 1] in units of the usual gap, or [1, 1] if all are alike
    before: Tensor  # [N, G]
    after: Tensor  # [N, G]
    weight: Tensor  # [N, G], 0 where the target was not measured or is knocked out; each column sums to 1
    spread: Tensor  # [G]

    def using(self, features: slice) -> "Regression":
        return self._replace(features=self.features[:, features].contiguous())

    def batches(self) -> list["Regression"]:
        """Equal shares of a large problem's transitions, each of which stands in for the whole."""
        count = len(self.features) // BATCH if self.features.shape[1] >= MANY_FEATURES else 1
        if count <= 1:
            return [self]
        by_row = self.features, self.gaps, self.before, self.after, count * self.weight
        return [
            Regression._make([*(x[at::count].contiguous() if len(x) > 1 else x for x in by_row), self.spread])
            for at in range(count)
        ]

    def forward(self, weights: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The residual in units of `spread`, the production, `before` less that, and k^Δ."""
        production = (self.features @ weights).sigmoid_()
        excess, memory = self.before - production, kept**self.gaps
        residual = torch.addcmul(production, memory, excess).sub_(self.after).div_(self.spread)
        return residual, production, excess, memory

    def loss(self, weights: Tensor, kept: Tensor) -> Tensor:
        """[G]"""
        residual = self.forward(weights, kept)[0]
        pull = residual.clamp(-HUBER, HUBER)
        return (self.weight * pull * (residual - pull / 2)).sum(0)

    def gradients(self, weights: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The derivatives of `loss` by the weights and by k, and its curvature in k. Autograd is slower."""
        residual, production, excess, memory = self.forward(weights, kept)
        pull = residual.clamp_(-HUBER, HUBER).mul_(self.weight)
        slope = excess.mul_(self.gaps * memory / kept)
        by_kept = torch.linalg.vecdot(pull, slope, dim=0) / self.spread
        curvature = torch.linalg.vecdot(slope.square_(), self.weight, dim=0) / self.spread**2
        pull *= production.addcmul_(production, production, value=-1).mul_(1 - memory)
        return self.features.T @ pull / self.spread, by_kept, curvature


class SparseFit(NamedTuple):
    weights: Tensor  # [F, G]
    kept: Tensor  # [G]
    tension: Tensor  # [F, G]: the pull on each weight over its penalty, which orders the weights that are 0


def sparse_path(
    problem: Regression, penalties: Sequence[float], costs: Tensor, known: Tensor
) -> Iterator[SparseFit]:
    """Proximal gradient descent at each of the rising `penalties`, each starting from the last solution.

    The other way round, a gene without edges settles on "nothing changes" (k near 1), and none can enter.
    `costs` [2, F, G] multiply the penalty of positive and of negative weights. The last feature is the constant.
    `known` [G] holds k where it is given, and NaN elsewhere.
    """
    weights = torch.zeros_like(costs[0])
    weights[-1] = (problem.after * problem.weight).sum(0).logit(0.02)
    kept, is_free = known.nan_to_num(KEPT), known.isnan()
    momentum, size, count = torch.zeros_like(weights), torch.zeros_like(kept), 0
    batches = problem.batches()
    latest: deque[Tensor] = deque(maxlen=len(batches))
    for penalty in penalties:
        steps = STEPS if count else 2 * STEPS
        for step in range(steps):
            count += 1
            gradient, by_kept, curvature = batches[count % len(batches)].gradients(weights, kept)
            latest.append(gradient)
            newton = (by_kept + SHRINKAGE * (kept - KEPT)) / (SHRINKAGE + 1.5 * curvature)
            kept = torch.where(is_free, (kept - newton).clamp_(0.01, 0.95), kept)
            # One step size for each target: a size for each weight, as Adam has, would undo the penalty.
            momentum.lerp_(gradient, 0.2)
            size.lerp_(gradient.square().mean(0), max(0.05, 1 / count))
            rate = LEARNING_RATE * math.cos(1.4 * step / steps) / (size.sqrt() + 0.3 * penalty)
            # The penalty is log(1 + |w|), which leaves strong edges nearly unshrunk.
            shrink = 1.3 * penalty * rate / (1 + weights.abs())
            weights = weights.addcmul(rate, momentum, value=-1)
            weights -= weights.clamp(-shrink * costs[1], shrink * costs[0])
        yield SparseFit(weights, kept, (-torch.stack(list(latest)).mean(0) / penalty).clamp_(-1, 1))
