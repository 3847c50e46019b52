"""Boluses and triggered events: sudden changes of the state."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sympy import Expr, S, Symbol

from bfgrn.messages import BfgrnError
from bfgrn.systems.expressions import TIME, truth


@dataclass(frozen=True)
class Jump:
    """In each cell in which `trigger` rises from below 0 to 0 or more, the G genes become `state`."""

    trigger: Expr
    state: tuple[Expr, ...]
    is_timed: bool  # a bolus also acts if its time is the very start


def jumps_of(
    event: Mapping[str, Any], genes: Sequence[Symbol], parse: Callable[[str, str], Expr]
) -> list[Jump]:
    added, assigned = event.get("add", {}), event.get("set", {})
    state = tuple(
        parse(assigned.get(gene.name, f"`{gene.name}`"), "an event")
        + parse(added.get(gene.name, "0"), "an event")
        for gene in genes
    )
    if "when" in event:
        if "==" in event["when"] and not re.search("[<>]", event["when"]):
            raise BfgrnError(
                f"`when: {event['when']}` holds for an instant at most. Use >= or <=, or `at` for a time."
            )
        return [Jump(truth(parse(event["when"], "the trigger of an event")) - S.Half, state, False)]
    return [Jump(TIME - parse(time, "the time of an event"), state, True) for time in event["at"]]
