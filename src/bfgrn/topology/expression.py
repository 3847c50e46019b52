"""The measured values on one scale, with the inputs, knockouts and perturbations of each row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.knockouts import knocked_out
from bfgrn.data.matrices import is_far
from bfgrn.data.numbers import to_float
from bfgrn.messages import BfgrnError, listed, note

TOP_QUANTILE = 0.98
COMPONENTS = 30
BASELINE = 0.1  # of a gene's range; a lowest value above this is taken as its baseline


@dataclass
class Expression:
    """n rows of G genes and then I inputs, each scaled to run from 0 to about 1."""

    genes: list[str]
    inputs: list[str]
    values: np.ndarray  # [n, G + I]
    low: np.ndarray  # [G + I]: the data's value is low + span · value
    span: np.ndarray  # [G + I]
    is_measured: np.ndarray  # [n, G]
    is_knocked: np.ndarray  # [n, G]
    perturbation: np.ndarray  # [n]: which unknown perturbation acts until the next row; 0 for none

    @property
    def names(self) -> list[str]:
        return [*self.genes, *self.inputs]

    @property
    def perturbations(self) -> int:
        return int(self.perturbation.max())

    @cached_property
    def coordinates(self) -> np.ndarray:
        """Where cells are compared: the genes, or their leading principal components if there are many."""
        values = np.nan_to_num(self.values[:, : len(self.genes)])
        if min(values.shape) <= 2 * COMPONENTS:
            return values
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            directions = torch.pca_lowrank(torch.from_numpy(values), COMPONENTS)[2]
        return values @ directions.numpy()

    def in_data_units(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.low[columns] + self.span[columns] * self.values[np.ix_(rows, columns)]


def gather_expression(adata: AnnData, inputs: pd.DataFrame) -> Expression:
    """`adata` holds the genes alone, already transformed. Gaps are still NaN in the result."""
    genes = list(adata.var_names)
    values = np.hstack([adata.to_df().to_numpy(float), inputs.to_numpy(float)])
    is_measured, is_knocked = ~np.isnan(values[:, : len(genes)]), knocked_out(adata, genes)
    least, most = np.nan_to_num(np.fmin.reduce(values)), np.nan_to_num(np.fmax.reduce(values))
    is_gene = np.arange(len(least)) < len(genes)
    typical = np.median((most - least)[is_gene & (most > least)])
    ranges = np.where(most > least, most - least, typical)
    # A gene that never comes near 0 has a baseline, on which its Hill terms would be flat. A dose has none.
    has_baseline = np.where(is_gene, least > BASELINE * ranges, is_far(least, ranges) & (most > least))
    low = np.where(has_baseline, least, np.minimum(least, 0))
    if has_baseline[: len(genes)].any():
        note("Some genes never come near 0, so each one's lowest value stands for 'off', also in a knockout.")
    if (low[: len(genes)] < -0.2 * most[: len(genes)]).any():
        note("Some genes go well below 0, so each one's lowest value stands for 'off', also in a knockout.")
    values -= low
    top = np.nan_to_num(pd.DataFrame(values).quantile(TOP_QUANTILE).to_numpy())
    span = np.maximum(top, 0.3 * (most - low))
    span[span == 0] = np.where(is_gene, typical, 1)[span == 0]
    values /= span
    perturbation = _perturbations(adata)
    values[:, : len(genes)][is_knocked] = 0
    return Expression(
        genes, list(inputs), values.astype(np.float32), low, span, is_measured, is_knocked, perturbation
    )


def _perturbations(adata: AnnData) -> np.ndarray:
    if keys.PERTURBATION not in adata.obs:
        return np.zeros(adata.n_obs, dtype=int)
    entries = adata.obs[keys.PERTURBATION].astype(object).fillna("0")
    flags = {entry: {"true": 1, "false": 0}.get(entry.casefold(), to_float(entry)) for entry in set(entries)}
    if strange := sorted(entry for entry, flag in flags.items() if flag not in (0, 1)):
        raise BfgrnError(
            f"The column of data.perturbation_key holds {listed(strange)}. Write 1 where an unknown perturbation "
            "acts and 0 elsewhere; a known stimulus belongs in task.inputs."
        )
    acts = entries.map(flags).to_numpy() == 1
    owners = [key for key in (keys.SERIES, keys.CONDITION) if key in adata.obs]
    series = adata.obs[acts].groupby(owners, observed=True, dropna=False).ngroup() if owners else 0
    numbers = np.zeros(adata.n_obs, dtype=int)
    numbers[acts] = 1 + series
    return numbers
