"""A fitted circuit as an ordinary system file."""

from typing import Any

import numpy as np
import yaml

from bfgrn.messages import BfgrnError, warn
from bfgrn.systems.wiring import Parameters, spell
from bfgrn.topology.experiments import Experiment
from bfgrn.topology.expression import Expression
from bfgrn.topology.refit import FittedCircuit
from bfgrn.topology.sparse_hill import HILL, THRESHOLD

_SCALES = {"none": "the data's own values", "log1p": "log(1 + count)", "lognorm": "log(1 + count per 10,000)"}


def check_names(names: list[str]) -> None:
    if bad := [name for name in names if name == "t" or "`" in name]:
        raise BfgrnError(
            f"An equation cannot hold a gene called '{bad[0]}'. Rename it, or set task.circuit=false."
        )


def system_entries(
    circuit: FittedCircuit, expression: Expression, experiments: list[Experiment]
) -> dict[str, Any]:
    """d(gene)/dt = a / (1 + exp(b − Σ ± w · activate(regulator / K, 3))) − d · gene, on the data's scale."""
    weights, bias, threshold, top, decay = (part.double().numpy() for part in circuit.field)
    columns, count = circuit.columns, len(bias)
    names = [expression.names[at] for at in columns]
    low, span = expression.low[columns], expression.span[columns]
    values, threshold = Parameters(names), np.r_[threshold, np.full(len(names) - count, THRESHOLD)]
    amounts = [
        f"({spell(name)} {'-' if least > 0 else '+'} {_written(abs(least), size)})" if least else spell(name)
        for name, least, size in zip(names, low, span, strict=True)
    ]
    is_used = weights != 0
    terms = {
        at: f"activate({amounts[at]} / {values.add(threshold[at] * span[at], 'K', names[at])}, {HILL})"
        for at in np.flatnonzero(is_used.any(axis=1))
    }
    equations, rates = {}, []
    for at, gene in enumerate(names[:count]):
        exponent = values.add(-bias[at], "b", gene)
        for source in np.flatnonzero(is_used[:, at]):
            weight = values.add(abs(weights[source, at]), "w", names[source], gene)
            exponent += f" {'-' if weights[source, at] > 0 else '+'} {weight} * {terms[source]}"
        rates += [values.add(decay[at] * top[at] * span[at], "a", gene), values.add(decay[at], "d", gene)]
        equations[gene] = f"{rates[-2]} / (1 + exp({exponent})) - {rates[-1]} * {amounts[at]}"

    # An input that is alike in all experiments becomes a parameter, so that the file can be simulated as it is.
    inputs, levels = [], [experiment.levels(expression) for experiment in experiments]
    for at in range(count, len(names)):
        courses = [
            low[at] + span[at] * course[:, columns[at] - len(expression.genes)].astype(float)
            for course in levels
        ]
        if any(np.ptp(course) > 1e-5 * span[at] for course in courses):
            warn(
                f"The input {names[at]} changes over time, but system.yaml holds it at its last level. Edit it there."
            )
        if np.ptp([course[-1] for course in courses]) > 1e-5 * span[at]:
            inputs.append(names[at])
        else:
            values[names[at]] = float(_written(courses[0][-1], span[at]))
    entries = {"equations": equations, "parameters": dict(values), "infer": rates}
    return entries | ({"inputs": inputs} if inputs else {})


def _written(level: float, span: float) -> str:
    """With five digits, and as many more as it takes to place it within `span`."""
    return f"{level:.{5 + int(np.log10(max(abs(level) / span, 1)))}g}"


def system_text(entries: dict[str, Any], is_pseudotime: bool) -> str:
    clock = "pseudotime" if is_pseudotime else entries.get("time_unit", "the data's unit")
    comments = (
        f"Fitted by bfgrn task=topology. Amounts are {_SCALES[entries['transform']]}, and time is in {clock}.",
        "a: fastest production; d: decay; b: resistance to being turned on; K: a regulator's threshold;",
        "w_x_y: the weight of x on y, after a minus if x activates y and after a plus if it inhibits.",
    )
    body = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=10**6)
    return "".join(f"# {line}\n" for line in comments) + body
