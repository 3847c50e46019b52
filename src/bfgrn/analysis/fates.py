"""Names for the states of cells with two rival fate genes (Mircea et al., section 2.1.2)."""

import numpy as np

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.messages import BfgrnError
from bfgrn.solve.balance import Balance
from bfgrn.solve.enclosure import Enclosure
from bfgrn.solve.equilibria import find_equilibria

PRIMED = "mlp"  # multilineage primed
ALIKE = 0.1


def primed_state(circuit: FittedSystem) -> np.ndarray | None:
    """[G]: the steady state of one cell alone; of several, the middle one by the ratio of the fate genes."""
    if not circuit.system.fates:
        return None
    try:
        alone = Balance(
            circuit.system.replace(tissue=None), circuit.inputs[0, :1], circuit.start[:, :1], circuit.scale
        )
        states = alone.states(find_equilibria(Enclosure(alone), starts=64, seed=0)[0].points)[:, 0]
    except BfgrnError:  # a lone cell has no states to name others by
        return None
    first, second = states[:, _fate_columns(circuit)].T
    return states[np.argsort(np.arctan2(first, second))[len(states) // 2]] if len(states) else None


def cell_fates(circuit: FittedSystem, primed: np.ndarray, states: np.ndarray) -> np.ndarray:
    """A label [..., C] for each cell of `states` [..., C, G]. A tissue is primed only if all its cells are."""
    first, second = _fate_columns(circuit)
    is_primed = (np.abs(states - primed) <= ALIKE * np.abs(primed)).all(axis=(-2, -1))
    leans_first = states[..., first] * primed[second] > states[..., second] * primed[first]
    names = [f"{gene}-high" for gene in circuit.system.fates]
    return np.where(is_primed[..., None], PRIMED, np.where(leans_first, *names))


def state_labels(circuit: FittedSystem, states: np.ndarray) -> list[str] | None:
    """Such as `mlp` or `1 u-high, 3 v-high` for each of `states` [K, C, G]; None without fate genes."""
    if (primed := primed_state(circuit)) is None:
        return None
    labels = []
    for cells in cell_fates(circuit, primed, states):
        names, counts = np.unique(cells, return_counts=True)
        is_plain = len(cells) == 1 or names[0] == PRIMED
        labels.append(
            str(names[0])
            if is_plain
            else ", ".join(f"{n} {name}" for n, name in zip(counts, names, strict=True))
        )
    return labels


def _fate_columns(circuit: FittedSystem) -> list[int]:
    return [circuit.system.genes.index(gene) for gene in circuit.system.fates]
