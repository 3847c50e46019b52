"""A circuit of ODEs: the one source of vector fields and Jacobians."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

from bfgrn.data.genes import match_one_to_one
from bfgrn.messages import BfgrnError, listed, suggest
from bfgrn.systems.events import Jump, jumps_of
from bfgrn.systems.expressions import TIME, choose, number, parse, shifted
from bfgrn.systems.formula import Arguments, Formula
from bfgrn.systems.tissue import Tissue


@dataclass(frozen=True)
class System:
    """The content of a system file.

    Its formulas take the values of `infer` as their parameters, in that order; all other parameters are
    constants inside them. Their inputs are `inputs`, and then one dose for each gene in `dosed`.
    """

    equations: dict[str, str]
    parameters: dict[str, float] = field(default_factory=dict)
    infer: tuple[str, ...] = ()
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    tissue: Tissue | None = None
    inputs: tuple[str, ...] = ()
    observables: dict[str, str] = field(default_factory=dict)
    initial: dict[str, str] = field(default_factory=dict)
    events: tuple[dict[str, Any], ...] = ()  # each has `at` or `when`, and `add` or `set`
    fates: tuple[str, ...] = ()  # two rival genes, after which states are named
    # A system that was cut from a data set says how that was transformed, and in what unit its times were.
    transform: str | None = None
    time_unit: str | None = None
    dosed: tuple[str, ...] = ()  # genes whose production a dose multiplies; a dose of 0 is a knockout
    # Within a fit, offsets by name. The states of all formulas are counted from those of the genes.
    origins: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [*self.genes, *(self.parameters.keys() - set(self.infer)), *self.infer, *self.inputs]
        uses = Counter(["t", *names, *self.observables])
        if repeated := [name for name, count in uses.items() if count > 1]:
            raise BfgrnError(
                f"'{repeated[0]}' has two meanings in the system. Genes, parameters, inputs and observables "
                "each need a name of their own, and t is time."
            )
        self.check_genes(self.initial, "initial")
        self.check_genes(self.fates, "fates")
        if self.fates and not len(self.fates) == len(set(self.fates)) == 2:
            raise BfgrnError(f"fates names {listed(self.fates)}. It takes two genes, as in `fates: [u, v]`.")
        self.check_genes(self.dosed, "the knockout")
        for name, (low, high) in self.bounds.items():
            if name not in (*self.parameters, *self.infer):
                raise BfgrnError(f"bounds names '{name}', which is no parameter. {suggest(name, self.infer)}")
            if not low < high:
                raise BfgrnError(
                    f"The bounds of {name} are [{low:g}, {high:g}]. Write [low, high], low first."
                )
        # Parse all of it now, so that a mistake shows when the file is read.
        _ = self.rates, self.start, self.outputs(list(self.observables))

    @property
    def genes(self) -> list[str]:
        return list(self.equations)

    @property
    def cells(self) -> int:
        return self.tissue.cells if self.tissue else 1

    @cached_property
    def rates(self) -> Formula:
        """d(state)/dt."""
        rates = {gene: self._parse(text, f"the equation of {gene}") for gene, text in self.equations.items()}
        for gene, dose in zip(self.dosed, self._arguments.inputs[len(self.inputs) :], strict=True):
            rates[gene] = _dosed(rates[gene], dose)
        return self._formula(list(rates.values()))

    @cached_property
    def start(self) -> Formula:
        """The initial state of the genes in `initial`, and 0 for the others."""
        states = [
            self._parse(self.initial.get(gene, "0"), f"the initial value of {gene}") for gene in self.genes
        ]
        if any(state.has(TIME, *self._arguments.genes) for state in states):
            raise BfgrnError("An initial value names a gene or t. Use numbers, parameters and inputs only.")
        origins = self.origins_of(self.genes) * np.isin(self.genes, list(self.initial))
        return self._formula(
            [state - number(origin) for state, origin in zip(states, origins.tolist(), strict=True)]
        )

    @cached_property
    def jumps(self) -> tuple[Jump, ...]:
        """The `events`, with one entry for each of their times."""
        return tuple(
            jump for event in self.events for jump in jumps_of(event, self._arguments.genes, self._parse)
        )

    def outputs(self, names: Sequence[str], from_origins: bool = False) -> Formula:
        """What is measured under each of `names`: an observable or a gene. `from_origins` takes off their offsets."""
        outputs = [
            self._parse(self.observables[name], f"the observable {name}")
            if name in self.observables
            else self._counted(Symbol(name))
            for name in names
        ]
        origins = (self.origins_of(names) * from_origins).tolist()
        return self._formula(
            [output - number(origin) for output, origin in zip(outputs, origins, strict=True)]
        )

    def origins_of(self, names: Sequence[str]) -> np.ndarray:
        return np.array([self.origins.get(name, 0.0) for name in names])

    def values(self) -> np.ndarray:
        """The file's values of the parameters in `infer`, for simulating and analysing."""
        if missing := [name for name in self.infer if name not in self.parameters]:
            raise BfgrnError(
                f"There is no value for {listed(missing)}. Add each under parameters, "
                f"or as +parameters.{missing[0]}=VALUE."
            )
        return np.array([self.parameters[name] for name in self.infer], dtype=float)

    def knocked_out(self, inputs: np.ndarray) -> np.ndarray:
        """Where a dose in `inputs` [..., I] is 0, by gene, [..., G]. Such a gene starts at 0 and stays there."""
        absent = np.zeros((*inputs.shape[:-1], len(self.genes)), dtype=bool)
        absent[..., [self.genes.index(gene) for gene in self.dosed]] = inputs[..., len(self.inputs) :] == 0
        return absent

    def stays_positive(self, parameters: np.ndarray, inputs: np.ndarray, scale: np.ndarray) -> bool:
        """Whether, on a sample of states and for each of `parameters` [n, P], no gene that is at 0 is falling."""
        genes = len(scale)
        states = (
            np.random.default_rng(0).lognormal(0, 2, (len(parameters), 8, genes, self.cells, genes)) * scale
        )
        with np.errstate(all="ignore"):
            rates = self.rates(
                np.array(0.0), states * (1 - np.eye(genes))[:, None], parameters[:, None, None, None], inputs
            )
        return not (np.einsum("psgcg->psgc", rates) < 0).any()

    def with_values(self, values: np.ndarray) -> "System":
        """The system with `values` [P] for the parameters in `infer`."""
        return self.replace(parameters=self.parameters | dict(zip(self.infer, values.tolist(), strict=True)))

    def blinded(self) -> "System":
        """The system without the values that a fit is to find."""
        return self.replace(parameters={k: v for k, v in self.parameters.items() if k not in self.infer})

    def replace(self, **changes: Any) -> "System":
        return dataclasses.replace(self, **changes)

    def spelled(self, names: Sequence[str]) -> list[str]:
        """`names` in the letter case of the system's genes and observables, where that is unambiguous."""
        own = [*self.genes, *self.observables]
        return [
            own[at] if at >= 0 else name for name, at in zip(names, match_one_to_one(names, own), strict=True)
        ]

    def check_genes(self, names: Any, where: str) -> None:
        for name in names:
            if name not in self.equations:
                raise BfgrnError(
                    f"{where} names '{name}', which is no gene of the system. {suggest(name, self.genes)}"
                )

    def to_dict(self) -> dict[str, Any]:
        """The entries of a system file. Doses and origins belong to an experiment, and are left out."""
        entries = {
            item.name: getattr(self, item.name)
            for item in dataclasses.fields(self)
            if item.name not in ("dosed", "origins")
        }
        entries["tissue"] = self.tissue and self.tissue.to_dict()
        return {key: value for key, value in entries.items() if value}

    @cached_property
    def _arguments(self) -> Arguments:
        inputs = [*self.inputs, *(f"`dose of {gene}`" for gene in self.dosed)]
        return Arguments(*(tuple(map(Symbol, names)) for names in (self.genes, self.infer, inputs)))

    @cached_property
    def _meanings(self) -> dict[str, Expr]:
        constants = {name: number(value) for name, value in self.parameters.items() if name not in self.infer}
        return constants | {name: Symbol(name) for name in ("t", *self.genes, *self.infer, *self.inputs)}

    def _parse(self, text: str, where: str) -> Expr:
        return self._counted(parse(text, self._meanings, where))

    def _counted(self, expression: Expr) -> Expr:
        return shifted(
            expression, {name: origin for name, origin in self.origins.items() if name in self.equations}
        )

    def _formula(self, expressions: list[Expr]) -> Formula:
        return Formula(expressions, self._arguments, (self.tissue or Tissue()).averaging)


def _dosed(rate: Expr, dose: Symbol) -> Expr:
    """Multiply the terms that have no minus sign by `dose`. At 0 the gene stands still."""
    terms = sympy.Add.make_args(sympy.expand_mul(rate, deep=False))
    scaled = sympy.Add(*(term if term.could_extract_minus_sign() else dose * term for term in terms))
    return choose(dose, 0, scaled, 0)
