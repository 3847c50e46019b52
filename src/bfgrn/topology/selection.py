"""Choose the circuit among the strong edges."""

import numpy as np
import pandas as pd

from bfgrn.io.networks import is_strong

MOST_REGULATORS = 5  # of one gene


def choose_circuit(
    edges: pd.DataFrame, genes: list[str], around: np.ndarray, size: int
) -> tuple[list[str], pd.DataFrame]:
    """The circuit's genes, and the strong edges into them from one another and from inputs."""
    strong = edges[is_strong(edges)].groupby("target").head(MOST_REGULATORS)
    among = strong[strong["source"].isin(genes)]
    chosen = {genes[at] for at in around} or (set(genes) if len(genes) <= size else {edges["target"].iloc[0]})
    while len(chosen) < size:
        is_in = among[["source", "target"]].isin(chosen)
        joining = among[is_in["source"] != is_in["target"]]
        if joining.empty and not len(around):
            joining = among[~is_in["target"]]
        if joining.empty:
            break
        # The neighbours of the named genes come first; after them, the best edge that leads outwards.
        is_near = joining[["source", "target"]].isin([genes[at] for at in around]).any(axis=1)
        best = joining.iloc[is_near.argmax()]
        chosen.add(best["source"] if best["target"] in chosen else best["target"])
    is_input = ~strong["source"].isin(genes)
    is_inside = strong["target"].isin(chosen) & (strong["source"].isin(chosen) | is_input)
    return [gene for gene in genes if gene in chosen], strong[is_inside]
