"""A circuit of ODEs: the one source of vector fields and Jacobians."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from pandas import DataFrame
from sympy import Expr, Symbol

from bfgrn.data.genes import match_one_to_one
from bfgrn.messages import BfgrnError, listed, suggest
from bfgrn.systems.checks import check_entries
from bfgrn.systems.events import Jump, jumps_of
from bfgrn.systems.expressions import TIME, choose, number, parse, shifted, step
from bfgrn.systems.formula import Arguments, Formula
from bfgrn.systems.synthesis import Synthesis, synthesis_in
from bfgrn.systems.tissue import Tissue

STEADY_START = "steady_start"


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
    conditions: dict[str, dict[str, Any]] = field(default_factory=dict)  # a level for some inputs, by name
    steady_start: bool | str | dict[str, float] = False  # the condition, or the inputs, of the steady state
    varies_by: dict[str, str] = field(default_factory=dict)  # the column for whose values a parameter differs
    noise: str | dict[str, str] | None = None  # its kind, for all outputs or by name
    shared_noise: tuple[tuple[str, ...], ...] = ()  # outputs that have one noise level
    synthesis: dict[str, str] = field(default_factory=dict)  # where the equation does not show it
    fates: tuple[str, ...] = ()  # two rival genes, after which states are named
    # A system that was cut from a data set says how that was transformed, and in what unit its times were.
    transform: str | None = None
    time_unit: str | None = None
    dosed: tuple[str, ...] = ()  # genes whose synthesis a dose multiplies; a dose of 0 is a knockout
    is_shaken: bool = False  # whether the last G inputs are added to the rates, as intrinsic noise
    # Within a fit, offsets by name. The states of all formulas are counted from those of the genes.
    origins: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_entries(self)
        # Parse all of it now, so that a mistake shows when the file is read.
        _ = self.rates, self.start, self.jumps, self.outputs(list(self.observables))
        _ = [self.synthesis_of(gene) for gene in self.synthesis]

    @property
    def genes(self) -> list[str]:
        return list(self.equations)

    @property
    def names(self) -> list[str]:
        """All that can be measured."""
        return [*self.genes, *self.observables]

    @property
    def cells(self) -> int:
        return self.tissue.cells if self.tissue else 1

    @cached_property
    def rates(self) -> Formula:
        """d(state)/dt."""
        rates = {gene: self._parse(text, f"the equation of {gene}") for gene, text in self.equations.items()}
        if self.is_shaken:
            forces = self._arguments.inputs[-len(rates) :]
            rates = {gene: rate + force for (gene, rate), force in zip(rates.items(), forces, strict=True)}
        for gene, dose in self._doses.items():
            scaled = rates[gene] + (dose - 1) * self._counted(self.synthesis_of(gene).rate)
            rates[gene] = choose(dose, 0, scaled, 0)
        return self._formula(list(rates.values()))

    @cached_property
    def start(self) -> Formula:
        """The initial state of the genes in `initial` and of those that are knocked out, and 0 for the others."""
        states = dict.fromkeys(self.genes, number(0))
        for gene, text in self.initial.items():
            states[gene] = self._parse(text, f"the initial value of {gene}") - number(
                self.origins.get(gene, 0)
            )
        if any(state.has(TIME, *self._arguments.genes) for state in states.values()):
            raise BfgrnError("An initial value names a gene or t. Use numbers, parameters and inputs only.")
        for gene, dose in self._doses.items():
            floor = self.synthesis_of(gene).floor
            # Above 0, `d * (x - c)` may be a leak, which a knockout stops too. In an inferred circuit it never is.
            off = floor if self.transform else choose(0, floor, floor, 0)
            states[gene] = choose(dose, 0, states[gene], off - number(self.origins.get(gene, 0)))
        return self._formula(list(states.values()))

    def is_written(self, inputs: np.ndarray) -> np.ndarray:
        """[..., G]: the genes that `start` holds for, under `inputs` [..., I]."""
        return np.isin(self.genes, list(self.initial)) | self.knocked_out(inputs)

    def synthesis_of(self, gene: str) -> Synthesis:
        if gene not in self._syntheses:
            self._syntheses[gene] = synthesis_in(
                gene, self.equations, self.synthesis.get(gene), self._meanings
            )
        return self._syntheses[gene]

    @cached_property
    def jumps(self) -> tuple[Jump, ...]:
        """The `events`, with one entry for each of their times."""
        jumps = [
            jump for event in self.events for jump in jumps_of(event, self._arguments.genes, self._parse)
        ]

        def unless_knocked_out(gene: Symbol, value: Expr) -> Expr:
            return choose(self._doses[gene.name], 0, value, gene) if gene.name in self.dosed else value

        return tuple(
            dataclasses.replace(jump, state=tuple(map(unless_knocked_out, self._arguments.genes, jump.state)))
            for jump in jumps
        )

    @property
    def bolus_times(self) -> list[float]:
        """Those that are plain numbers."""
        times = (TIME - jump.trigger for jump in self.jumps if jump.is_timed)
        return [float(time) for time in times if time.is_number]

    @property
    def has_moving_switch(self) -> bool:
        """Whether a rate jumps at a moment that a gene or a parameter to infer decides."""
        unknowns = (*self._arguments.genes, *self._arguments.parameters)
        return any(switch.has(*unknowns) for rate in self.rates.expressions for switch in rate.atoms(step))

    @property
    def is_forced(self) -> bool:
        return any(rate.has(TIME) for rate in self.rates.expressions)

    @cached_property
    def driving(self) -> set[str]:
        """The names that the states depend on. Other parameters and inputs act on observables alone."""
        jumps = [part for jump in self.jumps for part in (jump.trigger, *jump.state)]
        parts = (*self.rates.expressions, *self.start.expressions, *jumps)
        return {symbol.name for part in parts for symbol in part.free_symbols}

    def noise_of(self, output: str) -> str:
        return (self.noise.get(output) if isinstance(self.noise, dict) else self.noise) or "auto"

    def levels(self, condition: str) -> dict[str, Any]:
        """The inputs that a condition sets."""
        return {name: level for name, level in self.conditions[condition].items() if name != STEADY_START}

    def start_of(self, condition: str) -> bool | str | dict[str, float]:
        """The `steady_start` that holds under a condition, or under none."""
        return self.conditions.get(condition, {}).get(STEADY_START, self.steady_start)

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

    def values(self, names: Sequence[str] | None = None) -> np.ndarray:
        """The values of the parameters in `infer`, or of some `unknowns`. `k[a]` is `k` unless it has its own."""
        own = [
            name if name in self.parameters else base_name(name, self.infer) for name in names or self.infer
        ]
        if missing := [name for name in own if name not in self.parameters]:
            raise BfgrnError(
                f"There is no value for {listed(missing)}. Add each under parameters, "
                f"or as +parameters.{missing[0]}=VALUE."
            )
        return np.array([self.parameters[name] for name in own], dtype=float)

    def unknowns(self, labels: DataFrame) -> tuple[list[str], np.ndarray]:
        """The names of all values to infer, such as `gain[A]`, and where those of each row of `labels` lie, [N, P]."""
        names: list[str] = []
        places = np.zeros((len(labels), len(self.infer)), int)
        for index, name in enumerate(self.infer):
            own, places[:, index] = [name], len(names)
            if self.varies_by.get(name) in labels:
                levels, which = np.unique(labels[self.varies_by[name]].to_numpy(str), return_inverse=True)
                own, places[:, index] = [f"{name}[{level}]" for level in levels], len(names) + which
            names += own
        return names, places

    def knocked_out(self, inputs: np.ndarray) -> np.ndarray:
        """Where a dose in `inputs` [..., I] is 0, by gene, [..., G]. Such a gene starts out off, and stays so."""
        absent = np.zeros((*inputs.shape[:-1], len(self.genes)), dtype=bool)
        doses = inputs[..., len(self.inputs) : len(self.inputs) + len(self.dosed)]
        absent[..., [self.genes.index(gene) for gene in self.dosed]] = doses == 0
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

    def with_values(self, values: np.ndarray, names: Sequence[str] | None = None) -> "System":
        """With `values` for the parameters in `infer`, or for some `unknowns`, whose mean stands for the rest."""
        given = dict(zip(names or self.infer, values.tolist(), strict=True))
        for name in self.varies_by.keys() - given.keys():
            own = np.array([value for key, value in given.items() if base_name(key, self.infer) == name])
            given[name] = float(np.exp(np.log(own).mean()) if (own > 0).all() else own.mean())
        return self.replace(parameters=self.parameters | given)

    def other_values(self, names: Sequence[str]) -> dict[str, float]:
        """`parameters` without `names`, and without their values for single conditions."""
        return {
            key: value for key, value in self.parameters.items() if base_name(key, self.infer) not in names
        }

    def blinded(self) -> "System":
        """The system without the values that a fit is to find."""
        return self.replace(parameters=self.other_values(self.infer))

    def replace(self, **changes: Any) -> "System":
        return dataclasses.replace(self, **changes)

    def spelled(self, names: Sequence[str]) -> list[str]:
        """`names` in the letter case of the system's genes and observables, where that is unambiguous."""
        own = self.names
        return [
            own[at] if at >= 0 else name for name, at in zip(names, match_one_to_one(names, own), strict=True)
        ]

    def check_genes(self, names: Any, where: str) -> None:
        for name in names:
            if name not in self.equations:
                raise BfgrnError(
                    f"{where} names '{name}', which is no gene of the system. {suggest(name, self.genes)}"
                )

    def check_inputs(self, names: Any, where: str) -> None:
        for name in names:
            if name not in self.inputs:
                raise BfgrnError(f"{where} names '{name}', which is no input. {suggest(name, self.inputs)}")

    def to_dict(self) -> dict[str, Any]:
        """The entries of a system file. Doses and origins belong to an experiment, and are left out."""
        entries = {
            item.name: getattr(self, item.name)
            for item in dataclasses.fields(self)
            if item.name not in ("dosed", "is_shaken", "origins")
        }
        entries["tissue"] = self.tissue and self.tissue.to_dict()
        return {key: value for key, value in entries.items() if value}

    @cached_property
    def _syntheses(self) -> dict[str, Synthesis]:
        return {}

    @property
    def _doses(self) -> dict[str, Symbol]:
        return dict(zip(self.dosed, self._arguments.inputs[len(self.inputs) :], strict=False))

    @cached_property
    def _arguments(self) -> Arguments:
        inputs = [*self.inputs, *(f"`dose of {gene}`" for gene in self.dosed)]
        inputs += [f"`force on {gene}`" for gene in self.genes if self.is_shaken]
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


def base_name(name: str, parameters: Sequence[str]) -> str:
    """`k` for `k[a]`, if `k` is among `parameters`."""
    base = name.partition("[")[0]
    return base if name not in parameters and base in parameters else name
