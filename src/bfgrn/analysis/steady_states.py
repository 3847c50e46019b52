"""analysis=steady_states"""

from functools import partial

import numpy as np
import pandas as pd

from bfgrn.analysis.fates import state_labels
from bfgrn.messages import listed
from bfgrn.report.result import Result
from bfgrn.report.states import draw_states
from bfgrn.settings import Settings
from bfgrn.solve.circuit import Circuit
from bfgrn.solve.equilibria import QUIET_ROUNDS, Field, find_equilibria

OWN_COLUMNS = ("stable", "leading_eigenvalue", "label", "branch", "value")


def analyze(circuit: Circuit, settings: Settings) -> Result:
    field = Field(circuit)
    found = find_equilibria(field, circuit.system.values(), settings.analysis.starts, settings.seed)
    states, stable = field.unscaled(found.states), found.is_stable
    table = state_table(circuit, states, stable).assign(leading_eigenvalue=found.eigenvalues.real.max(axis=1))
    verdict = [f"Found {len(states)} steady state(s), {stable.sum()} of them stable."]
    if found.is_complete:
        verdict.append(
            f"{QUIET_ROUNDS} more rounds of at least {settings.analysis.starts} starts each found no more."
        )
    else:
        verdict.insert(
            0, "More starts kept finding more states, so the list is incomplete. Raise analysis.starts."
        )
    if labels := state_labels(circuit, states):
        table["label"] = labels
        if len(kinds := table.loc[stable, "label"].value_counts()):
            verdict.append(
                f"The stable ones are: {listed(f'{count} × [{label}]' for label, count in kinds.items())}."
            )
    if field.is_amount:
        verdict.append("No gene can fall below 0 in this system, so negative states were not sought.")
    if not stable.any():
        verdict.append("With no stable state, the system oscillates or grows without limit.")
    return Result(
        verdict,
        trusted=found.is_complete,
        metrics={"states": len(states), "stable": stable.sum(), "complete": found.is_complete},
        tables={
            "steady_states.csv": table.sort_values(
                "stable", ascending=False, kind="stable", ignore_index=True
            )
        },
        figures={"Each cell of each steady state": partial(draw_states, circuit.system, states, stable)},
    )


def state_table(circuit: Circuit, states: np.ndarray, stable: np.ndarray) -> pd.DataFrame:
    """`stable`, then the values of `states` [K, C, G], named `u` or, in a tissue, `u_0`, `u_1`, ..."""
    system = circuit.system
    names = [
        f"{gene}_{cell}" if system.cells > 1 else gene
        for gene in system.genes
        for cell in range(system.cells)
    ]
    names = [f"{name}_gene" if name in OWN_COLUMNS else name for name in names]
    values = pd.DataFrame(states.swapaxes(-1, -2).reshape(len(states), len(names)), columns=names)
    return pd.concat([pd.DataFrame({"stable": stable}), values], axis=1)
