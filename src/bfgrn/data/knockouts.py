"""Which genes each row lacks."""

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn.data.genes import match_names
from bfgrn.data.tracks import knockout_names
from bfgrn.messages import BfgrnError, listed, suggest


def check_knockouts(adata: AnnData, genes: list[str]) -> list[str]:
    """The names in the knockout column, each of which must be among `genes`."""
    names = sorted({name for entry in knockout_names(adata.obs).unique() for name in entry.split()})
    found = match_names(names, genes) >= 0
    if strangers := [name for name, is_found in zip(names, found, strict=True) if not is_found]:
        raise BfgrnError(
            f"data.knockout_key names {listed(strangers)}, which the training data lacks. "
            f"{suggest(strangers[0], genes)} Leave the entry empty, or write WT, for controls."
        )
    return names


def knocked_out(adata: AnnData, genes: list[str]) -> np.ndarray:
    """[n, G]. Knockouts of other genes are passed over."""
    codes, entries = pd.factorize(knockout_names(adata.obs))
    table = np.zeros((len(entries), len(genes) + 1), dtype=bool)
    for row, entry in zip(table, entries, strict=True):
        row[match_names(entry.split(), genes)] = True
    return table[codes, :-1]
