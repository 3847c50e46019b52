"""Expressions evaluated across a tissue, with their exact derivatives, for NumPy arrays and torch tensors alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from sympy import Expr, Symbol

from bfgrn.systems.expressions import TIME, neighbors
from bfgrn.systems.kernels import Array, Kernel, namespace


@dataclass(frozen=True)
class Arguments:
    """The symbols that a formula is a function of, besides time."""

    genes: tuple[Symbol, ...]
    parameters: tuple[Symbol, ...]
    inputs: tuple[Symbol, ...]


@dataclass
class Linearisation:
    """A formula's R values in C cells, and their derivatives by G genes and P parameters.

    Cells meet only through the K signals inside `neighbors()`, so all is stored cell by cell.
    """

    value: Array  # [..., C, R]
    by_gene: Array  # [..., C, R, G], with the neighbourhood means held fixed
    by_parameter: Array  # [..., C, R, P], in total
    by_mean: Array  # [..., C, R, K]
    signal_by_gene: Array  # [..., C, K, G]
    averaging: Array  # [C, C]

    def push(self, directions: Array) -> Array:
        """The change in the values, [..., C, D, R], along D directions of the state, [..., C, D, G]."""
        change = directions @ self.by_gene.swapaxes(-1, -2)
        if self.by_mean.shape[-1]:
            signals = directions @ self.signal_by_gene.swapaxes(-1, -2)
            change = change + _average(self.averaging, signals) @ self.by_mean.swapaxes(-1, -2)
        return change

    def by_state(self) -> Array:
        """The whole Jacobian, [..., C·R, C·G]."""
        xp = namespace(self.value)
        *batch, cells, rows, genes = self.by_gene.shape
        if cells == 1:
            return (self.by_gene + self.by_mean @ self.signal_by_gene)[..., 0, :, :]
        signals = self.by_mean.shape[-1]
        sent = xp.swapaxes(self.signal_by_gene, -3, -2).reshape(*batch, signals, cells * genes)
        whole = self.by_mean.reshape(*batch, cells * rows, signals) @ sent
        whole = whole.reshape(*batch, cells, rows, cells, genes)
        whole *= self.averaging[:, None, :, None]
        own = xp.einsum("...crcg->...crg", whole)  # a view of each cell's block
        own += self.by_gene
        return whole.reshape(*batch, cells * rows, cells * genes)


class Formula:
    """R expressions, evaluated in each cell of a tissue.

    `state` is [..., C, G]. `time` broadcasts against [..., C], `parameters` against [..., C, P] and
    `inputs` against [..., C, I].
    """

    def __init__(self, expressions: Sequence[Expr], arguments: Arguments, averaging: np.ndarray) -> None:
        self.expressions = tuple(expressions)
        self.arguments = arguments
        self._averaging: dict[Any, Array] = {"numpy": averaging}
        self._signals, self._rows = _split_signals(self.expressions, arguments)

    def __call__(self, time: Array, state: Array, parameters: Array, inputs: Array) -> Array:
        """The values, [..., C, R]."""
        arguments = [time, state, parameters, inputs]
        if self._signals.size:
            arguments.append(self._averaging_for(state) @ self._signals.values(*arguments)[..., 0])
        return self._rows.values(*arguments)[..., 0]

    def linearise(self, time: Array, state: Array, parameters: Array, inputs: Array) -> Linearisation:
        arguments, averaging = [time, state, parameters, inputs], self._averaging_for(state)
        genes = slice(1, 1 + len(self.arguments.genes))
        rates = slice(genes.stop, genes.stop + len(self.arguments.parameters))
        signals = self._signals.table(*arguments)
        if self._signals.size:
            arguments.append(averaging @ signals[..., 0])
        rows = self._rows.table(*arguments)
        by_parameter, by_mean = rows[..., rates], rows[..., rates.stop :]
        if self._signals.has_parameters:
            by_parameter = by_parameter + by_mean @ _average(averaging, signals[..., rates])
        return Linearisation(
            rows[..., 0], rows[..., genes], by_parameter, by_mean, signals[..., genes], averaging
        )

    def _averaging_for(self, state: Array) -> Array:
        if namespace(state) is np:
            return self._averaging["numpy"]
        key = (state.device, state.dtype)
        if key not in self._averaging:
            self._averaging[key] = state.new_tensor(self._averaging["numpy"])
        return self._averaging[key]


class _Block:
    """Expressions of one cell's own values and its neighbourhood `means`."""

    def __init__(
        self, expressions: Sequence[Expr], arguments: Arguments, means: Sequence[Symbol] = ()
    ) -> None:
        self.size = len(expressions)
        self.has_parameters = any(
            not each.free_symbols.isdisjoint(arguments.parameters) for each in expressions
        )
        symbols = [TIME, *arguments.genes, *arguments.parameters, *arguments.inputs, *means]
        self.values = Kernel(expressions, symbols)
        self.table = Kernel(expressions, symbols, [*arguments.genes, *arguments.parameters, *means])


@lru_cache(maxsize=64)
def _split_signals(expressions: tuple[Expr, ...], arguments: Arguments) -> tuple[_Block, _Block]:
    """What stands inside `neighbors()`, and the expressions with a symbol in place of each such mean."""
    calls = sorted({call for expression in expressions for call in expression.atoms(neighbors)}, key=str)
    means = {call: Symbol(f"`mean {index}`") for index, call in enumerate(calls)}
    rows = [expression.xreplace(means) for expression in expressions]
    return _Block([call.args[0] for call in calls], arguments), _Block(rows, arguments, list(means.values()))


def _average(averaging: Array, values: Array) -> Array:
    """The neighbourhood means of `values`, [..., C, a, b]."""
    return (averaging @ values.reshape(*values.shape[:-2], -1)).reshape(values.shape)
