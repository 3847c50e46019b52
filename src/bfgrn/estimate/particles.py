"""A population as a cloud of particles that the system carries along its characteristics (Mircea et al., Eq. 5).

Each particle keeps its share of the probability, so the density is positive and normalised with no grid.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bfgrn.estimate.scales import ParameterSpace
from bfgrn.solve.rk4 import rk4
from bfgrn.systems.formula import Formula
from bfgrn.systems.kernels import Array, namespace
from bfgrn.systems.system import System


class Unknowns(NamedTuple):
    """The parts of a vector of unknowns [B, D], in the user's units."""

    parameters: Array  # [B, P]
    mean: Array  # [B, G], of the noise-free initial population
    spread: Array  # [B, G], its standard deviations
    intrinsic_noise: Array  # [B, G]
    noise: Array  # [B, O], of the measurement


@dataclass
class Particles:
    """The model of populations under Q conditions. `space` lays out the unknowns in the order of `Unknowns`."""

    system: System
    outputs: list[str]
    times: list[float]  # the start and each time that was measured
    stops: list[float]  # where steps end: those times from the start on, and the turns of a signal in t
    inputs: Array  # [Q, I], doses last
    is_present: Array  # [Q, G], false for a gene that is knocked out
    is_written: Array  # [Q, G], true for a gene that follows the system's `start`
    is_logged: bool  # whether outputs are measured as log(1 + amount)
    has_intrinsic_noise: bool
    gene_scale: Array  # [G]
    space: ParameterSpace

    @cached_property
    def observe(self) -> Formula:
        return self.system.outputs(self.outputs, from_origins=True)

    def unpack(self, z: Array) -> Unknowns:
        values, genes = self.space.values(z), len(self.gene_scale)
        ends = np.cumsum([0, len(self.system.infer), genes, genes, genes, len(self.outputs)]).tolist()
        parameters, mean, spread, intrinsic, noise = (values[..., a:b] for a, b in pairwise(ends))
        return Unknowns(parameters, mean, spread, intrinsic * self.has_intrinsic_noise, noise)

    def start(self, unknowns: Unknowns, draws: Array) -> Array:
        """[B, Q, M, 1, G], from the standardised `draws` [M, G]."""
        xp = namespace(draws)
        drawn = (unknowns.mean[:, None] + unknowns.spread[:, None] * draws)[:, None, :, None]
        drawn = drawn * self.is_present[:, None, None]
        written = self.system.start(0.0, drawn, *self.arguments(unknowns))
        return xp.where(self.is_written[:, None, None], written, drawn)

    def states(self, unknowns: Unknowns, draws: Array, steps: list[int], kicks: Array) -> Array:
        """[T, B, Q, M, 1, G]. `kicks` [steps, M, G] are the normal draws of the intrinsic noise."""
        size = (unknowns.intrinsic_noise[:, None] * self.is_present)[:, :, None, None]
        push = (lambda step: size * kicks[step, :, None]) if self.has_intrinsic_noise else None
        states = rk4(
            self.system, self.stops, steps, self.start(unknowns, draws), *self.arguments(unknowns), push
        )
        places = np.searchsorted(self.stops, self.times).tolist()
        return states if places == list(range(len(states))) else states[places]

    def seen(self, unknowns: Unknowns, states: Array) -> Array:
        """The noise-free outputs, [T, B, Q, M, O]."""
        seen = self.observe(self.clock(states), states, *self.arguments(unknowns))[..., 0, :]
        return namespace(seen).log1p(seen) if self.is_logged else seen

    def arguments(self, unknowns: Unknowns) -> tuple[Array, Array]:
        """The parameters and the inputs, shaped for states [B, Q, M, 1, G]."""
        return unknowns.parameters[:, None, None, None], self.inputs[:, None, None]

    def clock(self, states: Array) -> Array:
        xp = namespace(states)  # filled in place, since a copy from the host would make a GPU wait
        times = xp.stack([xp.full_like(states[(0,) * states.ndim], time) for time in self.times])
        return times.reshape(-1, 1, 1, 1, 1)
