"""analysis=bifurcation"""

from functools import partial

import numpy as np
import pandas as pd

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.analysis.steady_states import say_limits, state_table
from bfgrn.analysis.tissue_size import scan_tissue_size
from bfgrn.messages import BfgrnError, listed, suggest
from bfgrn.report.result import Result, Severity
from bfgrn.report.states import draw_branches
from bfgrn.settings import Settings
from bfgrn.solve.balance import Balance
from bfgrn.solve.continuation import WINDOW, Continuation
from bfgrn.systems.conservation import conserved_totals


def analyze(circuit: FittedSystem, settings: Settings) -> Result:
    name, system = settings.analysis.parameter, circuit.system
    values = system.parameters | dict(zip(system.inputs, circuit.inputs[0, 0], strict=False))
    if name == "cells" and name not in values:
        return scan_tissue_size(circuit, settings)
    if name not in values:
        seen = f"'{name}' is no parameter of the system" if name else "analysis.parameter is not given"
        raise BfgrnError(f"There is nothing to vary: {seen}. {suggest(name or '', [*values, 'cells'])}")
    low, high = sorted(settings.analysis.range or (0.5 * values[name], 1.5 * values[name]))
    if low == high:
        raise BfgrnError(f"The range of {name} is the one value {low:g}. Give analysis.range=[low,high].")

    balance = _varying(circuit, name, low, high)
    continuation = Continuation(balance, settings.analysis.starts, settings.seed)
    special = sorted((point.point[-1], point.kind) for point in continuation.special)
    if not continuation.branches:
        raise BfgrnError(
            f"No steady state was found for {name} from {low:g} to {high:g}"
            + (f": {continuation.doubt}." if continuation.doubt else ". Check the decay terms.")
        )
    pieces = []
    for number, branch in enumerate(continuation.branches):
        piece = state_table(circuit, balance.states(branch.points), branch.unstable == 0)
        place = pd.DataFrame({"branch": number, "value": branch.points[:, -1]})
        pieces.append(pd.concat([place, piece], axis=1)[place["value"].between(low, high)])
    result = Result(
        metrics={
            "branches": len(pieces),
            "special_points": len(special),
            "complete": continuation.is_complete,
        },
        tables={
            "bifurcations.csv": pd.DataFrame(special, columns=["value", "kind"])[["kind", "value"]],
            "branches.csv": pd.concat(pieces, ignore_index=True),
        },
        figures={"Steady states along the parameter": partial(draw_branches, continuation, name)},
    )
    result.say(
        f"Followed {len(pieces)} branch(es) of steady states for {name} from {low:g} to {high:g}.",
        Severity.ANSWER,
    )
    result.say(
        f"Special points: {listed((f'{kind} at {value:.5g}' for value, kind in special), 20) or 'none'}."
    )
    if continuation.is_complete:
        beside = f", unless it lies within {WINDOW:.1%} of one of these points" if special else ""
        result.say(f"Bounds on the rates prove that no branch and no fold is missing{beside}.")
    elif continuation.doubt:
        result.doubt(f"The diagram may be incomplete: {continuation.doubt}.")
    else:
        result.say(
            "Every state that was found lies on these branches. That is evidence and not proof that there is no "
            "other, so complete is 0. Raising analysis.starts gives the proof more time."
        )
    if continuation.skips_mirrors:
        result.say("A branch also stands for the rotations and mirror images of its pattern of cells.")
    say_limits(result, balance, system)
    return result


def _varying(circuit: FittedSystem, name: str, low: float, high: float) -> Balance:
    """With `name`, a parameter or an input, as the one parameter of the formulas."""
    system, inputs = circuit.system, circuit.inputs[0]
    inputs = inputs[:, [system.inputs[at : at + 1] != (name,) for at in range(inputs.shape[1])]]
    system = system.replace(conditions={}, steady_start=False, varies_by={}, events=()).replace(
        infer=(name,),
        inputs=tuple(other for other in system.inputs if other != name),
        parameters=system.parameters | {name: low + (high - low) / np.pi},  # no special value, such as 0 or 1
    )
    if len(conserved_totals(system, inputs)) > len(conserved_totals(system, inputs, [name])):
        raise BfgrnError(
            f"{name} changes the weights of the genes in a conserved total, as a volume does, so it cannot be varied "
            f"here. Sweep analysis=steady_states over parameters.{name} with -m."
        )
    return Balance(system, inputs, circuit.start, circuit.scale, (low, high))
