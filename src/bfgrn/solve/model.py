"""A system in the form that the compiled solver takes: tables of smooth expressions, and who neighbours whom."""

import ctypes
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import symengine
import sympy
from sympy import Expr, Symbol

from bfgrn.solve.layout import LANES, STAGES, Run, Table
from bfgrn.solve.pattern import lay_out
from bfgrn.solve.watches import is_linear, magnitude, watches_of
from bfgrn.systems.events import Jump
from bfgrn.systems.expressions import TIME, choose, exp, neighbors, step
from bfgrn.systems.formula import Arguments, Formula
from bfgrn.systems.kernels import translator
from bfgrn.systems.system import System
from bfgrn.systems.tissue import Tissue

FLOOR = 1e-3  # of a gene's size; below this its errors count as absolute
GROWING_FLOOR = 1e-30  # for a gene that multiplies, and so may come back from next to nothing


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


class Code:
    """Rows of expressions of `symbols`, and the derivatives of the first `derived` by those in `variables`."""

    def __init__(
        self, rows: Sequence[Expr], symbols: list[Symbol], variables: range, derived: int | None = None
    ) -> None:
        self.rows, self.symbols = rows, symbols
        place = {symbols[index]: index for index in variables}
        self.entries = [
            (row, index)
            for row, expression in enumerate(rows[:derived])
            for index in sorted(place[symbol] for symbol in expression.free_symbols & place.keys())
        ]
        self.row, self.argument = np.array(self.entries, np.int64).reshape(-1, 2).T.copy()
        self.size = len(rows) + len(self.entries)
        self._compiled: dict[bool, tuple[Any, int, int]] = {}

    def table(self, is_linear: bool) -> Table:
        table = Table(len(self.rows), len(self.entries), self.row.ctypes.data, self.argument.ctypes.data)
        if self.rows:
            table.values, table.values_handle = self._compile(False)
            if is_linear:
                table.linear, table.linear_handle = self._compile(bool(self.entries))
        return table

    def _compile(self, is_linear: bool) -> tuple[int, int]:
        if is_linear not in self._compiled:
            translated = translator(self.symbols)
            symbols, rows = list(map(translated, self.symbols)), list(map(translated, self.rows))
            rows += [rows[row].diff(symbols[index]) for row, index in self.entries if is_linear]
            # The derivatives are much longer to optimise, and a smaller share of their steps' cost.
            kernel = symengine.Lambdify(
                symbols, rows, backend="llvm", cse=True, opt_level=1 if is_linear else 3
            )
            function, handle = kernel.as_ctypes()
            address = ctypes.cast(function, ctypes.c_void_p).value or 0
            # If two threads compile at once, both must use the one kernel that is kept alive.
            self._compiled.setdefault(is_linear, (kernel, address, handle.value))
        return self._compiled[is_linear][1:]


