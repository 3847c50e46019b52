"""The PINN loss (Mircea et al., section 2.1.5) of a window network, as a sum of squares with its normal equations.

Everything is scaled: time runs over [0, 1] in each series, and genes are divided by their sizes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from bfgrn.estimate.problem import Problem
from bfgrn.pinn.trajectory.windows import POINTS, WindowNetwork
from bfgrn.systems.formula import Formula, Linearisation

STIFF = 50.0  # relaxation times in one series
CHUNK_VALUES = 400_000  # normal matrices are built about this many entries at a time


class Moments(NamedTuple):
    """Some times in each of the K windows of each series, and the inputs then."""

    times: Tensor  # [N, K, n]
    inputs: Tensor  # [N, K, n, C, I]

    def of(self, windows: slice) -> "Moments":
        return Moments(self.times[:, windows], self.inputs[:, windows])


class WindowLoss:
    """For one mesh and one weighting. `weights` is [B, N, nodes, S] and `z` is [B, Q] throughout."""

    def __init__(
        self, problem: Problem, network: WindowNetwork, z: Tensor, ode_weight: float, output_weights: Tensor
    ) -> None:
        self.problem = problem
        self.window_nodes = network.window_nodes()
        self.widths = network.edges.diff()
        self.scale = problem.gene_scale.repeat(problem.system.cells)  # [S]
        self.span = problem.spans
        shares = len(self.span) * len(self.scale)
        self.initial_weight = (1e3 * (1 + ode_weight) / shares) ** 0.5

        # The ODE term: ode_weight times the mean over series, states and time of (dx/dτ − span·f)².
        self.points = torch.tensor([*range(POINTS - 1), POINTS], device=z.device)
        self.point_basis, slopes = network.basis(network.nodes[self.points])
        point_weights = (self.widths[:, None] * network.quadrature / shares).sqrt()  # [K, POINTS]
        self.slopes = ode_weight**0.5 * (point_weights / self.widths[:, None])[..., None] * slopes
        self.rate_weights = (
            -(ode_weight**0.5) * self.span[..., None, None] * point_weights[..., None] / self.scale
        )
        # A hair inside the window, since an input may switch at its ends.
        inside = network.edges[:-1, None] + self.widths[:, None] * network.nodes.clamp(1e-7, 1 - 1e-7)
        times = problem.at(inside.flatten()).unflatten(1, inside.shape)  # [N, K, POINTS + 1]
        self.nodes = Moments(times, problem.conditions.at(times))
        self.collocation = Moments(*(part[:, :, self.points] for part in self.nodes))
        # A fast gene's rates are huge for a small error in its value, so they count per relaxation time.
        linear = problem.system.rates.linearise(
            *self._arguments(self.nodes, network.weights[:, :, self.window_nodes], z)
        )
        decay = _decay_rates(linear).nan_to_num().median(-2, keepdim=True).values
        # But one that is fast and therefore scarce still passes on its whole flux, and gets no relief.
        size = network.weights.abs().mean(2)[:, :, None, None].clamp(max=1)
        self.relief = (STIFF / (decay * size * self.span[..., None, None])).clamp(1e-8, 1)  # [B, N, K, 1, S]
        is_kept_positive = problem.never_negative.repeat(problem.system.cells)
        self.floor_weights = (1 + ode_weight) ** 0.5 * point_weights[..., None] * is_kept_positive

        # The data term. Each window gets as many slots as the fullest one needs; empty slots weigh nothing.
        window, basis = network.locate(problem.fractions)
        is_measured = problem.values.isfinite()
        series, step = is_measured.flatten(2).any(2).nonzero().T
        group = series * len(self.widths) + window[series, step]
        slot = torch.arange(len(group), device=group.device) - torch.searchsorted(group, group)

        def in_slots(values: Tensor) -> Tensor:
            slots = values.new_zeros(len(self.span), len(self.widths), int(slot.max()) + 1, *values.shape[2:])
            return slots.index_put_((series, window[series, step], slot), values[series, step])

        self.data_basis = in_slots(basis)
        self.samples = Moments(in_slots(problem.times), in_slots(problem.inputs))
        self.data = in_slots(problem.values.nan_to_num().flatten(2))
        self.data_weights = in_slots((is_measured * output_weights / is_measured.sum().sqrt()).flatten(2))

    def terms(self, weights: Tensor, z: Tensor) -> Tensor:
        """[B, 3]: the ODE, initial and data losses."""
        ode, negative, initial, data = (
            part.flatten(1).square().sum(1) for part in self.residuals(weights, z)
        )
        return torch.stack([ode + negative, initial, data], 1)

    def residuals(self, weights: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Those of the ODE, of unmeasured amounts that are negative, of the initial state and of the data."""
        windows = weights[:, :, self.window_nodes]
        at_points = windows[..., self.points, :]
        rates = self._values(self.problem.system.rates, self.collocation, at_points, z)
        ode = self.relief * (self.slopes @ windows + self.rate_weights * rates)
        negative = self.floor_weights * at_points.clamp(max=0)
        return ode, negative, self._initial(weights, z)[..., -1], self.data_residuals(weights, z)

    def data_residuals(self, weights: Tensor, z: Tensor) -> Tensor:
        """[B, N, K, slots, C·O], weighted."""
        states = self.data_basis @ weights[:, :, self.window_nodes]
        return self._weigh(
            self._values(self.problem.observe, self.samples, states, z) - self.data, self.data_weights
        )

    def initial_form(self, weights: Tensor, z: Tensor) -> Tensor:
        """[B, N, S + P + 1, S + P + 1]"""
        own = torch.diag_embed(self.initial_weight * (~self.problem.is_free).flatten(1).to(z))
        rows = torch.cat([own.expand(len(z), -1, -1, -1), self._initial(weights, z)], -1)
        return rows.mT @ rows

    def window_forms(self, weights: Tensor, z: Tensor) -> Iterator[Tensor]:
        """The forms that `solve_chain` takes, a few windows at a time to bound the memory."""
        size = (POINTS + 1) * weights.shape[-1] + self.problem.places.shape[1] + 1
        step = max(1, CHUNK_VALUES // (weights.shape[0] * weights.shape[1] * size**2))
        for first in range(0, len(self.widths), step):
            yield self._forms(weights, z, slice(first, first + step))

    def unresolved(self, weights: Tensor, z: Tensor, network: WindowNetwork) -> Tensor:
        """[B, K]: about how far each window's x is off for want of resolution, in units of each gene's size.

        Collocation sees the rates at its points only. What that misses shows at the window's left end.
        """
        windows = weights[:, :, self.window_nodes]
        linear = self.problem.system.rates.linearise(*self._arguments(self.nodes, windows, z))
        rates = linear.value.flatten(-2) * (self.span * self.widths)[..., None, None] / self.scale
        slopes = network.basis(network.nodes)[1]
        left = POINTS - 1
        missed = (
            rates[..., left, :] - (slopes[left] @ slopes[self.points].pinverse()) @ rates[..., self.points, :]
        )
        decay = _decay_rates(linear).amin(-2)
        # 25 is about the ratio of that miss to the error in x; a fast gene forgets it sooner.
        return (missed.abs() / (25 + decay * (self.span * self.widths)[..., None])).amax((1, 3)).nan_to_num()

    def _forms(self, weights: Tensor, z: Tensor, chunk: slice) -> Tensor:
        """A residual's Jacobian by a window's weights is basis ⊗ A, plus slopes ⊗ I for the ODE. So the normal
        matrix is a sum of Kronecker products of small matrices, and the Jacobian itself is never formed."""
        windows = weights[:, :, self.window_nodes[chunk]]
        at_points = windows[..., self.points, :]
        slopes, basis, data_basis = self.slopes[chunk], self.point_basis, self.data_basis[:, chunk]
        ode, ode_rest = self._linear(
            self.problem.system.rates,
            self.collocation.of(chunk),
            at_points,
            z,
            self.rate_weights[:, chunk],
        )
        ode_rest[..., -1] += slopes @ windows
        relief = self.relief[:, :, chunk, ..., None] ** 2
        relieved, relieved_rest = relief * ode, relief * ode_rest
        data, data_rest = self._linear(
            self.problem.observe,
            self.samples.of(chunk),
            data_basis @ windows,
            z,
            self.data_weights[:, chunk],
        )
        data_rest[..., -1] -= (self.data * self.data_weights)[:, chunk]

        below = self.floor_weights[chunk] ** 2 * (at_points < 0)
        ode_square, ode_cross = ode.mT @ relieved, ode.mT @ relieved_rest
        ode_square.diagonal(dim1=-2, dim2=-1).add_(below)
        ode_cross[..., -1] += below * at_points

        def factors(*parts: Tensor) -> Tensor:
            return torch.cat([part.expand(*data_basis.shape[:2], *part.shape[-2:]) for part in parts], 2)

        left, right = factors(basis, slopes, data_basis, basis), factors(basis, basis, data_basis, slopes)
        blocks = torch.cat([ode_square, relieved, data.mT @ data, relieved.mT], 3)
        products = (left[..., None] * right[..., None, :]).flatten(-2).mT @ blocks.flatten(-2)
        crosses = torch.cat([ode_cross, relieved_rest, data.mT @ data_rest], 3)
        cross = (
            (left[:, :, :-POINTS].mT @ crosses.flatten(-2)).unflatten(-1, crosses.shape[-2:]).flatten(3, 4)
        )
        data_rows = data_rest.flatten(3, 4)
        corner = ode_rest.flatten(3, 4).mT @ relieved_rest.flatten(3, 4) + data_rows.mT @ data_rows

        count, states = cross.shape[-2], len(self.scale)
        form = cross.new_empty(*cross.shape[:3], count + cross.shape[-1], count + cross.shape[-1])
        own = form[..., :count, :count].unflatten(-1, (POINTS + 1, states)).unflatten(3, (POINTS + 1, states))
        own.copy_(products.view(*products.shape[:3], POINTS + 1, POINTS + 1, states, states).transpose(4, 5))
        own.diagonal(dim1=4, dim2=6).add_((slopes.mT @ slopes)[..., None] * relief.mT)
        form[..., :count, count:] = cross
        form[..., count:, :count] = cross.mT
        form[..., count:, count:] = corner
        return form

    def _initial(self, weights: Tensor, z: Tensor) -> Tensor:
        """[B, N, S, P + 1]: the residuals of the initial state, after their derivatives by z."""
        state = (weights[:, :, 0] * self.scale).unflatten(-1, self.problem.known.shape[1:])
        space, places = self.problem.space, self.problem.places
        wanted, by_parameter = self.problem.initial_state(space.values(z)[:, places], state)
        rows = torch.cat(
            [-by_parameter * space.slopes(z)[:, places][:, :, None, None], (state - wanted)[..., None]], -1
        )
        return rows.flatten(2, 3) * (self.initial_weight / self.scale)[:, None]

    def _arguments(self, moments: Moments, states: Tensor, z: Tensor) -> tuple[Tensor, ...]:
        genes = (states * self.scale).unflatten(-1, self.problem.known.shape[1:])
        parameters = self.problem.space.values(z)[:, self.problem.places][:, :, None, None, None]
        return moments.times[..., None], genes, parameters, moments.inputs

    def _values(self, formula: Formula, moments: Moments, states: Tensor, z: Tensor) -> Tensor:
        return formula(*self._arguments(moments, states, z)).flatten(-2)

    def _linear(
        self, formula: Formula, moments: Moments, states: Tensor, z: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The weighted derivatives by the scaled states, [..., R, S], and those by z followed by the values."""
        linear = formula.linearise(*self._arguments(moments, states, z))
        slopes = self.problem.space.slopes(z)[:, self.problem.places]
        by_z = linear.by_parameter * slopes[:, :, None, None, None, None]
        rest = torch.cat([by_z, linear.value[..., None]], -1).flatten(-3, -2)
        row_weights = row_weights[..., None]
        return self._weigh(linear.by_state(), row_weights * self.scale), self._weigh(rest, row_weights)

    @staticmethod
    def _weigh(values: Tensor, weights: Tensor) -> Tensor:
        """An empty slot holds a state of zeros, at which an observable may have no value."""
        return (values * weights).masked_fill_(weights == 0, 0)


def _decay_rates(linear: Linearisation) -> Tensor:
    """[..., S]: how fast each state relaxes by itself."""
    return linear.by_gene.diagonal(dim1=-2, dim2=-1).flatten(-2).abs()
