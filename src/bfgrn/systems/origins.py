"""The offsets that a system's genes, observables, parameters and time carry, as in `k - d * (x - 1e9)`.

Sizes, tolerances and noise floors are shares of each value. An offset would swamp them, so a fit counts from it.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import sympy
from sympy import Expr, Symbol

from bfgrn.data.matrices import is_constant
from bfgrn.data.times import clock_zero
from bfgrn.systems.expressions import TIME, shifted
from bfgrn.systems.system import System

OFFSET = 50.0  # spreads from zero; from about here, sizes that include the offset mislead the search


def with_origins(system: System, measured: Mapping[str, np.ndarray], times: np.ndarray) -> System:
    """`system` with an origin for each column of `measured` that is far from zero, if its equations say so too.

    They do by subtracting a number of that size, or a parameter to infer.
    """
    if system.origins:
        return system
    columns = {name: values[np.isfinite(values)] for name, values in measured.items()}
    far = {name: values for name, values in columns.items() if _is_offset(values)}
    origins = {TIME.name: zero} if (zero := clock_zero(times)) else {}
    if not far and not origins:
        return system
    observables = dict(
        zip(system.observables, system.outputs([*system.observables]).expressions, strict=True)
    )
    expressions = [*system.rates.expressions, *system.start.expressions, *observables.values()]
    sums, unknowns = list(map(_terms, _additions(expressions))), set(system.infer)
    for gene in system.genes:
        # An unmeasured gene may have the offset of any measured column.
        like = [far[gene]] if gene in far else [] if len(columns.get(gene, ())) else far.values()
        roots = [-constant / factors[gene] for constant, factors in sums if gene in factors]
        if written := [root for root in roots if any(_is_near(root, values) for values in like)]:
            origins[gene] = min(written)
        elif gene in far and any(gene in factors and unknowns & factors.keys() for _, factors in sums):
            origins[gene] = float(far[gene].min())
    for name in far.keys() & observables.keys():
        constant, factors = _terms(shifted(observables[name], origins))
        if _is_near(constant, far[name]):
            origins[name] = constant
        elif unknowns & factors.keys():
            origins[name] = float(far[name].min())
    # A parameter takes the origin that cancels an offset in its sum, as the baseline does in `y: x + baseline`.
    totals = [(shifted(total, origins), _terms(total)[0]) for total in _additions(expressions)]
    totals += [
        (shifted(observables[name], origins) - origins[name], 0.0) for name in observables if name in origins
    ]
    for total, before in totals:
        constant, factors = _terms(total)
        if abs(constant) > 2 * abs(before) and len(own := unknowns & factors.keys()) == 1:
            origins.setdefault(name := own.pop(), -constant / factors[name])
    return system.replace(origins=origins) if origins else system


def _is_offset(values: np.ndarray) -> bool:
    if not values.size:
        return False
    mean, spread = values.mean(), (values - values[0]).std()
    return bool(abs(mean) > OFFSET * spread and not is_constant(mean, spread**2))


def _is_near(origin: float, values: np.ndarray) -> bool:
    return bool(abs(origin - values.mean()) < min(2 * OFFSET * values.std(), 0.2 * abs(origin)))


def _additions(expressions: Iterable[Expr]) -> list[Expr]:
    return sorted({total for expression in expressions for total in expression.atoms(sympy.Add)}, key=str)


def _terms(total: Expr) -> tuple[float, dict[str, float]]:
    """The number in a sum, and the factor of each name that is a term by itself."""
    constant, rest = total.as_coeff_Add()
    terms = (term.as_coeff_Mul() for term in sympy.Add.make_args(rest))
    return float(constant), {str(part): float(factor) for factor, part in terms if isinstance(part, Symbol)}
