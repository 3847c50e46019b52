"""The equations that a steady state solves."""

import re

import numpy as np
import sympy

from bfgrn.messages import BfgrnError, listed
from bfgrn.systems.conservation import echelon, fixed_rates, totals_of
from bfgrn.systems.expressions import number
from bfgrn.systems.system import System
from bfgrn.systems.tissue import Tissue

MOST_STATES = 600  # genes times cells
SMALLEST, LARGEST = 1e-40, 1e40  # less counts as 0, and more as no state


class Balance:
    """Each rate is 0, except that each conserved total takes the place of one gene's rate.

    A point is [..., S + 1]: a flat state, then a parameter's value. With a `span`, the system has one parameter
    under `infer`, which varies over it; without, the last entry is idle. `inputs` are [C, I], `starts` [N, C, G]
    are typical initial states, and `scale` [G] is a guess at the genes' sizes.
    """

    def __init__(
        self,
        system: System,
        inputs: np.ndarray,
        starts: np.ndarray,
        scale: np.ndarray,
        span: tuple[float, float] | None = None,
    ) -> None:
        self.system, self.inputs, self.span = system, inputs, span
        self.shape, self.size = starts.shape[1:], starts[0].size
        self.scale, self.averaging = np.tile(scale, system.cells), (system.tissue or Tissue()).averaging
        if system.is_forced:
            raise BfgrnError(
                "The equations depend on t, so the system has no steady states. Write a constant in its place."
            )
        if self.size > MOST_STATES:
            raise BfgrnError(
                f"The tissue has {self.size} states, and this search takes {MOST_STATES}. Use fewer cells."
            )
        self._values, self._start = system.values(), starts[0]
        self.is_held = system.knocked_out(inputs)  # [C, G]
        held = {
            gene: number(float(levels[0]))
            for gene, levels, is_held in zip(
                system.rates.arguments.genes, starts[0].T, self.is_held.T, strict=True
            )
            if is_held.all() and not np.ptp(levels)
        }
        free = system.infer if span else ()
        self.rates = [rate.xreplace(held) for rate in fixed_rates(system, inputs, free)]
        if any(rate.has(sympy.zoo, sympy.nan) for rate in self.rates):
            raise BfgrnError("An equation divides by a parameter, an input or a knocked-out gene that is 0.")
        self.laws = totals_of(system, self.rates, inputs).reshape(-1, self.size)  # [K, S]
        self.replaced = np.array([np.flatnonzero(law)[0] for law in echelon(self.laws)], dtype=int)
        self.is_conserved = np.abs(self.laws).sum(axis=0).reshape(self.shape) > 0
        # The genes through whose `initial` the parameter sets a total.
        is_set = [start.has(*map(sympy.Symbol, free)) for start in system.start.expressions]
        self.is_set = np.array(is_set) & self.is_conserved & ~self.is_held
        self._check_totals(starts)
        # Amounts cannot be negative, and the mirror images that even Hill terms have there mean nothing.
        is_negative = starts < -0.05 * np.maximum(scale, np.abs(starts).max(axis=(0, 1)))  # beyond noise
        self.is_amount = bool(is_negative.mean(axis=(0, 1)).max() < 0.2) and self._stays_positive()
        # Whether cells differ in nothing but their place in the tissue.
        self.has_like_cells = not np.ptp(np.hstack([inputs, self._start * self.is_conserved]), axis=0).any()

    def states(self, points: np.ndarray) -> np.ndarray:
        """[..., C, G]"""
        return points[..., : self.size].reshape(*points.shape[:-1], *self.shape)

    def fixed_totals(self) -> np.ndarray:
        """[K], less what the genes that are `is_set` add."""
        return self.laws @ (self._start * ~self.is_set).ravel()

    def linearise(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What must be 0 at `points` [n, S + 1], [n, S], and its slopes [n, S, S + 1]."""
        arguments = 0.0, self.states(points), self._parameters(points[:, -1]), self.inputs
        slopes = np.zeros((len(points), self.size, self.size + 1))
        with np.errstate(all="ignore"):
            linear = self.system.rates.linearise(*arguments)
            values, slopes[..., :-1] = linear.value.reshape(-1, self.size), linear.by_state()
        if self.span:
            slopes[..., -1] = linear.by_parameter.reshape(values.shape)
        if len(self.laws):
            values[:, self.replaced] = points[:, :-1] @ self.laws.T - self.fixed_totals()
            slopes[:, self.replaced] = np.pad(self.laws, ((0, 0), (0, 1)))
        if self.is_set.any():
            start, weights = self.system.start.linearise(*arguments), self.laws * self.is_set.ravel()
            values[:, self.replaced] -= start.value.reshape(values.shape) @ weights.T
            slopes[:, self.replaced, -1] = -start.by_parameter.reshape(values.shape) @ weights.T
        return values, slopes

    def eigenvalues(self, slopes: np.ndarray) -> np.ndarray:
        """[n, S − K], of the motion that keeps the totals, from the `slopes` of `linearise`."""
        jacobian = np.nan_to_num(slopes[..., :-1])
        if len(self.laws):
            free = np.delete(np.arange(self.size), self.replaced)
            following = np.linalg.solve(self.laws[:, self.replaced], self.laws[:, free])
            jacobian = jacobian[:, free][..., free] - jacobian[:, free][..., self.replaced] @ following
        return np.linalg.eigvals(jacobian)

    def name_totals(self) -> list[str]:
        """Such as `A + 2 C = 5`, for all but the knocked-out genes."""
        genes, start = self.system.genes, self._start.ravel()
        names = [
            f"{gene}_{cell}" if self.shape[0] > 1 else gene for cell in range(self.shape[0]) for gene in genes
        ]
        texts = []
        for law in self.laws * ~self.is_held.ravel():
            if len(places := np.flatnonzero(law)):
                law = law / np.abs(law[places]).min()
                terms = [f"{law[at]:.4g} {names[at]}".removeprefix("1 ") for at in places]
                text = re.sub(r"\+ -(1 )?", "- ", " + ".join(terms[:6] + ["…"] * (len(terms) > 6)))
                is_varied = self.is_set.ravel()[places].any()
                texts.append(
                    text + (f" (set by {self.system.infer[0]})" if is_varied else f" = {law @ start:.6g}")
                )
        return texts

    def _parameters(self, values: np.ndarray) -> np.ndarray:
        return values[:, None, None] if self.span else self._values

    def _check_totals(self, starts: np.ndarray) -> None:
        flat = starts.reshape(len(starts), -1)
        differs = np.ptp(flat @ self.laws.T, axis=0) > 1e-9 * (np.abs(flat) @ np.abs(self.laws.T)).max(axis=0)
        if differs.any():
            is_open = (
                (self.laws[differs].any(axis=0) & (np.ptp(flat, axis=0) > 0)).reshape(self.shape).any(axis=0)
            )
            genes = [gene for gene, is_named in zip(self.system.genes, is_open, strict=True) if is_named]
            raise BfgrnError(
                f"The equations conserve a total of {listed(genes)}, so the steady states depend on how much "
                f"there is at the start, and the starts differ in that. Give these genes a value under `initial`, "
                f"as in `initial: {{{genes[0]}: 1}}`."
            )

    def _stays_positive(self) -> bool:
        """Whether no gene that is at 0 is falling, on a sample of states of all magnitudes."""
        random, (cells, genes) = np.random.default_rng(0), self.shape
        spread = np.repeat([1, 3, 10, 20], 16)[:, None, None]
        states = np.exp(spread * random.normal(size=(genes, 64, cells, genes))) * self.scale[:genes]
        states = np.where(self.is_held, self._start, states * (1 - np.eye(genes))[:, None, None])
        values = np.resize(self.span or 0.0, 64)
        with np.errstate(all="ignore"):
            rates = self.system.rates(np.array(0.0), states, self._parameters(values), self.inputs)
        is_falling = np.einsum("gscg->scg", rates) < -SMALLEST
        return not is_falling.any() and not (self._start * self.is_conserved < 0).any()


def applied(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def inverted(matrices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The inverses of Jacobians [n, S, S] by genes of these `sizes` [n, S]; NaN where there is none."""
    # With balanced rows, the choice of pivots does not depend on the units.
    speeds = applied(np.abs(matrices), sizes)
    balanced = matrices / speeds[..., None]
    try:
        inverses = np.linalg.inv(balanced)
    except np.linalg.LinAlgError:
        inverses, is_regular = np.full_like(balanced, np.nan), np.isfinite(np.linalg.slogdet(balanced)[1])
        inverses[is_regular] = np.linalg.inv(balanced[is_regular])
    return inverses / speeds[:, None]
