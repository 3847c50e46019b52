"""Sums over all pairs of genes, Σ_j sigmoid(a_i + b_j) m_j, in time and memory linear in the genes.

With a and b bounded, the gate is a short double series Σ_pq C_pq T_p(a_i) T_q(b_j) in polynomials T, which
interpolates it at the Chebyshev nodes. So the sum over j is taken once for each q and serves every i.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from bfgrn.bfreg.network.layers import transposed

# Within ±LOGIT_BOUND for a and for b, TERMS terms give the gate to 1e-5.
LOGIT_BOUND = 4.0
TERMS = 16  # a power of 2


def bound(logits: Tensor) -> Tensor:
    """B tanh(logits / B), by way of the sigmoid, which a CPU computes six times faster."""
    return (2 * LOGIT_BOUND * torch.sigmoid(logits * (2 / LOGIT_BOUND))).sub_(LOGIT_BOUND)


class AllPairs(nn.Module):
    """a, b [genes, cells], within ±LOGIT_BOUND, and m [genes, width, cells] → `weight` times the sums."""

    gate: Tensor
    slope: Tensor

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight
        nodes = LOGIT_BOUND * torch.cos(math.pi * (torch.arange(TERMS, dtype=torch.float64) + 0.5) / TERMS)
        to_series = torch.linalg.inv(_terms(nodes[:, None])[0].T)
        gates = torch.sigmoid(nodes[:, None] + nodes)
        # C of the sigmoid and of its derivative. Both are symmetric.
        for name, values in {"gate": gates, "slope": gates * (1 - gates)}.items():
            self.register_buffer(name, (to_series @ values @ to_series.T).float(), persistent=False)

    def forward(self, a: Tensor, b: Tensor, messages: Tensor) -> Tensor:
        return _GatedSum.apply(a, b, messages, self.weight * self.gate, self.weight * self.slope)

    def mean_factors(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """P and Q [genes, k] with P_i·Q_j = the mean over cells of sigmoid(a_i + b_j)."""
        return _terms(a).flatten(0, 1).T, (self.gate @ _terms(b)).flatten(0, 1).T / a.shape[1]


class _GatedSum(torch.autograd.Function):
    """The gradients are sums of the same form, which is several times cheaper than autograd's route."""

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor, messages: Tensor, gate: Tensor, slope: Tensor) -> Tensor:
        of_b = _terms(b)
        pooled = _pool(messages, of_b)
        of_a = _terms(a)
        context.save_for_backward(of_a, of_b, pooled, messages, gate, slope)
        return _evaluate(pooled @ gate, of_a).contiguous()

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_a, of_b, pooled, messages, gate, slope = context.saved_tensors
        pooled_gradient = _pool(gradient, of_a)
        by_a = _evaluate(pooled @ slope, of_a).mul_(gradient).sum(1)
        by_b = _evaluate(pooled_gradient @ slope, of_b).mul_(messages).sum(1)
        return by_a, by_b, _evaluate(pooled_gradient @ gate, of_b), None, None


def _terms(logits: Tensor) -> Tensor:
    """T_0 … T_(TERMS−1) of x = logits / LOGIT_BOUND: [genes, cells] → [cells, TERMS, genes].

    For n a power of 2, T_n is Chebyshev's polynomial, and T_(n+k) = T_n T_k gives the next n − 1 at once.
    """
    terms = logits.new_empty(TERMS, *logits.shape[::-1])
    terms[0].fill_(1)
    torch.mul(transposed(logits.detach()), 1 / LOGIT_BOUND, out=terms[1])
    for n in (2**power for power in range(1, TERMS.bit_length() - 1)):
        torch.mul(terms[n // 2], terms[n // 2], out=terms[n]).mul_(2).sub_(1)
        torch.mul(terms[1:n], terms[n], out=terms[n + 1 : 2 * n])
    return terms.transpose(0, 1)


def _pool(values: Tensor, terms: Tensor) -> Tensor:
    """Σ_j values_j T_k(x_j): [genes, width, cells] → [cells, width, TERMS]."""
    return transposed(values.detach().flatten(1)).unflatten(0, values.shape[1:]).transpose(0, 1) @ terms.mT


def _evaluate(series: Tensor, terms: Tensor) -> Tensor:
    """Σ_k series_k T_k(x_i): [cells, width, TERMS] → [genes, width, cells]."""
    sums = series @ terms
    return transposed(sums.flatten(1)).unflatten(0, sums.shape[1:]).transpose(0, 1)
