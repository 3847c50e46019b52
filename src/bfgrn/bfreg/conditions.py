"""What forecasts and flows share: conditions, and predictions with one row for each start and time."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.bfreg.base import BFRegTask
from bfgrn.data.names import find_column
from bfgrn.data.transform import Transform
from bfgrn.messages import BfgrnError, listed, suggest, warn
from bfgrn.settings import Settings

NO_CONDITION = "none"


def without_validation(settings: Settings) -> Settings:
    """For a model that trains for a fixed number of steps, and so has no use for validation rows."""
    return replace(settings, data=replace(settings.data, val_fraction=0))


def condition_names(adata: AnnData) -> np.ndarray:
    """The condition of each row. An empty entry is a condition like any other, as for untreated cells."""
    if keys.CONDITION not in adata.obs:
        return np.full(adata.n_obs, NO_CONDITION, dtype=object)
    return adata.obs[keys.CONDITION].astype(object).fillna(NO_CONDITION).to_numpy()


def condition_numbers(adata: AnnData, known: list[str], settings: Settings) -> np.ndarray:
    """Each row's place among the conditions that the model learned, or -1."""
    if keys.CONDITION not in adata.obs:
        if len(known) > 1:
            raise BfgrnError(
                f"The model tells the conditions {listed(known)} apart, but the data has no column "
                f"'{settings.data.condition_key}'. Add it, or name it with data.condition_key."
            )
        return np.zeros(adata.n_obs, dtype=int)
    names = condition_names(adata)
    numbers = pd.Index(known).get_indexer(names)
    if unknown := sorted(set(names[numbers < 0])):
        problem = f"The training rows show no change over time under these conditions: {listed(unknown)}."
        if (numbers < 0).all():
            raise BfgrnError(f"{problem} {suggest(unknown[0], known)}")
        warn(f"{problem} Nothing is predicted for their {(numbers < 0).sum():,} rows.")
    return numbers


def predictions_at(
    task: BFRegTask,
    adata: AnnData,
    settings: Settings,
    rows: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
) -> AnnData:
    """`values` [n, genes] on the model's scale, predicted for `times` [n] from `rows` [n] of `adata`."""
    obs = adata.obs.iloc[rows].copy()
    obs[keys.START_ROW], obs[keys.START_TIME] = obs.index.to_numpy(), obs[keys.TIME]
    obs[find_column(settings.data.time_column, obs.columns) or keys.TIME] = obs[keys.TIME] = times
    obs.index = pd.RangeIndex(len(obs)).astype(str)
    transform = Transform.from_dict(task.blueprint["transform"])
    values = task.rescaling.restore(values.astype(np.float32))
    restored = transform.inverse(adata)(values, rows)
    predictions = AnnData(restored.astype(values.dtype), obs=obs, var=pd.DataFrame(index=task.genes))
    if transform.method != "none":
        predictions.layers[keys.TRANSFORMED] = values
    return predictions
