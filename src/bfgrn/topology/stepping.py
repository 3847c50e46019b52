"""Runge-Kutta steps of a circuit, with gradients by the discrete adjoint, which is about twice as fast as autograd."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from bfgrn.solve.rk4 import march
from bfgrn.topology.hill_circuit import Field
from bfgrn.topology.sparse_hill import HILL, hill


def advance(field: Field, state: Tensor, drive: Tensor, speed: Tensor, steps: int) -> Tensor:
    """`state` after one unit of time. It, `drive` and `speed` are [N, G], as in `Field.rates`."""
    return _Advance.apply(steps, state, drive, speed, *field)


class _Advance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, steps: int, state: Tensor, drive: Tensor, speed: Tensor, *parts: Tensor) -> Tensor:
        field, stages = Field(*parts), []

        def rates(time: Tensor, stage: Tensor, *conditions: Tensor) -> Tensor:
            stages.append(stage)
            return field.rates(time, stage, *conditions)

        end = march(SimpleNamespace(rates=rates), [0.0, 1.0], [steps], state, drive, speed)[-1]
        ctx.save_for_backward(torch.stack(stages[::-1]), drive, speed, *parts)
        return end

    @staticmethod
    def backward(ctx: Any, *by_end: Tensor) -> tuple[Tensor | None, ...]:
        """The adjoint of the classical method is the same method, run through the stages [4·steps, N, G] backwards."""
        stages, drive, speed, *parts = ctx.saved_tensors
        field, steps, adjoints = Field(*parts), len(stages) // 4, []
        weights, terms = field.weights[: len(field.bias)], hill(stages, field.threshold)
        production = (drive + terms @ weights).sigmoid()
        gain = speed * field.top * production * (1 - production)  # a rate's slope in its gene's total input
        log_slope = HILL * terms * (1 - terms)  # a Hill term's slope in the logarithm of its gene
        factors = zip(gain, log_slope / stages.clamp(min=1e-20), strict=True)

        def rates(time: Tensor, adjoint: Tensor, transposed: Tensor, loss_rate: Tensor) -> Tensor:
            adjoints.append(adjoint)
            own_gain, slope = next(factors)
            return torch.addcmul(loss_rate * adjoint, (adjoint * own_gain) @ transposed, slope)

        by_state = march(SimpleNamespace(rates=rates), [0.0, 1.0], [steps], by_end[0], weights.T, -speed)[-1]
        shares = stages.new_tensor([1, 2, 2, 1] * steps) / (6 * steps)
        by_rates = torch.stack(adjoints) * shares[:, None, None]
        by_total = by_rates * gain
        by_weights = torch.zeros_like(field.weights)
        by_weights[: len(weights)] = terms.flatten(0, 1).T @ by_total.flatten(0, 1)
        by_speed = (by_rates * (field.top * production - stages)).sum(0)
        by_threshold = -((by_total @ weights.T) * log_slope).sum((0, 1)) / field.threshold
        by_top = (by_rates * speed * production).sum((0, 1))
        # The bias and the decay act only through `drive` and `speed`.
        return None, by_state, by_total.sum(0), by_speed, by_weights, None, by_threshold, by_top, None
