"""The rows that share their values in some columns."""

from typing import Any

import numpy as np
import pandas as pd


def group_rows(*columns: np.ndarray, among: np.ndarray | None = None) -> dict[Any, np.ndarray]:
    """The row numbers for each value of one column, or each tuple of values of several, in ascending order."""
    rows = np.arange(len(columns[0])) if among is None else among
    places = pd.Series(rows).groupby([column[rows] for column in columns]).indices
    return {key: rows[places[key]] for key in sorted(places)}
