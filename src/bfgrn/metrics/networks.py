"""A ranking of edges against a reference network, beside rankings that need no model."""

import numpy as np
import pandas as pd

MEASURES = ["auprc", "auroc", "early_precision"]


def ranking_scores(present: np.ndarray, scores: np.ndarray) -> list[float]:
    """AUPRC as average precision, AUROC, and the precision among as many top pairs as there are true edges."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    count = present.sum()
    cut = np.partition(scores, -count)[-count]
    # Pairs that tie at the cut share its remaining places.
    hits = present[scores > cut].sum() + (count - (scores > cut).sum()) * present[scores == cut].mean()
    return [average_precision_score(present, scores), roc_auc_score(present, scores), hits / count]


def label_pairs(edges: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """`edges` with `present` and `true_sign`. If the reference lists non-edges, only the pairs that it lists."""
    reference = reference.rename(columns={"sign": "true_sign"}).astype({"present": float})
    labelled = edges.merge(reference, "left" if reference["present"].all() else "inner", ["source", "target"])
    return labelled.assign(present=labelled["present"] == 1)


def plain_rankings(pairs: pd.DataFrame, values: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
    """Scores of `pairs` by chance, absolute correlation and the target's variance, from `values` [n, names]."""
    source, target = (pd.Index(names).get_indexer(pairs[end]) for end in ("source", "target"))
    centred = values - values.mean(axis=0)
    variance = np.square(centred).mean(axis=0)
    centred /= np.sqrt(len(values) * variance) + 1e-30
    sources, place = np.unique(source, return_inverse=True)
    correlation = (centred[:, sources].T @ centred)[place, target]
    return {
        "chance": np.zeros(len(pairs)),
        "correlation": np.abs(correlation).round(6),
        "variance": variance[target],
    }


def compare_rankings(pairs: pd.DataFrame, others: dict[str, np.ndarray]) -> pd.DataFrame:
    """A row for each ranking: on all `pairs`, and on those that the prior did not list, if there is one."""
    present, rankings = pairs["present"].to_numpy(), {"bfgrn": pairs["score"].to_numpy(), **others}
    subsets = {"all": np.ones(len(pairs), dtype=bool)}
    if pairs["in_prior"].any():
        subsets["outside_prior"] = ~pairs["in_prior"].to_numpy()
        rankings["prior"] = pairs["in_prior"].to_numpy(float)
    rows = [
        [subset, name, *ranking_scores(present[mask], scores[mask]), mask.sum(), present[mask].sum()]
        for subset, mask in subsets.items()
        for name, scores in rankings.items()
        if 0 < present[mask].sum() < mask.sum() and (subset, name) != ("outside_prior", "prior")
    ]
    return pd.DataFrame(rows, columns=["pairs", "ranking", *MEASURES, "scored", "true_edges"])


def auroc_scatter(true: int, false: int) -> float:
    """The standard deviation of the AUROC of random rankings (Mann and Whitney)."""
    return float(np.sqrt((true + false + 1) / (12 * true * false)))
