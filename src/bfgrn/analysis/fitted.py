"""A system with values, and the series to run it through: what a fit leaves, and what is simulated and analysed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn.data.times import time_text
from bfgrn.messages import BfgrnError, listed
from bfgrn.solve.ode import solve
from bfgrn.solve.particles import solve_noisily
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.files import system_from
from bfgrn.systems.system import System


@dataclass
class FittedSystem:
    system: System  # with a value for every parameter
    conditions: Conditions
    start: np.ndarray  # [N, C, G]
    labels: pd.DataFrame  # a row for each series
    end: float  # the last time of interest
    scale: np.ndarray  # [G]; empty where the sizes of the genes are not known
    draws: pd.DataFrame | None = None  # plausible values of the fitted parameters, a column for each
    intrinsic_noise: np.ndarray | float = 0.0  # [G]
    is_logged: bool = False  # whether it is measured as log(1 + amount)
    blueprint: Mapping[str, Any] = field(default_factory=dict)  # what else its task stored

    @classmethod
    def stored(cls, blueprint: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "FittedSystem":
        """From a model of task=trajectory, snapshot or topology. The last keeps all in its blueprint."""
        if "system" not in blueprint:
            raise BfgrnError("This run fitted no circuit. Train it again without task.circuit=false.")
        system = system_from(blueprint["system"]).replace(dosed=tuple(blueprint["dosed"]))
        scale, names, draws = np.array(blueprint["gene_scale"]), blueprint.get("unknowns", system.infer), None
        if "estimate" in arrays:
            system, draws = (
                system.with_values(arrays["estimate"], names),
                pd.DataFrame(arrays["draws"], columns=names),
            )
        start = np.array((arrays if "start" in arrays else blueprint)["start"], float).reshape(
            -1, system.cells, len(scale)
        )
        origin, end = blueprint.get("period") or (blueprint["origin"], blueprint["end"])
        inputs = np.array(blueprint["inputs"], float)
        inputs = inputs.reshape(len(inputs), system.cells, inputs.shape[-1])
        # A population has many cells under each of its conditions.
        inputs = np.repeat(inputs, len(start) // len(inputs), axis=0)
        conditions = Conditions.constant(inputs, np.array(blueprint.get("origins", origin)))
        if "conditions" in blueprint:
            conditions = Conditions(
                **{name: np.array(part) for name, part in blueprint["conditions"].items()}
            )
        labels = pd.DataFrame(blueprint.get("labels"), index=range(len(start)))
        noise, is_logged = arrays.get("intrinsic_noise", 0.0), blueprint.get("logged", False)
        return cls(
            system, conditions, start, labels, end, scale, draws, noise, is_logged, {**blueprint, **arrays}
        )

    def __getitem__(self, series: np.ndarray | slice) -> "FittedSystem":
        labels = self.labels.iloc[series].reset_index(drop=True)
        return replace(self, conditions=self.conditions[series], start=self.start[series], labels=labels)

    @property
    def inputs(self) -> np.ndarray:
        """[N, C, I], after their last change."""
        return np.asarray(self.conditions.inputs[:, -1])

    @property
    def parameters(self) -> np.ndarray:
        """[N, P]"""
        names, places = self.system.unknowns(self.labels)
        return self.system.values(names)[places]

    def plausible_parameters(self, draws: int) -> np.ndarray:
        """[1 + draws, N, P]: the estimates, and then draws from their uncertainty, if there are any."""
        names, places = self.system.unknowns(self.labels)
        values = self.system.values(names)
        drawn = (
            np.zeros((0, len(names)))
            if self.draws is None
            else self.draws[:draws].reindex(columns=names).to_numpy(float)
        )
        return np.vstack([values, np.where(np.isnan(drawn), values, drawn)])[:, places]

    def states(
        self,
        times: np.ndarray,
        tolerance: float = 1e-8,
        parameters: np.ndarray | None = None,
        random: np.random.Generator | None = None,
    ) -> np.ndarray:
        """[N, T, C, G] at `times`, [T] or [N, T]. Cells have intrinsic noise only if `random` is given."""
        parameters = self.parameters if parameters is None else parameters
        if random and np.any(self.intrinsic_noise):
            states = np.empty((len(self.start), len(times), *self.start.shape[1:]))
            for origin in np.unique(self.conditions.origin):
                rows = self.conditions.origin == origin
                own = self.conditions[rows], times, self.start[rows], parameters[rows]
                states[rows] = solve_noisily(self.system, *own, self.intrinsic_noise, random)
            return states
        times, scale = (
            np.broadcast_to(times, (len(self.start), times.shape[-1])),
            self.scale if self.scale.size else None,
        )
        if len(self.system.initial) < len(self.system.genes):
            return solve(self.system, self.conditions, times, self.start, parameters, scale, tolerance).states
        # Replicates are solved once.
        keys = np.hstack([self.conditions.keys(), parameters, times, self.start.reshape(len(times), -1)])
        _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        own = self.conditions[first], times[first], self.start[first], parameters[first]
        return solve(self.system, *own, scale, tolerance).states[group.ravel()]

    def observe(
        self,
        states: np.ndarray,
        times: np.ndarray,
        names: Sequence[str],
        parameters: np.ndarray | None = None,
    ) -> np.ndarray:
        """The genes and observables `names` [N, T, C, O], as they are measured but without noise."""
        parameters = self.parameters if parameters is None else parameters
        times = np.broadcast_to(times, states.shape[:2])
        if list(names) == self.system.genes:
            values = states
        else:
            values = self.system.outputs(names)(
                times[..., None], states, parameters[:, None, None], self.conditions.at(times)
            )
        return np.log1p(values) if self.is_logged else np.asarray(values)

    def simulate(
        self, times: np.ndarray, tolerance: float = 1e-8, random: np.random.Generator | None = None
    ) -> np.ndarray:
        """All genes and then all observables, [N, T, C, O]."""
        return self.observe(self.states(times, tolerance, random=random), times, self.system.names)

    def check_times(self, times: np.ndarray) -> None:
        """Only a series that rests until its start has values before it."""
        rests = self.conditions.is_settled | bool(self.system.initial)
        if times.min() < (origin := self.conditions.origin[~rests].max(initial=-np.inf)):
            raise BfgrnError(
                f"times has {time_text(times.min())}, but a series starts at {time_text(origin)}. Ask for later ones."
            )

    def rows(self, values: np.ndarray, names: Sequence[str], times: np.ndarray) -> AnnData:
        """`values` [N, T, C, O] as rows of series, cell and time."""
        series, cell, step = np.indices((len(values), self.system.cells, len(times))).reshape(3, -1)
        inputs = self.conditions.at(np.broadcast_to(times, values.shape[:2]))
        columns = {"series": series, "cell": cell, "time": times[step]}
        columns |= {key: labels.to_numpy()[series] for key, labels in self.labels.items()}
        columns |= {name: inputs[series, step, cell, index] for index, name in enumerate(self.system.inputs)}
        obs = pd.DataFrame(columns, index=list(map(str, range(len(series)))))
        return AnnData(values.swapaxes(1, 2).reshape(len(series), -1), obs, pd.DataFrame(index=list(names)))

    def knockouts(self) -> list[str]:
        """The genes that each series lacks, joined by commas."""
        patterns, which = np.unique(self.system.knocked_out(self.inputs[:, 0]), axis=0, return_inverse=True)
        return np.array([",".join(np.array(self.system.genes)[absent]) for absent in patterns])[
            which.ravel()
        ].tolist()

    def restarted(self, parameters: np.ndarray | None = None) -> "FittedSystem":
        """With the states under `initial`, and those of knocked-out genes, as parameters and inputs now have them."""
        inputs, parameters = (
            self.conditions.initial_inputs,
            self.parameters if parameters is None else parameters,
        )
        written = self.system.start(0.0, self.start, parameters[:, None], inputs)
        return replace(self, start=np.where(self.system.is_written(inputs), written, self.start))

    def pinned(self) -> "FittedSystem":
        """With the first series' parameters as the system's own."""
        return (
            replace(self, system=self.system.with_values(self.parameters[0]))
            if self.system.varies_by
            else self
        )

    def condition(self) -> str:
        """The first series' inputs and knockouts in words; empty if it has none."""
        system, labels = self.system, self.labels.iloc[0]
        words = [
            f"{column} {labels[column]}"
            for name, column in system.varies_by.items()
            if name in system.driving and column in labels
        ]
        for name, course in zip(system.inputs, self.conditions.inputs[0, :, 0].T, strict=False):
            words.append(
                f"{name} = "
                + ", then ".join(f"{level:g}" for level in course[np.r_[True, np.diff(course) != 0]][:4])
            )
        return listed(words + [f"no {gene}" for gene in self[:1].knockouts()[0].split(",") if gene])