class Model:
    def __init__(
        self, rates: tuple[Expr, ...], jumps: tuple[Jump, ...], arguments: Arguments, tissue: Tissue
    ) -> None:
        genes, parameters = arguments.genes, arguments.parameters
        means: dict[Expr, Symbol] = {}
        switches: dict[Expr, Symbol] = {}

        @cache
        def smooth(node: Expr) -> Expr:
            """With a symbol in place of each switch and each mean."""
            if not node.has(step, neighbors):
                return node
            parts = [smooth(part) for part in node.args]
            if isinstance(node, step):
                return switches.setdefault(parts[0], Symbol(f"`switch {len(switches)}`"))
            if isinstance(node, neighbors):
                return (
                    parts[0]
                    if tissue.cells == 1
                    else means.setdefault(parts[0], Symbol(f"`mean {len(means)}`"))
                )
            return node.func(*parts)

        rows = [smooth(rate) for rate in rates]
        triggers = [smooth(jump.trigger) for jump in jumps]
        kinds = list(dict.fromkeys(jump.state for jump in jumps))
        jumped = [smooth(value) for state in kinds for value in state]
        states, guards = {*genes, *means.values()}, [*switches, *triggers]
        is_forced = any(each.has(TIME) for each in (*rows, *means, *guards))
        curved = [guard for guard in guards if not is_linear(guard)]
        watches, phases = watches_of([*rows, *means, *curved], states)
        is_timed = [guard.free_symbols.isdisjoint(states) for guard in (*guards, *watches)]

        symbols = [TIME, *genes, *means.values(), *parameters, *arguments.inputs, *switches.values()]
        variables = range(1 + len(genes) + len(means) + len(parameters))
        self.codes = {
            "rates": Code(list(map(_capped, rows)), symbols, variables[1:]),
            "signals": Code(list(means), symbols, variables),
            "jumps": Code(jumped, symbols, variables),
            "guards": Code([*guards, *watches, *phases], symbols, variables, len(guards)),
        }
        used = set().union(*(each.free_symbols for each in (*rows, *means, *jumped, *guards)))
        pools = _pools(tissue) if means else []
        self.arrays = _arrays(
            is_timed=is_timed,
            jump_of=[0] * len(switches) + [kinds.index(jump.state) for jump in jumps],
            is_bolus=[False] * len(switches) + [jump.is_timed for jump in jumps],
            is_used=[parameter in used for parameter in parameters],
            pool_of=np.arange(tissue.cells) * (len(pools) > 1),
            first_member=np.cumsum([0, *map(len, pools)]),
            members=[cell for pool in pools for cell in pool],
        )
        self.arrays["floor"] = np.array(
            [GROWING_FLOOR if _multiplies(*pair) else FLOOR for pair in zip(genes, rows, strict=True)]
        )
        largest = max(code.size for code in self.codes.values())
        self.shape = Run(
            cells=tissue.cells,
            genes=len(genes),
            means=len(means),
            parameters=len(parameters),
            inputs=len(arguments.inputs),
            arity=len(symbols),
            n=tissue.cells * len(genes),
            padded=padded(tissue.cells * len(genes)),
            padded_means=padded(len(pools) * len(means)),
            switches=len(switches),
            triggers=len(guards),
            watches=len(is_timed),
            has_state_guards=not all(is_timed),
            is_forced=is_forced,
            pools=len(pools),
            jacobian_size=tissue.cells * (largest + self.codes["signals"].size),
            **{name: array.ctypes.data for name, array in self.arrays.items()},
        )
        self._templates: dict[tuple[bool, bool], Run] = {}

    def new_run(self, has_slopes: bool, comes_to_rest: bool) -> Run:
        """Only the kernels that this kind of task needs are compiled."""
        if (template := self._templates.get((has_slopes, comes_to_rest))) is None:
            template = Run.from_buffer_copy(self.shape)
            if comes_to_rest and "fluxes" not in self.codes:
                rates = self.codes["rates"]
                self.codes.setdefault(
                    "fluxes", Code(list(map(magnitude, rates.rows)), rates.symbols, range(0))
                )
            for name, code in list(self.codes.items()):
                setattr(
                    template, name, code.table(has_slopes or (comes_to_rest and name in ("rates", "signals")))
                )
            self._templates[has_slopes, comes_to_rest] = template
        return Run.from_buffer_copy(template)

    def workspace(self, directions: int) -> dict[str, int]:
        """How many numbers each part of a run's workspace takes."""
        s, width = self.shape, padded(directions)
        length, guards = s.padded + s.n * width, s.cells * len(self.codes["guards"].rows)
        jumped = s.cells * len(self.codes["jumps"].rows)
        sizes = {
            "zeros y new trial spare error weights": length,
            "k": 7 * length,
            "z past_z": STAGES * length,
            "sides": (STAGES + 1) * (s.padded + s.padded_means) * max(width, 1),
            "arguments": s.cells * s.arity,
            "pivot_row": 2 * (s.n + s.padded_means),
            "jacobians": (STAGES + 1) * s.jacobian_size,
            "signal pooled": s.cells * s.means * max(width, 1),
            "pushed": max(guards, jumped) * width,
            "jumped": jumped,
            "mixture": 8,
            "lag reach direction_of column_of": width + 1,
            "scale is_rough": s.genes,
            "size peak origin moved is_resolved noise": s.n,
            "signs held level low high middle nudged speed": guards,
        }
        return {name: padded(size) for names, size in sizes.items() for name in names.split()}

    @cached_property
    def pattern(self) -> dict[str, np.ndarray]:
        """Of the Jacobian's factors. The entries come in the order in which `lu.assemble` takes them."""
        s, rates, signals = self.shape, self.codes["rates"], self.codes["signals"]
        cell, members = np.arange(s.cells)[:, None], self.arrays["members"][:, None]
        pool = np.repeat(np.arange(s.pools), np.diff(self.arrays["first_member"]))[:, None]
        gene, mean, sent = rates.argument - 1, rates.argument - 1 - s.genes, signals.argument - 1
        means = np.where(mean < s.means, s.n + self.arrays["pool_of"][:, None] * s.means + mean, -1)
        rows = cell * s.genes + rates.row, s.n + pool * s.means + signals.row
        columns = (
            np.where(gene < s.genes, cell * s.genes + gene, means),
            np.where((sent >= 0) & (sent < s.genes), members * s.genes + sent, -1),
        )
        entries = (np.concatenate(parts, axis=None) for parts in (rows, columns))
        return _arrays(**lay_out(s.n + s.pools * s.means, *entries))


_shared = lru_cache(maxsize=64)(Model)
_models: WeakKeyDictionary[Formula, Model] = WeakKeyDictionary()


def model_of(system: System) -> Model:
    """Copies of a system share one model. Each looks it up by its expressions once, as that takes a while."""
    if (model := _models.get(rates := system.rates)) is None:
        model = _models[rates] = _shared(
            rates.expressions, system.jumps, rates.arguments, system.tissue or Tissue()
        )
    return model


def _arrays(**values: Any) -> dict[str, np.ndarray]:
    return {name: np.array(each, np.int64) for name, each in values.items()}


def _pools(tissue: Tissue) -> list[list[int]]:
    """The cells of each neighbourhood. If all cells touch, they share one."""
    if tissue.edges is None:
        return [list(range(tissue.cells))]
    pools = [{cell} for cell in range(tissue.cells)]
    for a, b in tissue.edges:
        pools[a].add(b)
        pools[b].add(a)
    return [sorted(pool) for pool in pools]


def _capped(rate: Expr) -> Expr:
    """Far out on a steep 1 / (1 + x^n) or 1 / (1 + exp(x)), the derivative would overflow to inf / inf."""
    terms = {power.base - 1 for power in rate.atoms(sympy.Pow) if power.base.is_Add and power.exp.is_negative}
    steep = (each for each in terms if isinstance(each, exp) or (each.is_Pow and not each.exp.is_Integer))
    return rate.xreplace({each: choose(each, 1e100, 1e100, each) for each in steep})


def _multiplies(gene: Symbol, rate: Expr) -> bool:
    """Whether all of its rate is in proportion to the gene, and not all of it is decay."""
    terms = sympy.Add.make_args(rate)
    if not all(
        any(factor.as_base_exp()[0] == gene for factor in sympy.Mul.make_args(term)) for term in terms
    ):
        return False
    return not all(term.could_extract_minus_sign() and not any(f.is_Add for f in term.args) for term in terms)
