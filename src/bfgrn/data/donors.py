"""Find the donor, animal or sample that a label belongs to.

Its cells resemble each other, so a model that is tested on more of them scores well by knowing the donor alone.
"""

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
    if settings.group_key:
        return
    obs, label = adata.obs, settings.label_key
    given = obs[keys.GIVEN_LABEL].notna().to_numpy()
    classes, names = pd.factorize(obs[keys.GIVEN_LABEL][given])
    skipped = {find_column(name, obs.columns) for name in as_list(settings.ignore) + as_list(label)}
    samples, alone, unclear, shared = {}, [], [], []
    # A table's column of numbers that may be a gene or a sample was read as a gene.
    genes = {
        name: pd.Series(adata.X[:, index])
        for index, name in enumerate(adata.var_names)
        if isinstance(adata.X, np.ndarray) and names_samples(name)
    }
    for name, column in (genes | dict(obs.items())).items():
        is_sample = names_samples(name) and name in obs
        if name in skipped or name.startswith("bfgrn_") or (names_clusters(name) and not is_sample):
            continue
        groups, values = pd.factorize(column[given].astype(str) if column.dtype == object else column[given])
        if len(values) < 2 or (groups < 0).mean() > 0.5:
            continue
        pairs = groups[groups >= 0], classes[groups >= 0]
        agrees, is_finer, is_shared = (
            agreement(*pairs),
            len(values) > len(names),
            2 * len(values) <= len(groups),
        )
        if is_sample and ((is_finer and agrees >= MOSTLY) or (is_shared and _lack_classes(*pairs))):
            samples[name] = len(values)
        elif agrees >= WHOLLY and is_sample:
            alone.append(name)
        elif agrees >= WHOLLY and is_finer:
            unclear.append(name)
        elif is_sample and is_shared:
            shared.append(name)
    if samples:
        settings.group_key = name = min(samples, key=samples.__getitem__)
        obs[keys.GROUP] = as_labels(obs[name])
        note(
            f"'{label}' goes with '{name}', so the cells of each stay on one side of the split, as with "
            f"data.group_key={name}. To split by cells all the same, set data.ignore={name}."
        )
        if alone:
            warn(f"Each class has its own '{alone[0]}', so the model may have learnt that and not '{label}'.")
    elif not settings.test_fraction and not settings.split_key and not settings.holdout_times:
        return  # nothing is scored
    elif alone:
        raise BfgrnError(
            f"Each class of '{label}' comes from its own '{alone[0]}', so no test can tell the class from the "
            f"sample. Give several samples of each class, or accept that with 'data.ignore=[{listed(alone)}]'."
        )
    elif unclear:
        raise BfgrnError(
            f"Cells with the same '{unclear[0]}' have the same '{label}'. If that column names donors or samples, "
            f"set data.group_key={unclear[0]}; if not, as for clusters, set 'data.ignore=[{listed(unclear, 99)}]'."
        )
    elif (
        (rows := pd.factorize(obs.index[given])[0]).max() >= len(names)
        and 3 * rows.max() < len(rows)
        and agreement(rows, classes) >= WHOLLY
    ):
        raise BfgrnError(
            f"Rows with the same name have the same '{label}'. If the names are of donors or samples, copy them to "
            "a column for data.group_key; if not, make them unique."
        )
    elif shared and not settings.split_key:
        note(
            f"Cells of one '{shared[0]}' are on both sides of the split. To test on new ones, set data.group_key."
        )
