"""analysis=steady_states"""

from functools import partial

import numpy as np
import pandas as pd

from bfgrn.analysis.fates import state_labels
from bfgrn.analysis.fitted import FittedSystem
from bfgrn.messages import listed
from bfgrn.report.result import Result, Severity
from bfgrn.report.states import draw_states
from bfgrn.settings import Settings
from bfgrn.solve.balance import SMALLEST, Balance
from bfgrn.solve.enclosure import Enclosure
from bfgrn.solve.equilibria import QUIET_ROUNDS, find_equilibria
from bfgrn.systems.system import System

OWN_COLUMNS = ("stable", "leading_eigenvalue", "label", "branch", "value")


def analyze(circuit: FittedSystem, settings: Settings) -> Result:
    balance = Balance(circuit.system, circuit.inputs[0], circuit.start, circuit.scale)
    (found,) = find_equilibria(Enclosure(balance), settings.analysis.starts, settings.seed)
    states, stable = balance.states(found.points), found.is_stable
    leading = found.eigenvalues.real.max(axis=1) if found.eigenvalues.size else np.nan
    leading = np.where(np.abs(leading) < SMALLEST, 0, leading)
    table = state_table(circuit, states, stable).assign(leading_eigenvalue=leading)
    result = Result(
        metrics={"states": len(states), "stable": stable.sum(), "complete": found.is_complete},
        figures={"Each cell of each steady state": partial(draw_states, circuit.system, states, stable)},
    )
    result.say(f"Found {len(states)} steady state(s), {stable.sum()} of them stable.", Severity.ANSWER)
    if found.is_complete:
        result.say("Bounds on the rates prove that there is no other.")
    elif found.doubt:
        result.doubt(f"The list may be incomplete: {found.doubt}.")
    else:
        result.say(
            f"{QUIET_ROUNDS} more rounds of at least {settings.analysis.starts} starts each found no more. That is "
            "evidence and not proof, so complete is 0. Raising analysis.starts gives the proof more time."
        )
    if len(found.thresholds):
        places = state_table(circuit, balance.states(found.thresholds), found.thresholds[:, -1]).drop(
            columns="stable"
        )
        texts = (
            listed(f"{name} = {level:.4g}" for name, level in row.items())
            for _, row in places[:50].iterrows()
        )
        result.say(
            f"The rates jump across 0 near {listed((f'({t})' for t in dict.fromkeys(texts)), 4)}, which is not listed."
        )
    if labels := state_labels(circuit, states):
        table["label"] = labels
        if len(kinds := table.loc[stable, "label"].value_counts()):
            result.say(
                f"The stable ones are: {listed(f'{count} × [{label}]' for label, count in kinds.items())}."
            )
    say_limits(result, balance, circuit.system)
    if not stable.any() and not found.doubt:
        result.say("With no stable state, the system oscillates or grows without limit.")
    result.tables["steady_states.csv"] = table.sort_values(
        "stable", ascending=False, kind="stable", ignore_index=True
    )
    return result


def say_limits(result: Result, balance: Balance, system: System) -> None:
    """Where states were sought."""
    if totals := balance.name_totals():
        result.say(f"This holds for the conserved totals that the start gives: {listed(totals)}.")
    if system.events:
        result.say("The system's events are left out.")
        if totals:
            result.doubt("An event may change a conserved total. Write the total after it under `initial`.")
    if balance.is_amount:
        result.say("No gene can fall below 0 in this system, so negative states were not sought.")


def state_table(circuit: FittedSystem, states: np.ndarray, stable: np.ndarray) -> pd.DataFrame:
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
