"""A system with values, together with the conditions under which to study it."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bfgrn.dynamics.simulation import initial_states, series_inputs
from bfgrn.dynamics.solver import SolverError, solve
from bfgrn.dynamics.system import System
from bfgrn.dynamics.system_file import adjust
from bfgrn.dynamics.tissue import build_tissue
from bfgrn.messages import BfgrnError, listed, note, suggest
from bfgrn.settings import Settings, SimulationSettings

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

    def with_parameters(self, values: dict[str, float]) -> "Circuit":
        """With other values of some parameters, and with the states under `initial` that they and the inputs give."""
        system = adjust(self.system, values)
        written = system.start(0.0, self.start, system.values(), self.inputs)
        is_written = np.isin(system.genes, list(system.initial)) & ~system.knocked_out(self.inputs)
        return dataclasses.replace(self, system=system, start=np.where(is_written, written, self.start))

    def adjusted(self, settings: Settings) -> "Circuit":
        """A fitted circuit under one condition, with `parameters.*`, `tissue.*` and `simulation.inputs` applied.

        The condition is that of the first series with no knockout, if there is one.
        """
        system = self.system
        is_intact = self.inputs[..., len(self.system.inputs) :].all(axis=(1, 2))
        reference = self.inputs[is_intact.argmax()]
        alike = (self.inputs == reference).all(axis=(1, 2))
        start, inputs = self.start[alike], self.inputs[alike]
        for name, level in settings.simulation.inputs.items():
            if name not in system.inputs or np.size(level) > 1:
                raise BfgrnError(
                    f"simulation.inputs.{name} should be one value of an input. {suggest(name, system.inputs)}"
                )
            inputs[..., system.inputs.index(name)] = level
        if system.inputs:
            levels = listed(
                f"{name} = {level:g}" for name, level in zip(system.inputs, inputs[0, 0], strict=False)
            )
            note(f"The inputs are {levels}. Change them with simulation.inputs.NAME=VALUE.")
        if settings.tissue.cells or settings.tissue.shape or settings.tissue.edges:
            system = system.replace(tissue=build_tissue(settings.tissue))
            cells = np.random.default_rng(settings.seed).integers(
                start[..., 0].size, size=(len(start), system.cells)
            )
            start, inputs = (
                array.reshape(start[..., 0].size, array.shape[-1])[cells] for array in (start, inputs)
            )
        is_set = np.isin(system.infer, list(settings.parameters))
        circuit = Circuit(system, start, inputs, self.period, self.scale).with_parameters(settings.parameters)
        circuit.draws = None if self.draws is None else np.where(is_set, circuit.system.values(), self.draws)
        return circuit
