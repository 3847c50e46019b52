"""Whether the entries of a system file agree with each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from bfgrn.messages import BfgrnError, listed, suggest

if TYPE_CHECKING:
    from bfgrn.systems.system import System


def check_entries(system: System) -> None:
    names = [*system.genes, *(system.parameters.keys() - set(system.infer)), *system.infer, *system.inputs]
    uses = Counter(["t", *names, *system.observables])
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise BfgrnError(
            f"'{repeated[0]}' has two meanings in the system. Genes, parameters, inputs and observables "
            "each need a name of their own, and t is time."
        )
    system.check_genes(system.initial, "initial")
    system.check_genes(system.fates, "fates")
    if system.fates and not len(system.fates) == len(set(system.fates)) == 2:
        raise BfgrnError(f"fates names {listed(system.fates)}. It takes two genes, as in `fates: [u, v]`.")
    system.check_genes(system.dosed, "the knockout")
    system.check_genes(system.synthesis, "synthesis")
    _check_experiments(system)
    for name, (low, high) in system.bounds.items():
        if name not in (*system.parameters, *system.infer):
            raise BfgrnError(f"bounds names '{name}', which is no parameter. {suggest(name, system.infer)}")
        if not low < high:
            raise BfgrnError(f"The bounds of {name} are [{low:g}, {high:g}]. Write [low, high], low first.")


def _check_experiments(system: System) -> None:
    for event in system.events:
        system.check_genes([*event.get("add", ()), *event.get("set", ())], "An event")
    for name in system.conditions:
        system.check_inputs(system.levels(name), f"The condition {name}")
    for start in map(system.start_of, ["", *system.conditions]):
        if isinstance(start, Mapping):
            system.check_inputs(start, "steady_start")
        elif isinstance(start, str) and start not in system.conditions:
            raise BfgrnError(
                f"steady_start names '{start}', which is not under conditions. {suggest(start, system.conditions)} "
                "It also takes inputs, as in `steady_start: {dose: 0}`."
            )
    for name in system.varies_by.keys() - set(system.infer):
        raise BfgrnError(
            f"varies_by names '{name}', which is not under infer. A known value that differs belongs under inputs."
        )
    outputs, shared = system.names, [name for group in system.shared_noise for name in group]
    for name in (*(system.noise if isinstance(system.noise, dict) else ()), *shared):
        if name not in outputs or shared.count(name) > 1:
            raise BfgrnError(
                f"The noise of '{name}' is given twice, or it is no gene or observable. {suggest(name, outputs)}"
            )
