"""A fitted circuit as an ordinary system file."""

from typing import Any

import numpy as np
import yaml

from bfgrn.messages import BfgrnError, warn
from bfgrn.systems.wiring import spell
from bfgrn.topology.experiments import Experiment
from bfgrn.topology.expression import Expression
from bfgrn.topology.refit import FittedCircuit

_SCALES = {"none": "the data's own values", "log1p": "log(1 + count)", "lognorm": "log(1 + count per 10,000)"}


def check_names(names: list[str]) -> None:
    if bad := [name for name in names if name == "t" or "`" in name]:
        raise BfgrnError(
            f"An equation cannot hold a gene called '{bad[0]}'. Rename it, or set task.circuit=false."
        )


def system_entries(
    fitted: FittedCircuit, expression: Expression, experiments: list[Experiment]
) -> dict[str, Any]:
    """The entries of a system file, on the data's scale."""
    columns, count = fitted.columns, len(fitted.circuit.bias)
    names = [expression.names[at] for at in columns]
    low, span = expression.low[columns], expression.span[columns]
    amounts = [
        f"({spell(name)} {'-' if least > 0 else '+'} {_written(abs(least), size)})" if least else spell(name)
        for name, least, size in zip(names, low, span, strict=True)
    ]
    entries = fitted.circuit.entries(names, amounts, span)

    # An input that is alike in all experiments becomes a parameter, so that the file can be simulated as it is.
    levels = [experiment.levels(expression) for experiment in experiments]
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
            entries.setdefault("inputs", []).append(names[at])
        else:
            entries["parameters"][names[at]] = float(_written(courses[0][-1], span[at]))
    return entries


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
