"""Expressions compiled, with their exact derivatives, for NumPy arrays and torch tensors alike."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

from bfgrn.dynamics.expressions import TIME, neighbors

Array = Any  # a NumPy array or a torch tensor


def namespace(array: Array) -> ModuleType:
    """`numpy` or `torch`, without importing torch for callers that never use it."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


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
        change = directions @ self.by_gene.mT
        if self.by_mean.shape[-1]:
            change = change + _average(self.averaging, directions @ self.signal_by_gene.mT) @ self.by_mean.mT
        return change

    def by_state(self) -> Array:
        """The whole Jacobian, [..., C·R, C·G]."""
        xp = namespace(self.value)
        *batch, cells, rows, genes = self.by_gene.shape
        if cells == 1:
            return (self.by_gene + self.by_mean @ self.signal_by_gene)[..., 0, :, :]
        own = xp.eye(cells, dtype=self.value.dtype, device=self.value.device)
        whole = own[:, None, :, None] * self.by_gene[..., None, :]
        for k in range(self.by_mean.shape[-1]):
            sent = self.averaging[:, :, None] * self.signal_by_gene[..., None, :, k, :]
            whole += self.by_mean[..., k, None, None] * sent[..., :, None, :, :]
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
        columns = _columns(time, state, parameters, inputs)
        if self._signals.size:
            columns += _unstack(self._averaging_for(state) @ self._signals.values(columns, state))
        return self._rows.values(columns, state)

    def linearise(self, time: Array, state: Array, parameters: Array, inputs: Array) -> Linearisation:
        columns = _columns(time, state, parameters, inputs)
        averaging = self._averaging_for(state)
        genes = slice(1, 1 + len(self.arguments.genes))
        rates = slice(genes.stop, genes.stop + len(self.arguments.parameters))
        signals = self._signals.table(columns, state)
        if self._signals.size:
            columns += _unstack(averaging @ signals[..., 0])
        rows = self._rows.table(columns, state)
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
    """Expressions of one cell's own values and its neighbourhood `means`. Compiled on first use."""

    def __init__(
        self, expressions: Sequence[Expr], arguments: Arguments, means: Sequence[Symbol] = ()
    ) -> None:
        self.expressions = list(expressions)
        self.size = len(expressions)
        self.has_parameters = any(expression.has(*arguments.parameters) for expression in expressions)
        self._symbols = [TIME, *arguments.genes, *arguments.parameters, *arguments.inputs, *means]
        self._variables = [*arguments.genes, *arguments.parameters, *means]
        self._value_functions: dict[ModuleType, Callable] = {}
        self._table_functions: dict[ModuleType, tuple[list, Callable]] = {}

    def values(self, columns: list[Array], state: Array) -> Array:
        """[..., C, R]"""
        xp = namespace(state)
        if xp not in self._value_functions:
            self._value_functions[xp] = self._compile(self.expressions, xp)
        values = xp.empty((*state.shape[:-1], self.size), dtype=state.dtype, device=state.device)
        for row, value in enumerate(self._value_functions[xp](*columns)):
            values[..., row] = value
        return values

    def table(self, columns: list[Array], state: Array) -> Array:
        """[..., C, R, 1 + variables]: each value, then its derivatives by genes, parameters and means."""
        xp = namespace(state)
        if xp not in self._table_functions:
            entries = {(..., row, 0): expression for row, expression in enumerate(self.expressions)}
            for row, expression in enumerate(self.expressions):
                used = expression.free_symbols
                entries |= {
                    (..., row, 1 + j): expression.diff(v) for j, v in enumerate(self._variables) if v in used
                }
            self._table_functions[xp] = list(entries), self._compile(list(entries.values()), xp)
        places, function = self._table_functions[xp]
        shape = (*state.shape[:-1], self.size, 1 + len(self._variables))
        table = xp.zeros(shape, dtype=state.dtype, device=state.device)
        for place, value in zip(places, function(*columns), strict=True):
            table[place] = value
        return table

    def _compile(self, expressions: list[Expr], xp: ModuleType) -> Callable:
        # The generated code holds only these names and numbers: none of the user's text.
        safe = {symbol: Symbol(f"arg{index}") for index, symbol in enumerate(self._symbols)}
        functions = {"exp": xp.exp, "log": xp.log, "choose": lambda a, b, x, y: xp.where(a > b, x, y)}
        renamed = [expression.xreplace(safe) for expression in expressions]
        return sympy.lambdify(list(safe.values()), renamed, [functions], cse=True, docstring_limit=0)


@cache
def _split_signals(expressions: tuple[Expr, ...], arguments: Arguments) -> tuple[_Block, _Block]:
    """What stands inside `neighbors()`, and the expressions with a symbol in place of each such mean."""
    calls = sorted({call for expression in expressions for call in expression.atoms(neighbors)}, key=str)
    means = {call: Symbol(f"`mean {index}`") for index, call in enumerate(calls)}
    rows = [expression.xreplace(means) for expression in expressions]
    return _Block([call.args[0] for call in calls], arguments), _Block(rows, arguments, list(means.values()))


def _columns(time: Array, *arrays: Array) -> list[Array]:
    columns = [time]
    for array in arrays:
        columns += _unstack(array)
    return columns


def _unstack(array: Array) -> list[Array]:
    if isinstance(array, np.ndarray):
        return list(array) if array.ndim == 1 else [array[..., index] for index in range(array.shape[-1])]
    return list(array.unbind(-1))


def _average(averaging: Array, values: Array) -> Array:
    """The neighbourhood means of `values`, [..., C, a, b]."""
    return (averaging @ values.reshape(*values.shape[:-2], -1)).reshape(values.shape)
