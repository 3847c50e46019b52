"""The form of an inferred circuit: its rates, their gradients through a solver, and the same as equations."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bfgrn.solve.rk4 import rk4
from bfgrn.systems.wiring import Parameters

HILL = 3
THRESHOLD = 0.5  # of an input, and where that of a gene starts


def hill(x: Tensor, threshold: Tensor | float = THRESHOLD) -> Tensor:
    power = (x / threshold).relu() ** HILL
    return power / (1 + power)


class SigmoidCircuit(NamedTuple):
    """dx/dt = decay · (top · sigmoid(bias + hill(x / threshold) · weights) − x) for G genes."""

    weights: Tensor  # [G + I, G]: genes, then inputs
    bias: Tensor  # [G]
    threshold: Tensor  # [G]
    top: Tensor  # [G]
    decay: Tensor  # [G]

    def drive(self, levels: Tensor) -> Tensor:
        """The bias [..., G] with the effect of inputs at `levels` [..., I]."""
        return self.bias + hill(levels) @ self.weights[len(self.bias) :]

    def rates(self, time: Tensor, state: Tensor, drive: Tensor, speed: Tensor) -> Tensor:
        """[N, G]. `speed` is the decay rate on each row's own clock, and 0 for a gene that is knocked out."""
        total = torch.addmm(drive, hill(state, self.threshold), self.weights[: state.shape[1]])
        return speed * (self.top * total.sigmoid() - state)

    def advance(self, state: Tensor, drive: Tensor, speed: Tensor, steps: int) -> Tensor:
        """`state` after one unit of time, by Runge-Kutta `steps`. All are [N, G], as in `rates`."""
        return _Advance.apply(steps, state, drive, speed, *self)

    def entries(self, names: list[str], amounts: list[str], span: np.ndarray) -> dict[str, Any]:
        """For a system file: d(gene)/dt = a / (1 + exp(b − Σ ± w · activate(regulator / K, 3))) − d · gene.

        Each gene and input has one of `names`, and its x is the expression in `amounts` over its `span`.
        """
        weights, bias, threshold, top, decay = (part.double().numpy() for part in self)
        values, threshold = Parameters(names), np.r_[threshold, np.full(len(names) - len(bias), THRESHOLD)]
        terms = {
            at: f"activate({amounts[at]} / {values.add(threshold[at] * span[at], 'K', names[at])}, {HILL})"
            for at in np.flatnonzero(weights.any(axis=1))
        }
        equations, rates = {}, []
        for at, gene in enumerate(names[: len(bias)]):
            exponent = values.add(-bias[at], "b", gene)
            for source in np.flatnonzero(weights[:, at]):
                weight = values.add(abs(weights[source, at]), "w", names[source], gene)
                exponent += f" {'-' if weights[source, at] > 0 else '+'} {weight} * {terms[source]}"
            rates += [values.add(decay[at] * top[at] * span[at], "a", gene), values.add(decay[at], "d", gene)]
            equations[gene] = f"{rates[-2]} / (1 + exp({exponent})) - {rates[-1]} * {amounts[at]}"
        return {"equations": equations, "parameters": dict(values), "infer": rates}


class _Advance(torch.autograd.Function):
    """Gradients by the discrete adjoint, which is about twice as fast as autograd."""

    @staticmethod
    def forward(ctx: Any, steps: int, state: Tensor, drive: Tensor, speed: Tensor, *parts: Tensor) -> Tensor:
        circuit, stages = SigmoidCircuit(*parts), []

        def rates(time: Tensor, stage: Tensor, *conditions: Tensor) -> Tensor:
            stages.append(stage)
            return circuit.rates(time, stage, *conditions)

        end = rk4(SimpleNamespace(rates=rates), [0.0, 1.0], [steps], state, drive, speed)[-1]
        ctx.save_for_backward(torch.stack(stages[::-1]), drive, speed, *parts)
        return end

    @staticmethod
    def backward(ctx: Any, *by_end: Tensor) -> tuple[Tensor | None, ...]:
        """The adjoint of the classical method is the same method, run through the stages [4·steps, N, G] backwards."""
        stages, drive, speed, *parts = ctx.saved_tensors
        circuit, steps, adjoints = SigmoidCircuit(*parts), len(stages) // 4, []
        weights, terms = circuit.weights[: len(circuit.bias)], hill(stages, circuit.threshold)
        production = (drive + terms @ weights).sigmoid()
        gain = speed * circuit.top * production * (1 - production)  # a rate's slope in its gene's total input
        log_slope = HILL * terms * (1 - terms)  # a Hill term's slope in the logarithm of its gene
        factors = zip(gain, log_slope / stages.clamp(min=1e-20), strict=True)

        def rates(time: Tensor, adjoint: Tensor, transposed: Tensor, loss_rate: Tensor) -> Tensor:
            adjoints.append(adjoint)
            own_gain, slope = next(factors)
            return torch.addcmul(loss_rate * adjoint, (adjoint * own_gain) @ transposed, slope)

        by_state = rk4(SimpleNamespace(rates=rates), [0.0, 1.0], [steps], by_end[0], weights.T, -speed)[-1]
        shares = stages.new_tensor([1, 2, 2, 1] * steps) / (6 * steps)
        by_rates = torch.stack(adjoints) * shares[:, None, None]
        by_total = by_rates * gain
        by_weights = torch.zeros_like(circuit.weights)
        by_weights[: len(weights)] = terms.flatten(0, 1).T @ by_total.flatten(0, 1)
        by_speed = (by_rates * (circuit.top * production - stages)).sum(0)
        by_threshold = -((by_total @ weights.T) * log_slope).sum((0, 1)) / circuit.threshold
        by_top = (by_rates * speed * production).sum((0, 1))
        # The bias and the decay act only through `drive` and `speed`.
        return None, by_state, by_total.sum(0), by_speed, by_weights, None, by_threshold, by_top, None
