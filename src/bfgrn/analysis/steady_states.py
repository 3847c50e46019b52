"""analysis=steady_states"""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bfgrn.dynamics.circuit import Circuit
from bfgrn.dynamics.equilibria import QUIET_ROUNDS, Field, find_equilibria
from bfgrn.dynamics.fates import state_labels
from bfgrn.messages import listed
from bfgrn.report.result import Result
from bfgrn.report.style import colour, literal, panels
from bfgrn.settings import Settings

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
        figures={"Each cell of each steady state": partial(draw_states, circuit, states, stable)},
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
    values = pd.DataFrame(states.mT.reshape(len(states), len(names)), columns=names)
    return pd.concat([pd.DataFrame({"stable": stable}), values], axis=1)


def draw_states(circuit: Circuit, states: np.ndarray, stable: np.ndarray) -> Figure:
    genes = circuit.system.genes
    shown = [genes.index(gene) for gene in circuit.system.fates or genes[:2]]
    figure, (axis,) = panels(size=(5, 3.8))
    for chosen, fill, label in ((~stable, "none", "unstable"), (stable, colour(0), "stable")):
        across = states[chosen][..., shown[0]].ravel()
        upward = states[chosen][..., shown[1]].ravel() if shown[1:] else 0 * across
        axis.plot(
            across,
            upward,
            "o",
            color=colour(0 if label == "stable" else 1),
            markerfacecolor=fill,
            label=label,
        )
    axis.set(xlabel=literal(genes[shown[0]]), ylabel=literal(genes[shown[1]]) if shown[1:] else "")
    axis.legend(frameon=False)
    return figure
