"""Cells of the fitted population at any time."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.times import parse_times, require_times
from bfgrn.dynamics.matching import check_columns
from bfgrn.dynamics.solver import solve
from bfgrn.dynamics.stepping import march_noisily
from bfgrn.dynamics.system import System
from bfgrn.messages import BfgrnError, listed
from bfgrn.report.populations import draw_cells
from bfgrn.report.result import Result
from bfgrn.settings import Settings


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

    def moved(
        self, cells: np.ndarray, origin: float, times: np.ndarray, condition: int, random: np.random.Generator
    ) -> np.ndarray:
        """The states [T, n, G] at `times` of `cells` [n, G] that set out at `origin`."""
        if times.min() < origin:
            raise BfgrnError(
                f"times has {times.min():g}, but the cells start at {origin:g}. Ask for later ones."
            )
        inputs = np.broadcast_to(self.inputs[condition], (len(cells), *self.inputs.shape[1:]))
        problem = self.system, np.r_[origin, times], cells[:, None], self.system.values(), inputs
        if self.intrinsic_noise.any():
            return np.moveaxis(march_noisily(*problem, self.intrinsic_noise, random)[:, 1:, 0], 0, 1)
        return np.moveaxis(solve(*problem, self.scale, tolerance=1e-6)[:, 1:, 0], 0, 1)

    def values(self, names: list[str], states: np.ndarray, times: np.ndarray, condition: int) -> np.ndarray:
        """The noise-free values [T, n, names] of `states` [T, n, G]."""
        formula = self.system.outputs(names)
        return formula(
            times[:, None, None], states[:, :, None], self.system.values(), self.inputs[condition]
        )[:, :, 0]

    def blurred(self, names: list[str], values: np.ndarray, random: np.random.Generator) -> np.ndarray:
        levels = dict(zip(self.outputs, self.noise, strict=True))
        return values + random.normal(size=values.shape) * [levels.get(name, 0) for name in names]


def predict_cells(fitted: FittedPopulation, adata: AnnData | None, settings: Settings) -> Result:
    """Cells of the fitted population under each condition or, given data, those cells moved on."""
    if settings.times is None:
        raise BfgrnError("A snapshot model predicts cells at given times. Add times=[...].")
    times, random, system = (
        np.unique(parse_times(settings.times)),
        np.random.default_rng(settings.seed),
        fitted.system,
    )
    if adata is None:
        chosen = np.resize(random.permutation(fitted.start.shape[1]), settings.task.predicted_cells)
        batches = [
            (start[chosen], fitted.origin, np.arange(len(chosen)), q) for q, start in enumerate(fitted.start)
        ]
    else:
        batches = _given_cells(fitted, adata, settings)
    names, frames, values = [*system.genes, *system.observables], [], []
    for cells, origin, numbers, condition in batches:
        values.append(
            fitted.values(names, fitted.moved(cells, origin, times, condition, random), times, condition)
        )
        levels = fitted.inputs[condition, 0]
        columns: dict[str, object] = {
            "time": np.repeat(times, len(cells)),
            "cell": np.tile(numbers, len(times)),
        }
        columns |= dict(zip(system.inputs, levels, strict=False))
        if system.dosed:
            columns["knockout"] = ",".join(np.array(system.genes)[system.knocked_out(levels)])
        frames.append(pd.DataFrame(columns))
    clean = np.vstack([part.reshape(-1, len(names)) for part in values])
    obs = pd.concat(frames, ignore_index=True).rename(index=str)
    rows = AnnData(
        fitted.blurred(names, clean, random), obs, pd.DataFrame(index=names), layers={keys.NOISE_FREE: clean}
    )
    return Result(
        [
            f"Predicted {len(obs):,} cells at {len(times)} times. X holds them as the assay would see them, and "
            f"layers['{keys.NOISE_FREE}'] without measurement noise."
        ],
        figures={"Predicted populations": partial(draw_cells, rows)},
        arrays={"predictions.h5ad": rows},
    )


def _given_cells(fitted: FittedPopulation, adata: AnnData, settings: Settings) -> list[tuple]:
    system = fitted.system
    check_columns(adata, system, settings.data)
    cells = (
        adata.to_df().set_axis(system.spelled(list(adata.var_names)), axis=1).reindex(columns=system.genes)
    )
    if len(fitted.inputs) > 1 or cells.isna().any(axis=None):
        raise BfgrnError(
            f"Moving given cells needs a value of each of {listed(system.genes)} in every row, and a model of one "
            "condition. Leave out data.path to predict the fitted population."
        )
    times = require_times(adata, settings.data)
    return [
        (cells.to_numpy(float)[times == time], time, np.flatnonzero(times == time), 0)
        for time in np.unique(times)
    ]
