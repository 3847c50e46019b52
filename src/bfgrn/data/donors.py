"""Find the donor, animal or sample that a label belongs to.

Its cells resemble each other, so a model that is tested on more of them scores well by knowing the donor alone.
"""

import numpy as np
import pandas as pd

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


def group_by_donor(obs: pd.DataFrame, settings: DataSettings) -> None:
    """Fill in `data.group_key`, and its column of `obs`, if the label belongs to what a column names."""
    if settings.group_key:
        return
    label = settings.label_key
    given = obs[keys.GIVEN_LABEL].notna().to_numpy()
    classes, names = pd.factorize(obs[keys.GIVEN_LABEL][given])
    skipped = {find_column(name, obs.columns) for name in as_list(settings.ignore) + as_list(label)}
    samples, alone, unclear, shared = {}, [], [], []
    for name, column in obs.items():
        is_sample = names_samples(name)
        if name in skipped or name.startswith("bfgrn_") or (names_clusters(name) and not is_sample):
            continue
        groups, values = pd.factorize(column[given].astype(str) if column.dtype == object else column[given])
        if len(values) < 2 or (groups < 0).mean() > 0.5:
            continue
        agrees = agreement(groups[groups >= 0], classes[groups >= 0])
        if len(values) > len(names) and is_sample and agrees >= MOSTLY:
            samples[name] = len(values)
        elif agrees >= WHOLLY and is_sample:
            alone.append(name)
        elif agrees >= WHOLLY and len(values) > len(names):
            unclear.append(name)
        elif is_sample and 2 * len(values) <= len(groups):
            shared.append(name)
    if samples:
        settings.group_key = name = min(samples, key=samples.__getitem__)
        obs[keys.GROUP] = as_labels(obs[name])
        note(
            f"'{label}' belongs to '{name}', so the cells of each stay on one side of the split, as with "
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
    elif shared and not settings.split_key:
        note(
            f"Cells of one '{shared[0]}' are on both sides of the split. To test on new ones, set data.group_key."
        )
