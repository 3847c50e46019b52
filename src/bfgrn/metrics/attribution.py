"""Which genes and pathways a classifier relied on, for each class."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from bfgrn.io.priors import Prior

SHOWN = 25  # genes or pathways for each class


def expected_gradients(logits: Callable[[Tensor], Tensor], inputs: Tensor, label: int) -> Tensor:
    """Each gene's share [genes] of the lead of `label` over the average class, in the cells `inputs`.

    These are integrated gradients from the average cell, which is 0, with one point of the path a cell.
    """
    along = (torch.arange(len(inputs), device=inputs.device)[:, None] + 0.5) / len(inputs)
    with torch.enable_grad():
        points = (along * inputs).requires_grad_()
        output = logits(points)
        (gradient,) = torch.autograd.grad((output[:, label] - output.mean(1)).sum(), points)
    return (gradient * inputs).nan_to_num().mean(0)


def attribution_tables(
    shares: np.ndarray, levels: np.ndarray, classes: list[str], genes: list[str], prior: Prior
) -> dict[str, pd.DataFrame]:
    """The top genes and pathways by class. `shares` and the mean inputs `levels` are [classes, genes]."""
    tables = {"gene_attributions.csv": _top(shares, levels, classes, "gene", genes)}
    if prior.membership is not None and prior.pathway_names is not None:
        gene, pathway = prior.membership
        # Over √size, or the largest pathways would lead for every class.
        weights = np.bincount(pathway)[pathway] ** -0.5
        pool = sparse.csr_matrix((weights, (gene, pathway)), shape=(len(genes), len(prior.pathway_names)))
        tables["pathway_attributions.csv"] = _top(
            shares @ pool, levels @ pool, classes, "pathway", prior.pathway_names
        )
    return tables


def _top(
    shares: np.ndarray, levels: np.ndarray, classes: list[str], kind: str, names: list[str]
) -> pd.DataFrame:
    rows = [
        (label, rank + 1, names[index], share[index], "high" if level[index] > 0 else "low")
        for label, share, level in zip(classes, shares, levels, strict=True)
        for rank, index in enumerate(np.argsort(-share, kind="stable")[:SHOWN])
    ]
    table = pd.DataFrame(rows, columns=["class", "rank", kind, "attribution", "expression"])
    # By rank, so that the report's excerpt shows each class.
    return table.sort_values("rank", kind="stable", ignore_index=True)
