"""A system with values, together with the conditions under which to study it."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bfgrn.messages import BfgrnError, listed, suggest
from bfgrn.settings import Settings, SimulationSettings, TissueSettings
from bfgrn.solve.simulation import check_size, initial_states, series_inputs
from bfgrn.solve.solver import SolverError, solve
from bfgrn.systems.files import adjust
from bfgrn.systems.system import System
from bfgrn.systems.tissue import build_tissue

RANDOM_CELLS = 256


@dataclass
class Circuit:
    system: System  # with a value for every parameter
    start: np.ndarray  # [N, C, G], typical initial states
    inputs: np.ndarray  # [N, C, I]
    period: tuple[float, float]  # the time of the initial states, and the last time of interest
    scale: np.ndarray  # [G]
    draws: np.ndarray | None = None  # [draws, P], plausible values of the parameters in `infer`

    @classmethod
    def simulated(cls, system: System, settings: SimulationSettings, seed: int) -> "Circuit":
        """A system with the random initial states and the inputs that `simulate` would use."""
        if any(np.size(levels) > 1 for levels in settings.inputs.values()):
            raise BfgrnError(
                "An analysis takes one value for each of simulation.inputs. Sweep over several with -m."
            )
        system = system.replace(dosed=tuple(settings.knockout))
        count = max(settings.series, RANDOM_CELLS // system.cells, 8)
        check_size(system, count * system.cells, "simulation.series")
        inputs = series_inputs(system, dataclasses.replace(settings, series=count))
        parameters = system.values()
        start = initial_states(system, settings, parameters, inputs, np.random.default_rng(seed))
        try:
            states = solve(
                system, np.linspace(0, settings.end, 11), start[:8], parameters, inputs[:8], tolerance=1e-7
            )
        except SolverError:
            states = start[:, None]  # it may still have unstable states
        # A gene that dies away is sized by where it came from.
        late, overall = (
            np.sqrt(np.mean(part**2, axis=(0, 1, 2))) for part in (states[:, len(states[0]) // 2 :], states)
        )
        scale = np.where(late > 1e-7 * overall, late, np.where(overall > 0, overall, 1.0))
        return cls(system, start, inputs, (0.0, settings.end), scale)

    def is_of_amounts(self, parameters: np.ndarray) -> bool:
        """Whether states start positive, bar noise, and stay so with each of `parameters` [n, P]."""
        starts_positive = np.mean(self.start < -0.05 * self.scale) < 0.2
        return bool(starts_positive and self.system.stays_positive(parameters, self.inputs[0], self.scale))

    def changed_by(self, settings: Settings) -> "Circuit":
        """With `parameters.*`, and with `simulation.inputs` and `simulation.knockout` in every series."""
        circuit = self.with_doses(self.system.spelled(settings.simulation.knockout), 0.0)
        system, inputs = adjust(circuit.system, settings.parameters), circuit.inputs.copy()
        for name, level in settings.simulation.inputs.items():
            if name not in system.inputs:
                raise BfgrnError(
                    f"simulation.inputs names '{name}', which is no input. {suggest(name, system.inputs)}"
                )
            if np.size(level) != 1:
                raise BfgrnError(
                    f"simulation.inputs.{name} takes one value here. Sweep over several with -m."
                )
            inputs[..., system.inputs.index(name)] = level
        # The states under `initial` follow from the parameters and the inputs.
        is_written = np.isin(system.genes, list(system.initial)) & ~system.knocked_out(inputs)
        start = np.where(is_written, system.start(0.0, circuit.start, system.values(), inputs), circuit.start)
        is_set = np.isin(system.infer, list(settings.parameters))
        draws = None if self.draws is None else np.where(is_set, system.values(), self.draws)
        return Circuit(system, start, inputs, self.period, self.scale, draws)

    def with_doses(self, genes: list[str], dose: float) -> "Circuit":
        """With the production of `genes` multiplied by `dose`, on top of any dose that they have."""
        if not genes:
            return self
        levels, earlier = np.split(self.inputs, [len(self.system.inputs)], axis=-1)
        doses = dict(zip(self.system.dosed, np.moveaxis(earlier, -1, 0), strict=True))
        doses |= {gene: dose * doses.get(gene, np.ones(levels.shape[:2])) for gene in genes}
        system, inputs = self.system.replace(dosed=tuple(doses)), np.dstack([levels, *doses.values()])
        start = np.where(system.knocked_out(inputs), 0, self.start)
        return dataclasses.replace(self, system=system, start=start, inputs=inputs)

    def at_baseline(self) -> "Circuit":
        """The series under one condition: of those with the fewest knockouts, that with the lowest inputs."""
        levels, doses = np.split(self.inputs[:, 0], [len(self.system.inputs)], axis=-1)
        first = np.lexsort([*doses.T, *levels.T[::-1], (doses == 0).sum(axis=1)])[0]
        alike = (self.inputs == self.inputs[first]).all(axis=(1, 2))
        return dataclasses.replace(self, start=self.start[alike], inputs=self.inputs[alike])

    def in_tissue(self, settings: TissueSettings, seed: int) -> "Circuit":
        """In another tissue, if `settings` give one, whose cells start as random ones of this circuit."""
        if not (settings.cells or settings.shape or settings.edges):
            return self
        system, count = self.system.replace(tissue=build_tissue(settings)), self.start[..., 0].size
        cells = np.random.default_rng(seed).integers(count, size=(len(self.start), system.cells))
        start, inputs = (array.reshape(count, array.shape[-1])[cells] for array in (self.start, self.inputs))
        return dataclasses.replace(self, system=system, start=start, inputs=inputs)

    def condition(self) -> str:
        """The first series' inputs and knockouts in words; empty if it has none."""
        system, inputs = self.system, self.inputs[0, 0]
        levels = [f"{name} = {level:g}" for name, level in zip(system.inputs, inputs, strict=False)]
        return listed(levels + [f"no {gene}" for gene in np.array(system.genes)[system.knocked_out(inputs)]])
