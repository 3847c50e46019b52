"""analysis=bifurcation"""

import dataclasses
from functools import partial

import numpy as np
import pandas as pd

from bfgrn.analysis.steady_states import state_table
from bfgrn.analysis.tissue_size import scan_tissue_size
from bfgrn.messages import BfgrnError, listed, suggest
from bfgrn.report.result import Result
from bfgrn.report.states import draw_branches
from bfgrn.settings import Settings
from bfgrn.solve.circuit import Circuit
from bfgrn.solve.continuation import Continuation
from bfgrn.solve.equilibria import Field


def analyze(circuit: Circuit, settings: Settings) -> Result:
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

    continuation = Continuation(
        Field(_varying(circuit, name, values[name]), np.array([[low], [high]])), low, high
    )
    continuation.explore(settings.analysis.starts, settings.seed)
    field, special = continuation.field, sorted(continuation.special, key=lambda point: point.value)
    if not continuation.branches:
        raise BfgrnError(
            f"The system has no steady state for {name} from {low:g} to {high:g}. Check its decay terms."
        )
    pieces = []
    for number, branch in enumerate(continuation.branches):
        piece = state_table(circuit, field.unscaled(branch.points[:, :-1]), branch.unstable == 0)
        place = pd.DataFrame({"branch": number, "value": continuation.value(branch.points[:, -1])})
        pieces.append(pd.concat([place, piece], axis=1)[place["value"].between(low, high)])
    points = listed((f"{point.kind} at {point.value:.5g}" for point in special), 20) or "none"
    verdict = [
        f"Followed {len(pieces)} branch(es) of steady states for {name} from {low:g} to {high:g}.",
        f"Special points: {points}.",
    ]
    if not continuation.is_complete:
        verdict.insert(
            0,
            "Some branches were missed or cut short, as one is where it turns back at a kink of min or max. "
            "If the equations have none, narrow analysis.range or raise analysis.starts.",
        )
    return Result(
        verdict,
        trusted=continuation.is_complete,
        metrics={
            "branches": len(pieces),
            "special_points": len(special),
            "complete": continuation.is_complete,
        },
        tables={
            "bifurcations.csv": pd.DataFrame([(p.kind, p.value) for p in special], columns=["kind", "value"]),
            "branches.csv": pd.concat(pieces, ignore_index=True),
        },
        figures={"Steady states along the parameter": partial(draw_branches, continuation, name)},
    )


def _varying(circuit: Circuit, name: str, value: float) -> Circuit:
    """The circuit with `name`, a parameter or an input, as the one parameter of its formulas."""
    system = circuit.system
    kept = [index for index in range(circuit.inputs.shape[-1]) if system.inputs[index : index + 1] != (name,)]
    inputs = tuple(other for other in system.inputs if other != name)
    system = system.replace(infer=(name,), inputs=inputs, parameters=system.parameters | {name: float(value)})
    return dataclasses.replace(circuit, system=system, inputs=circuit.inputs[..., kept])
