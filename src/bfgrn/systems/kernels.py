"""Expressions as functions of arrays: machine code from SymEngine, or torch where gradients or a GPU need it."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from types import ModuleType
from typing import Any

import numpy as np
import symengine
import sympy
from sympy import Expr, Symbol

from bfgrn.systems.expressions import choose, step

Array = Any  # a NumPy array or a torch tensor


def namespace(array: Array) -> ModuleType:
    """`numpy` or `torch`, without importing torch for callers that never use it."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def translator(symbols: Sequence[Symbol]) -> Callable[[Expr], symengine.Basic]:
    """From SymPy to SymEngine. The generated code holds only new names and numbers: none of the user's text."""
    safe = {symbol: symengine.Symbol(f"arg{index}") for index, symbol in enumerate(symbols)}

    @cache
    def translated(node: Expr) -> symengine.Basic:
        if node.is_Symbol:
            return safe[node]
        parts = [translated(part) for part in node.args]
        if isinstance(node, choose):
            return symengine.Piecewise((parts[2], parts[0] > parts[1]), (parts[3], True))
        if isinstance(node, step):
            return symengine.Piecewise((1, parts[0] >= 0), (0, True))
        return getattr(symengine, type(node).__name__)(*parts) if parts else symengine.sympify(node)

    return translated


class Kernel:
    """R expressions of `symbols`, the first of which is time, and their derivatives by V `variables`."""

    def __init__(
        self, expressions: Sequence[Expr], symbols: Sequence[Symbol], variables: Sequence[Symbol] = ()
    ) -> None:
        self._symbols = tuple(symbols)
        self.shape = (len(expressions), 1 + len(variables))
        # The entries that are not always 0: the flat place of each, its expression, and what it is derived by.
        self._entries: dict[int, tuple[Expr, Symbol | None]] = {}
        column_of = {variable: column for column, variable in enumerate(variables, 1)}
        for row, expression in enumerate(expressions):
            self._entries[row * self.shape[1]] = expression, None
            for variable in sorted(expression.free_symbols & column_of.keys(), key=column_of.__getitem__):
                self._entries[row * self.shape[1] + column_of[variable]] = expression, variable
        self._places = np.array(list(self._entries), dtype=int)

    def __call__(self, time: Array, state: Array, *more: Array) -> Array:
        """[..., R, 1 + V]: each value, then its derivatives.

        The last axes of `state` and `more` hold the symbols after time, and all broadcast against `state`.
        """
        if isinstance(state, np.ndarray):
            return self._natively(time, state, *more)
        torch, arguments = namespace(state), (time, state, *more)
        needs_gradient = torch.is_grad_enabled() and any(
            getattr(a, "requires_grad", False) for a in arguments
        )
        if state.is_cpu and not needs_gradient:
            arrays = (part.numpy(force=True) if torch.is_tensor(part) else part for part in arguments)
            return torch.from_numpy(self._natively(*arrays))
        time = time if torch.is_tensor(time) else state.new_tensor(time)
        columns = [column for part in (state, *more) for column in part.unbind(-1)]
        table = state.new_zeros((*state.shape[:-1], self.shape[0] * self.shape[1]))
        for place, value in zip(self._entries, self._torch_function(time, *columns), strict=True):
            table[..., place] = value
        return table.unflatten(-1, self.shape)

    def _natively(self, time: Array, state: np.ndarray, *more: np.ndarray) -> np.ndarray:
        batch = state.shape[:-1]
        if not state.size or not self._entries:
            return np.zeros(batch + self.shape, state.dtype)
        packed, end = np.empty((*batch, len(self._symbols))), 1
        packed[..., 0] = time
        for part in (state, *more):
            packed[..., end : (end := end + part.shape[-1])] = part
        values = self._machine_code(packed)
        if self.shape[1] == 1:
            return values.astype(state.dtype, copy=False).reshape(batch + self.shape)
        table = np.zeros((*batch, self.shape[0] * self.shape[1]), state.dtype)
        table[..., self._places] = values
        return table.reshape(batch + self.shape)

    @cached_property
    def _machine_code(self) -> Callable[[np.ndarray], np.ndarray]:
        translated = translator(self._symbols)
        entries = [
            translated(expression) if by is None else translated(expression).diff(translated(by))
            for expression, by in self._entries.values()
        ]
        symbols = [translated(symbol) for symbol in self._symbols]
        return symengine.Lambdify(symbols, entries, backend="llvm", cse=True, opt_level=1)

    @cached_property
    def _torch_function(self) -> Callable[..., list[Array]]:
        torch = sys.modules["torch"]
        functions = {name: getattr(torch, name) for name in ("exp", "log", "sin", "cos", "tanh")} | {
            "choose": lambda a, b, x, y: torch.where(a > b, *(like(a + b, each) for each in (x, y))),
            "step": lambda level: (level >= 0).to(level.dtype),
            "only": lambda is_taken, x: torch.where(is_taken > 0, x, x.detach()),
        }

        def like(tensor: Array, value: Array) -> Array:
            return value if torch.is_tensor(value) else tensor.new_full((), value)

        entries = [
            expression if by is None else expression.diff(by) for expression, by in self._entries.values()
        ]
        safe = {symbol: Symbol(f"arg{index}") for index, symbol in enumerate(self._symbols)}
        entries = [entry.xreplace(safe).replace(choose, _guarded) for entry in entries]
        return sympy.lambdify(list(safe.values()), entries, [functions], cse=True, docstring_limit=0)


def _guarded(a: Expr, b: Expr, *branches: Expr) -> Expr:
    """Autograd would pass on a NaN from the branch of `piecewise` that is not taken, so cut that branch off."""
    if b != 0 or not a.has(step) or a in branches:
        return choose(a, b, *branches)
    only = sympy.Function("only")
    return choose(
        a,
        b,
        *(
            branch.xreplace({symbol: only(is_taken, symbol) for symbol in branch.free_symbols})
            for branch, is_taken in zip(branches, (a, step(-a)), strict=True)
        ),
    )
