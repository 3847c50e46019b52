"""Cells of the fitted population at any time."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.memory import require_rows
from bfgrn.data.populations import conditions_of
from bfgrn.data.times import parse_times, require_times, time_text
from bfgrn.estimate.matching import check_columns, with_knockouts
from bfgrn.io.writing import users_columns
from bfgrn.messages import BfgrnError, listed
from bfgrn.report.populations import draw_cells
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.solve.rk4 import march_noisily
from bfgrn.solve.solver import solve
from bfgrn.systems.system import System
from bfgrn.training.circuit import knockout_labels


@dataclass
class FittedPopulation:
    system: System  # with a value for every parameter
    outputs: list[str]
    origin: float
    inputs: np.ndarray  # [Q, 1, I]
    scale: np.ndarray  # [G]
    start: np.ndarray  # [Q, M, G], noise-free cells at the origin under each condition
    intrinsic_noise: np.ndarray  # [G]
    noise: np.ndarray  # [O]

    @property
    def names(self) -> list[str]:
        return [*self.system.genes, *self.system.observables]

    def populations(self, times: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The noise-free values [Q, T, M, names] of the cells in `start`."""
        return np.array(
            [self.moved(cells, self.origin, times, q, random) for q, cells in enumerate(self.start)]
        )

    def moved(
        self, cells: np.ndarray, origin: float, times: np.ndarray, condition: int, random: np.random.Generator
    ) -> np.ndarray:
        """The noise-free values [T, n, names] at `times` of `cells` [n, G] that set out at `origin`."""
        if times.min() < origin:
            raise BfgrnError(
                f"times has {time_text(times.min())}, but the cells start at {time_text(origin)}. Ask for later ones."
            )
        inputs = np.broadcast_to(self.inputs[condition], (len(cells), *self.inputs.shape[1:]))
        parameters = self.system.values()
        problem = self.system, np.r_[origin, times], cells[:, None], parameters, inputs
        if self.intrinsic_noise.any():
            states = march_noisily(*problem, self.intrinsic_noise, random)
        else:
            states = solve(*problem, self.scale, tolerance=1e-6)
        values = self.system.outputs(self.names)(
            times[:, None], states[:, 1:], parameters, self.inputs[condition]
        )
        return values[:, :, 0].swapaxes(0, 1)

    def blurred(self, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """`values` [..., names] as the assay would see them."""
        levels = dict(zip(self.outputs, self.noise, strict=True))
        return values + random.normal(size=values.shape) * [levels.get(name, 0) for name in self.names]


def predict_cells(fitted: FittedPopulation, adata: AnnData | None, settings: Settings) -> Result:
    """Cells of the fitted population under each condition or, given data, those cells moved on."""
    if settings.times is None:
        raise BfgrnError("A snapshot model predicts cells at given times. Add times=[...].")
    times, random = np.unique(parse_times(settings.times)), np.random.default_rng(settings.seed)
    count = len(fitted.start) * settings.task.predicted_cells if adata is None else adata.n_obs
    keys_to_lower = "the number of times" + " or task.predicted_cells" * (adata is None)
    require_rows(count * len(times), len(fitted.names), "A prediction", keys_to_lower)
    if adata is None:
        chosen = np.resize(random.permutation(fitted.start.shape[1]), settings.task.predicted_cells)
        cells = np.concatenate(fitted.start[:, chosen])
        origins = np.full(len(cells), fitted.origin)
        condition = np.repeat(np.arange(len(fitted.start)), len(chosen))
        obs = _describe(fitted, condition).assign(cell=np.arange(len(cells)) % len(chosen))
    else:
        fitted, cells, condition = _given_cells(fitted, adata, settings)
        origins = require_times(adata, settings.data)
        obs = users_columns(adata.obs).assign(**{keys.START_ROW: adata.obs_names})

    by_time = np.empty((len(times), len(cells), len(fitted.names)))
    groups = pd.Series(origins).groupby([origins, condition]).indices
    for (origin, q), rows in groups.items():
        by_time[:, rows] = fitted.moved(cells[rows], origin, times, q, random)
    clean = by_time.reshape(-1, len(fitted.names))
    moments = dict.fromkeys(["time", settings.data.time_column], np.repeat(times, len(cells)))
    obs = pd.concat([obs] * len(times), ignore_index=True).assign(**moments).rename(index=str)
    genes = pd.DataFrame(index=fitted.names)
    predicted = AnnData(fitted.blurred(clean, random), obs, genes, layers={keys.NOISE_FREE: clean})
    return Result(
        [
            f"Predicted {len(obs):,} cells at {len(times)} times. X holds them as the assay would see them, and "
            f"layers['{keys.NOISE_FREE}'] without measurement noise."
        ],
        figures={"Predicted populations": partial(draw_cells, predicted)},
        arrays={"predictions.h5ad": predicted},
    )


def _describe(fitted: FittedPopulation, condition: np.ndarray) -> pd.DataFrame:
    """The inputs and the knockout of each cell's condition."""
    system, levels = fitted.system, fitted.inputs[:, 0]
    table = pd.DataFrame(levels[:, : len(system.inputs)], columns=list(system.inputs))
    if system.dosed:
        table["knockout"] = knockout_labels(system, levels)
    return table.iloc[condition]


def _given_cells(
    fitted: FittedPopulation, adata: AnnData, settings: Settings
) -> tuple[FittedPopulation, np.ndarray, np.ndarray]:
    """The model under the query's own inputs and knockouts, its cells [n, G], and each one's condition."""
    check_columns(adata, fitted.system, settings.data)
    condition, levels, knockouts = conditions_of(adata.obs, fitted.system.inputs)
    system, inputs = with_knockouts(fitted.system, levels[:, None], knockouts)
    cells = adata.to_df().set_axis(system.spelled(list(adata.var_names)), axis=1)
    cells = cells.reindex(columns=system.genes).mask(system.knocked_out(inputs[condition, 0]), 0.0)
    if cells.isna().any(axis=None):
        raise BfgrnError(
            f"Moving cells needs every gene in every row, but {listed(cells.columns[cells.isna().any()])} has gaps. "
            "Leave out data.path to predict the fitted population."
        )
    return replace(fitted, system=system, inputs=inputs), cells.to_numpy(float), condition
