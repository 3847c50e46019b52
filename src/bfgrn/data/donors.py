"""Find the donor, animal or sample that a label belongs to.

Its cells resemble each other, so a model that is tested on more of them scores well by knowing the donor alone.
"""

from collections import defaultdict

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.names import find_column, names_clusters, names_samples
from bfgrn.data.roles import as_labels, as_list
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import DataSettings

MOSTLY, WHOLLY = 0.5, 0.85  # of `agreement`


def agreement(groups: np.ndarray, classes: np.ndarray) -> float:
    """How often another cell of its group has a cell's label: 0 as by chance, 1 always. Both are codes from 0."""
    sizes = np.bincount(groups)[groups]
    chance = np.sum(np.square(np.bincount(classes) / len(classes)))
    if 2 * np.count_nonzero(shared := sizes > 1) < len(groups) or chance == 1:
        return 0.0
    pairs = pd.factorize(groups.astype(np.int64) * (int(classes.max()) + 1) + classes)[0]
    same = (np.bincount(pairs)[pairs][shared] - 1) / (sizes[shared] - 1)
    return float((same.mean() - chance) / (1 - chance))


def _lack_classes(groups: np.ndarray, classes: np.ndarray) -> bool:
    """Whether a label is partly the group's, as `ill_T_cell` is: many groups have none of a common class."""
    counts = pd.crosstab(groups, classes).to_numpy()
    expected = np.outer(counts.sum(1), counts.sum(0)) / len(groups)
    absent = expected[(counts == 0) & (expected >= 5)].sum() / len(groups)
    return bool(absent >= 0.2 and len(counts) >= 4 and np.median(np.count_nonzero(counts, axis=0)) >= 2)


def group_by_donor(adata: AnnData, settings: DataSettings) -> None:
    """Fill in `data.group_key`, and its column of `obs`, if the label belongs to what a column names."""
    obs, label = adata.obs, settings.label_key
    if settings.group_key or obs[keys.GIVEN_LABEL].nunique() < 2:
        return
    found = defaultdict(list)
    for name, column in _candidates(adata, settings).items():
        found[_relation(column, obs[keys.GIVEN_LABEL], names_samples(name) and name in obs)].append(name)
    if samples := found["owns"] or found["partly owns"]:
        settings.group_key = name = _coarsest(obs, samples)
        obs[keys.GROUP] = as_labels(obs[name])
        note(
            f"'{label}' goes with '{name}', so the cells of each stay on one side of the split, as with "
            f"data.group_key={name}. To split by cells all the same, set data.ignore={name}."
        )
        if alone := found["one for each class"]:
            warn(f"Each class has its own '{alone[0]}', so the model may have learnt that and not '{label}'.")
    elif not settings.test_fraction and not settings.split_key and not settings.holdout_times:
        return  # nothing is scored
    elif alone := found["one for each class"]:
        raise BfgrnError(
            f"Each class of '{label}' comes from its own '{alone[0]}', so no test can tell the class from the "
            f"sample. Give several samples of each class, or accept that with 'data.ignore=[{listed(alone)}]'."
        )
    elif unclear := found["unclear"]:
        raise BfgrnError(
            f"Cells with the same '{unclear[0]}' have the same '{label}'. If that column names donors or samples, "
            f"set data.group_key={unclear[0]}; if not, as for clusters, set 'data.ignore=[{listed(unclear, 99)}]'."
        )
    elif (
        3 * obs.index.nunique() < len(obs) and _relation(obs.index, obs[keys.GIVEN_LABEL], False) == "unclear"
    ):
        raise BfgrnError(
            f"Rows with the same name have the same '{label}'. If the names are of donors or samples, copy them to "
            "a column for data.group_key; if not, make them unique."
        )
    elif (shared := found["shared"]) and not settings.split_key:
        note(
            f"Cells of one '{shared[0]}' are on both sides of the split. To test on new ones, set data.group_key."
        )


def _candidates(adata: AnnData, settings: DataSettings) -> dict[str, pd.Series]:
    """The columns that are not clusters. A table's numbers under a name such as `ind` were read as a gene."""
    is_dense = isinstance(adata.X, np.ndarray)
    genes = [(index, name) for index, name in enumerate(adata.var_names) if is_dense and names_samples(name)]
    columns = {name: pd.Series(adata.X[:, index]) for index, name in genes} | dict(adata.obs.items())
    skipped = {find_column(name, columns) for name in as_list(settings.ignore) + as_list(settings.label_key)}
    return {
        name: column
        for name, column in columns.items()
        if name not in skipped
        and not name.startswith("bfgrn_")
        and (names_samples(name) or not names_clusters(name))
    }


def _relation(column: pd.Series | pd.Index, labels: pd.Series, is_sample: bool) -> str | None:
    """How a column stands to the labels. `is_sample` tells whether it is named like a sample."""
    groups = pd.factorize(column.astype(str) if column.dtype == object else column)[0]
    given = labels.notna().to_numpy()
    if 2 * np.count_nonzero(known := given & (groups >= 0)) < np.count_nonzero(given):
        return None
    (groups, values), (classes, names) = pd.factorize(groups[known]), pd.factorize(labels[known])
    agrees, is_finer = agreement(groups, classes), len(values) > len(names)
    if not is_sample:
        return "unclear" if agrees >= WHOLLY and is_finer else None
    if agrees >= WHOLLY:
        return "owns" if is_finer else "one for each class"
    if not 1 < len(values) <= len(groups) / 2:
        return None
    return "partly owns" if (is_finer and agrees >= MOSTLY) or _lack_classes(groups, classes) else "shared"


def _coarsest(obs: pd.DataFrame, samples: list[str]) -> str:
    """The column within whose groups those of the others lie."""
    name = min(samples, key=lambda name: obs[name].nunique())
    for other in samples:
        if (obs[name].groupby(obs[other].to_numpy()).nunique() > 1).any():
            raise BfgrnError(
                f"The label goes with both '{name}' and '{other}', and neither lies within the other. Give "
                "data.group_key the one that new cells will differ in."
            )
    return name
