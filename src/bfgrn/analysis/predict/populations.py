"""Cells of the fitted population at any time."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.analysis.fitted import FittedSystem
from bfgrn.data.memory import require_rows
from bfgrn.data.populations import conditions_of
from bfgrn.data.times import require_times, wanted_times
from bfgrn.estimate.experiments import check_columns
from bfgrn.io.writing import users_columns
from bfgrn.messages import BfgrnError, listed
from bfgrn.report.populations import draw_cells
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.treatments import with_knockouts

TOLERANCE = 1e-6


def predict_cells(fitted: FittedSystem, adata: AnnData | None, settings: Settings) -> Result:
    """Cells of the fitted population under each condition or, given data, those cells moved on."""
    if (times := wanted_times(settings.times, steady=True)) is None:
        raise BfgrnError("A snapshot model predicts cells at given times. Add times=[...].")
    random, system, each = np.random.default_rng(settings.seed), fitted.system, settings.task.predicted_cells
    kept = np.arange(len(fitted.start)).reshape(-1, fitted.blueprint["start"].shape[1])  # by condition
    count = len(kept) * each if adata is None else adata.n_obs
    keys_to_lower = "the number of times" + " or task.predicted_cells" * (adata is None)
    require_rows(count * len(times), len(system.names), "A prediction", keys_to_lower)
    if adata is None:
        fitted = fitted[kept[:, np.resize(random.permutation(kept.shape[1]), each)].ravel()]
        obs = pd.DataFrame({"knockout": fitted.knockouts()} if system.dosed else {}).assign(
            cell=np.arange(count) % each
        )
    else:
        fitted = _given_cells(fitted, adata, settings)
        obs = users_columns(adata.obs).assign(**{keys.START_ROW: adata.obs_names})
    fitted.check_times(times)

    clean = fitted.simulate(times, TOLERANCE, random)[:, :, 0].swapaxes(0, 1).reshape(-1, len(system.names))
    levels = fitted.conditions.at(np.tile(times, (count, 1)))[:, :, 0].T.reshape(-1, len(clean))
    columns = dict(zip(system.inputs, levels, strict=False))
    columns |= dict.fromkeys(["time", settings.data.time_column], np.repeat(times, count))
    obs = pd.concat([obs] * len(times), ignore_index=True).assign(**columns).rename(index=str)
    noise = dict(zip(fitted.blueprint["outputs"], fitted.blueprint["noise"], strict=True))
    measured = clean + random.normal(size=clean.shape) * [noise.get(name, 0) for name in system.names]
    predicted = AnnData(measured, obs, pd.DataFrame(index=system.names), layers={keys.NOISE_FREE: clean})
    return Result(
        [
            f"Predicted {len(obs):,} cells at {len(times)} times. X holds them as the assay would see them, and "
            f"layers['{keys.NOISE_FREE}'] without measurement noise."
        ],
        figures={"Predicted populations": partial(draw_cells, predicted)},
        arrays={"predictions.h5ad": predicted},
    )


def _given_cells(fitted: FittedSystem, adata: AnnData, settings: Settings) -> FittedSystem:
    """The query's cells, each from its own time, and under its own inputs and knockouts."""
    check_columns(adata, fitted.system, settings.data)
    condition, levels, knockouts = conditions_of(adata.obs, fitted.system.inputs)
    system, conditions = with_knockouts(
        fitted.system.replace(dosed=()), Conditions.constant(levels[:, None]), knockouts
    )
    conditions = Conditions.constant(conditions.before[condition], require_times(adata, settings.data))
    cells = (
        adata.to_df().set_axis(system.spelled(list(adata.var_names)), axis=1).reindex(columns=system.genes)
    )
    start, labels = cells.to_numpy(float)[:, None], pd.DataFrame(index=range(len(cells)))
    given = replace(
        fitted, system=system.replace(initial={}), conditions=conditions, start=start, labels=labels
    ).restarted()
    if (has_gaps := np.isnan(given.start).any(axis=(0, 1))).any():
        raise BfgrnError(
            f"Moving cells needs every gene in every row, but {listed(cells.columns[has_gaps])} has gaps. "
            "Leave out data.path to predict the fitted population."
        )
    return given
