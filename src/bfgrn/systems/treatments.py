"""Apply to some series what the system file and the user say is done to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bfgrn.messages import BfgrnError, suggest
from bfgrn.systems.conditions import Conditions, Level
from bfgrn.systems.system import System


def with_inputs(
    system: System, conditions: Conditions, levels: Mapping[str, Level], series: np.ndarray | bool = True
) -> Conditions:
    for name, level in levels.items():
        system.check_inputs([name], "simulation.inputs")
        conditions = conditions.with_level(system.inputs.index(name), level, series)
    return conditions


def with_named_conditions(system: System, conditions: Conditions, names: np.ndarray) -> Conditions:
    """Each series gets the inputs of the system's condition `names` [N]."""
    for name in np.unique(names).tolist() if system.conditions else ():
        if name not in system.conditions:
            raise BfgrnError(f"The system has no condition '{name}'. {suggest(name, system.conditions)}")
        conditions = with_inputs(system, conditions, system.levels(name), names == name)
    return conditions


def with_steady_starts(system: System, conditions: Conditions, names: np.ndarray) -> Conditions:
    """Call it once all inputs are set. Those that a steady start does not name stay as they are before the start."""
    before, is_settled = conditions.before.copy(), np.zeros(len(conditions), bool)
    for name in np.unique(names).tolist():
        start = system.start_of(name)
        is_settled[series := names == name] = bool(start)
        levels = system.levels(start) if isinstance(start, str) else start if isinstance(start, dict) else {}
        for key, level in levels.items():
            last = level[max(level)] if isinstance(level, Mapping) else level
            before[series, :, system.inputs.index(key)] = last
    return replace(conditions, before=before, is_settled=is_settled)


def with_doses(
    system: System, conditions: Conditions, doses: Mapping[str, np.ndarray | float]
) -> tuple[System, Conditions]:
    """The synthesis of each gene is multiplied by its dose, [N] or one for all, on top of any that it has."""
    if not doses:
        return system, conditions
    system.check_genes(doses, "the knockout")
    dosed = tuple(dict.fromkeys([*system.dosed, *doses]))
    factors = np.ones((len(conditions), len(system.inputs) + len(dosed)))
    for gene, dose in doses.items():
        system.synthesis_of(gene).check(np.asarray(dose))
        factors[:, len(system.inputs) + dosed.index(gene)] = dose
    return system.replace(dosed=dosed), conditions.with_columns(len(dosed) - len(system.dosed), factors)


def with_knockouts(
    system: System, conditions: Conditions, knockouts: Sequence[Sequence[str]]
) -> tuple[System, Conditions]:
    """`knockouts` has the genes that each series lacks."""
    spelled = {genes: system.spelled(genes) for genes in set(map(tuple, knockouts))}
    lacking = [spelled[tuple(genes)] for genes in knockouts]
    doses = {
        gene: np.array([gene not in genes for genes in lacking], float)
        for gene in sorted({gene for genes in spelled.values() for gene in genes})
    }
    return with_doses(system, conditions, doses)
