"""Weighted sums of genes that the equations hold constant, such as the total of a protein's two forms."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache

import numpy as np
import sympy
from sympy import Expr

from bfgrn.systems.expressions import neighbors, number
from bfgrn.systems.system import System
from bfgrn.systems.tissue import Tissue

MOST_TERMS = 500  # a product is not multiplied out beyond this


def fixed_rates(system: System, inputs: np.ndarray | None = None, free: Collection[str] = ()) -> list[Expr]:
    """The rates, with numbers for the parameters that are not `free` and the `inputs` [C, I] that all cells share."""
    arguments = system.rates.arguments
    values = {
        symbol: system.parameters[symbol.name]
        for symbol in arguments.parameters
        if symbol.name in system.parameters and symbol.name not in free
    }
    if inputs is not None:
        values |= {name: at[0] for name, at in zip(arguments.inputs, inputs.T, strict=True) if not np.ptp(at)}
    numbers = {symbol: number(float(value)) for symbol, value in values.items()}
    return [rate.xreplace(numbers) for rate in system.rates.expressions]


def conserved_totals(
    system: System, inputs: np.ndarray | None = None, free: Collection[str] = ()
) -> np.ndarray:
    """The weights [K, C, G] of independent sums that never change; positive ones where that is easily had.

    They hold for any value of the `free` parameters and of those without one, and for any inputs unless `inputs`
    [C, I] are given. A gene whose rate is 0, as in a knockout, is such a sum by itself.
    """
    return totals_of(system, fixed_rates(system, inputs, free), inputs)


def totals_of(system: System, rates: list[Expr], inputs: np.ndarray | None) -> np.ndarray:
    """`conserved_totals`, given the `fixed_rates`."""
    cells, genes = system.cells, len(rates)
    averaging = (system.tissue or Tissue()).averaging
    # How much of each term, in each cell, goes into the rate of each gene in each cell.
    amounts: dict[Expr, np.ndarray] = defaultdict(lambda: np.zeros((cells, genes, cells)))
    for gene, rate in enumerate(rates):
        for term, weight in _terms(rate).items():
            if term.func == neighbors:
                amounts[term.args[0]][:, gene] += weight * averaging
            else:
                amounts[term][:, gene] += weight * np.eye(cells)
    table = np.dstack([np.zeros((cells, genes, 0)), *amounts.values()])
    if inputs is not None:
        table[system.knocked_out(inputs)] = 0
    return _cancelling(table.reshape(cells * genes, -1)).reshape(-1, cells, genes)


def turnovers(rates: list[Expr]) -> list[Expr]:
    """Sums of `rates` in which reactions such as binding cancel, so that production and decay are left."""
    terms = [_terms(rate) for rate in rates]
    uses = Counter(term for own in terms for term in own if not term.is_Atom)
    table = np.array([[own.get(term, 0) for term in uses if uses[term] > 1] for own in terms])
    sums = []
    for weights in _cancelling(table):
        if (weights >= 0).all() and np.count_nonzero(weights) > 1:
            left: dict[Expr, float] = defaultdict(float)
            for weight, own in zip(weights, terms, strict=True):
                left |= {term: float(_less(left[term], -weight * amount)) for term, amount in own.items()}
            sums.append(sympy.Add(*(number(amount) * term for term, amount in left.items())))
    return [total for total in sums if total != 0]


def _cancelling(table: np.ndarray) -> np.ndarray:
    """The weights with which rows of `table` add up to 0. Elimination, unlike an SVD, does not depend on units."""
    reduced = echelon(np.hstack([table, np.eye(len(table))]))
    laws = reduced[~reduced[:, : table.shape[1]].any(axis=1), table.shape[1] :]
    for law in laws:
        for other in laws if (law < 0).any() else ():
            if (other >= 0).all() and (is_shared := (law < 0) & (other > 0)).any():
                law[:] = _less(law, (law[is_shared] / other[is_shared]).min() * other)
    return laws


def echelon(matrix: np.ndarray) -> np.ndarray:
    """The reduced row echelon form."""
    matrix, row = matrix.copy(), 0
    for column in matrix.T:
        if column[row:].any():
            best = row + np.abs(column[row:]).argmax()
            matrix[[row, best]] = matrix[[best, row]]
            matrix[row] /= column[row]
            others = np.setdiff1d(np.flatnonzero(column), row, assume_unique=True)
            matrix[others] = _less(matrix[others], column[others, None] * matrix[row])
            row += 1
    return matrix


def _less(a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
    """a − b, and 0 where that is only rounding."""
    return np.where(np.abs(a - b) <= 1e-13 * np.abs(a), 0, a - b)


@lru_cache(maxsize=4096)
def _terms(expression: Expr) -> dict[Expr, float]:
    """`expression` multiplied out: the weight of each term."""
    if expression.is_number:
        return {sympy.S.One: float(expression)}
    if expression.func == neighbors:
        inside = _terms(expression.args[0])
        return {term if term.is_number else neighbors(term): weight for term, weight in inside.items()}
    parts = [_terms(part) for part in expression.args] if expression.is_Add or expression.is_Mul else []
    terms: dict[Expr, float] = defaultdict(float)
    if expression.is_Add:
        for term, weight in itertools.chain(*(part.items() for part in parts)):
            terms[term] += weight
    elif parts and np.prod([float(len(part)) for part in parts]) <= MOST_TERMS:
        for factors in itertools.product(*(part.items() for part in parts)):
            terms[sympy.Mul(*(term for term, _ in factors))] += np.prod([weight for _, weight in factors])
    return terms or {expression: 1.0}
