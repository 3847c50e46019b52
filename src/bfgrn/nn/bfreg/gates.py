"""Sums over all pairs of genes, Σ_j sigmoid(a_i + b_j) m_j, in time and memory linear in the genes.

With a and b bounded, the gate is a short double Chebyshev series Σ_pq C_pq T_p(a_i) T_q(b_j), so the sum
over j is taken once for each q and serves every i.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

# Within ±LOGIT_BOUND for a and for b, TERMS terms give the gate to 1e-5.
LOGIT_BOUND = 4.0
TERMS = 16


def bound(logits: Tensor) -> Tensor:
    return LOGIT_BOUND * torch.tanh(logits / LOGIT_BOUND)


class AllPairs(nn.Module):
    """a, b [genes, cells], within ±LOGIT_BOUND, and m [genes, width, cells] → the sums, shaped like m."""

    gate: Tensor
    slope: Tensor

    def __init__(self) -> None:
        super().__init__()
        orders = torch.arange(TERMS, dtype=torch.float64)
        angles = math.pi * (orders + 0.5) / TERMS
        to_series = torch.linalg.inv((angles[:, None] * orders).cos())
        gates = torch.sigmoid(LOGIT_BOUND * (angles.cos()[:, None] + angles.cos()))
        # C of the sigmoid and of its derivative. Both are symmetric.
        for name, values in {"gate": gates, "slope": gates * (1 - gates)}.items():
            self.register_buffer(name, (to_series @ values @ to_series.T).float(), persistent=False)

    def forward(self, a: Tensor, b: Tensor, messages: Tensor) -> Tensor:
        return _GatedSum.apply(a, b, messages, self.gate, self.slope)

    def mean_factors(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """P and Q [genes, k] with P_i·Q_j = the mean over cells of sigmoid(a_i + b_j)."""
        return _terms(a).flatten(0, 1).T, (self.gate @ _terms(b)).flatten(0, 1).T / a.shape[1]


class _GatedSum(torch.autograd.Function):
    """The gradients are sums of the same form, which is several times cheaper than autograd's route."""

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor, messages: Tensor, gate: Tensor, slope: Tensor) -> Tensor:
        of_a, of_b = _terms(a), _terms(b)
        pooled = _pool(messages, of_b)
        context.save_for_backward(of_a, of_b, pooled, messages, gate, slope)
        return _evaluate(pooled @ gate, of_a)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_a, of_b, pooled, messages, gate, slope = context.saved_tensors
        pooled_gradient = _pool(gradient, of_a)
        by_a = (_evaluate(pooled @ slope, of_a) * gradient).sum(1)
        by_b = (_evaluate(pooled_gradient @ slope, of_b) * messages).sum(1)
        return by_a, by_b, _evaluate(pooled_gradient @ gate, of_b), None, None


def _terms(logits: Tensor) -> Tensor:
    """T_0 = 1, T_1 = x, T_k = 2x T_(k−1) − T_(k−2): [genes, cells] → [cells, TERMS, genes]."""
    terms = logits.new_empty(TERMS, *logits.shape[::-1])
    term = terms.unbind()
    term[0].fill_(1)
    twice = 2 * term[1].copy_(logits.detach().T).div_(LOGIT_BOUND)
    for k in range(2, TERMS):
        torch.mul(twice, term[k - 1], out=term[k]).sub_(term[k - 2])
    return terms.transpose(0, 1)


def _pool(values: Tensor, terms: Tensor) -> Tensor:
    """Σ_j values_j T_k(x_j): [genes, width, cells] → [cells, width, TERMS]."""
    return values.permute(2, 1, 0).contiguous() @ terms.mT


def _evaluate(series: Tensor, terms: Tensor) -> Tensor:
    """Σ_k series_k T_k(x_i): [cells, width, TERMS] → [genes, width, cells]."""
    return (series @ terms).permute(2, 1, 0).contiguous()
