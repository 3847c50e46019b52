"""Fisher information of time courses: sensitivities of the outputs, gathered series by series.

The unknowns are P parameters, which all series share, and F initial values in each series. Series are
independent given the parameters, so every system of equations here costs time linear in their number.
"""

from dataclasses import dataclass

import numpy as np

from bfgrn.estimate.problem import Course
from bfgrn.solve.solver import SolverError, by_time_grid, solve_with_sensitivities

# Added to the diagonal, relative to it. A direction that only this holds in place is singular.
RIDGE = 1e-11


@dataclass
class Solution:
    """The solver's solution at one value of the unknowns, and its D = P + F sensitivities."""

    z: np.ndarray  # [P], in the course's parameter space
    start: np.ndarray  # [N, C, G]
    states: np.ndarray  # [N, T, C, G]
    predicted: np.ndarray  # [N, T, C, O]
    gram: np.ndarray  # [N, O, D + 1, D + 1]: [J r]ᵀ[J r] over the measured values of each series and output

    @property
    def squares(self) -> np.ndarray:
        """The residual sum of squares of each output, [O]."""
        return self.gram[:, :, -1, -1].sum(axis=0)

    def weighted(self, noise: np.ndarray) -> np.ndarray:
        """[N, D + 1, D + 1]: the information, bordered by the gradient of χ²/2."""
        return np.einsum("noij,o->nij", self.gram, noise**-2.0)


def free_slots(course: Course) -> tuple[np.ndarray, ...]:
    """The cell and the gene of each of the F initial values that is estimated in any series."""
    return np.nonzero(course.is_free.any(axis=0))


def sensitivities(
    course: Course, z: np.ndarray, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states [N, T, C, G], the outputs [N, T, C, O] and their derivatives [N, T, C, D, O].

    `guess` [N, C, G] holds the free initial values; they are measured in units of each gene's scale.
    """
    system, scale = course.system, course.gene_scale
    parameters, slopes = course.space.values(z), course.space.slopes(z)
    start, start_by_parameter = course.initial_state(parameters, guess)
    cells, genes = free_slots(course)
    own = np.zeros((*start.shape[:2], len(cells), start.shape[2]))
    own[:, cells, np.arange(len(cells)), genes] = course.is_free[:, cells, genes] * scale[genes]
    directions = np.concatenate([(start_by_parameter * slopes).swapaxes(-1, -2), own], axis=2)

    states = np.empty((*course.times.shape, *start.shape[1:]))
    changes = np.empty((*course.times.shape, *directions.shape[1:]))
    for batch in by_time_grid(course.times):
        states[batch], changes[batch] = solve_with_sensitivities(
            system,
            course.times[batch[0]],
            start[batch],
            parameters,
            course.inputs[batch],
            scale,
            directions[batch],
            slopes,
        )
    observed = course.observe.linearise(course.times[..., None], states, parameters, course.inputs[:, None])
    derivatives = observed.push(changes)
    derivatives[..., : len(z), :] += (observed.by_parameter * slopes).swapaxes(-1, -2)
    return states, observed.value, derivatives


def linearise(course: Course, z: np.ndarray, guess: np.ndarray) -> Solution:
    with np.errstate(all="ignore"):
        states, predicted, derivatives = sensitivities(course, z, guess)
        rows = np.concatenate([derivatives, (predicted - course.values)[..., None, :]], axis=-2)
        rows = np.where(np.isnan(course.values)[..., None, :], 0, rows)
        rows = np.moveaxis(rows.reshape(len(rows), -1, *rows.shape[-2:]), -1, 1)  # [N, O, T·C, D + 1]
        gram = rows.swapaxes(-1, -2) @ rows
    if not np.isfinite(gram).all():
        raise SolverError("An observable or its derivative is not finite. Look for a division by zero in it.")
    return Solution(z, states[:, 0], states, predicted, gram)


@dataclass
class Covariance:
    """The inverse of an information matrix [N, D, D] whose first P unknowns are shared, with `damping` added."""

    shared: np.ndarray  # [P, P], of the parameters
    own: np.ndarray  # [N, F, F], of each series' initial values if the parameters were known
    coupling: np.ndarray  # [N, F, P], how far the best initial values move against the parameters
    is_singular: np.ndarray  # [P]

    @classmethod
    def of(cls, information: np.ndarray, count: int, damping: np.ndarray | float = 0.0) -> "Covariance":
        """`count` is P. `damping` broadcasts against [N, D]; that of the parameters is added once."""
        diagonal = np.einsum("nii->ni", information)
        damping = np.broadcast_to(damping + 1e-12, diagonal.shape)
        own_diagonal = (RIDGE * diagonal + damping)[:, count:, None] * np.eye(diagonal.shape[1] - count)
        own_information = information[:, count:, count:] + own_diagonal
        # Solved, not multiplied by the inverse: that would lose the digits that tell a singular direction.
        coupling = np.linalg.solve(own_information, information[:, count:, :count])
        reduced = (information[:, :count, :count] - information[:, :count, count:] @ coupling).sum(axis=0)
        ridge = RIDGE * diagonal[:, :count].sum(axis=0)
        shared = np.linalg.inv(reduced + np.diag(ridge + damping[0, :count]))
        is_singular = ~(np.abs(np.diag(shared)) * ridge < 1e-3) | (np.diag(shared) <= 0)
        return cls(shared, np.linalg.inv(own_information), coupling, is_singular)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """The product with [N, D], whose parameter parts add up. Each row of the result repeats that part."""
        count = len(self.shared)
        shared = self.shared @ (
            vectors[:, :count] - np.einsum("nfp,nf->np", self.coupling, vectors[:, count:])
        ).sum(axis=0)
        own = np.einsum("nfg,ng->nf", self.own, vectors[:, count:]) - self.coupling @ shared
        return np.hstack([np.tile(shared, (len(own), 1)), own])

    def by_series(self) -> np.ndarray:
        """[N, D, D]: the covariance of the parameters and one series' initial values."""
        count = len(self.shared)
        spread = np.concatenate([np.tile(np.eye(count), (len(self.own), 1, 1)), -self.coupling], axis=1)
        whole = spread @ self.shared @ spread.swapaxes(-1, -2)
        whole[:, count:, count:] += self.own
        return whole
