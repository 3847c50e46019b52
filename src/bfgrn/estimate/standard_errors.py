"""The standard errors that a table gives beside its measurements, in columns such as `gfp_se`."""

import numpy as np
import pandas as pd

from bfgrn.data.names import plain_name
from bfgrn.data.tracks import Tracks, input_column
from bfgrn.messages import BfgrnError, note, warn
from bfgrn.systems.system import System


def error_columns(system: System) -> dict[str, str]:
    """The output that each possible column belongs to."""
    outputs = system.names
    taken = {plain_name(name) for name in (*outputs, *system.inputs)}
    columns = {f"{name}_{suffix}": name for name in outputs for suffix in ("se", "sem")}
    return {column: name for column, name in columns.items() if plain_name(column) not in taken}


def standard_errors(obs: pd.DataFrame, system: System, tracks: Tracks, values: np.ndarray) -> np.ndarray:
    """[N, T, C, columns], for the `values` of `tracks` that are fitted; NaN throughout a column that has none."""
    errors = np.full(values.shape, np.nan)
    for column, name in error_columns(system).items():
        if column not in obs or name not in tracks.columns:
            continue
        index, given = tracks.columns.index(name), tracks.gridded(input_column(obs, column))
        is_fitted = np.isfinite(values[..., index])
        is_usable = is_fitted & (given > 0) & np.isfinite(given)
        if (given < 0).any() or (is_fitted.any() and not is_usable.any()):
            raise BfgrnError(
                f"The column '{column}' should hold the standard errors of {name}, as numbers above 0."
            )
        if not is_fitted.any():
            continue
        if lacking := (is_fitted & ~is_usable).sum():
            warn(f"'{column}' is empty or 0 for {lacking} values, which are given its median.")
        errors[..., index] = np.where(is_usable, given, np.median(given[is_usable]))
        note(f"The values of {name} are weighted by their standard errors in '{column}'.")
    return errors
