"""The figures of docs/solver.md.

OMP_NUM_THREADS=1 python scripts/benchmark_solver.py [amici many tissues overhead]
"""

import logging
from pathlib import Path

import numpy as np
from scipy.integrate import odeint
from timing import run_chosen, timed

from bfgrn.settings import TissueSettings
from bfgrn.solve.ode import solve
from bfgrn.systems.conditions import Conditions
from bfgrn.systems.files import read_system
from bfgrn.systems.system import System

CIRCUITS = Path(__file__).parents[1] / "data" / "circuits"


def relay(genes):
    """A ring in which each gene is activated by the one before and inhibited by the next."""
    equations = {
        f"x{i}": f"a{i} * activate(x{(i - 1) % genes}, 2) * inhibit(x{(i + 1) % genes}, 2) + 0.3 - d{i} * x{i}"
        for i in range(genes)
    }
    names = [f"{kind}{i}" for kind in "ad" for i in range(genes)]
    values = np.random.default_rng(0).uniform(0.6, 1.4, 2 * genes) * np.repeat([3, 1], genes)
    return System(equations, dict(zip(names, values.tolist(), strict=True)), tuple(names))


def binding(genes):
    """A stiff ring: each protein binds the next within 1e-4 of its lifetime, and the complex inhibits a third."""
    count, equations = genes // 2, {}
    flux = [f"(on * x{i} * x{(i + 1) % count} - k{i} * c{i})" for i in range(count)]
    for i in range(count):
        equations[f"x{i}"] = f"a{i} * inhibit(c{(i + 3) % count}, 2) - x{i} - {flux[i]} - {flux[i - 1]}"
        equations[f"c{i}"] = f"{flux[i]} - 0.2 * c{i}"
    names = [f"{kind}{i}" for kind in "ak" for i in range(count)]
    values = np.random.default_rng(0).uniform(0.6, 1.4, genes) * np.repeat([4, 1e4], count)
    return System(equations, dict(zip(names, values.tolist(), strict=True)) | {"on": 1e4}, tuple(names))


def cases():
    """Each with its times and its start [1, C, G]."""
    boehm = read_system(str(CIRCUITS / "boehm.yaml")).with_values(
        np.array([0.027, 15767, 9.8e4, 0.016, 6e-3, 1e-5])
    )
    systems = {
        "toggle": (read_system("toggle"), np.linspace(0, 20, 21)),
        "repressilator": (read_system(str(CIRCUITS / "repressilator.yaml")), np.linspace(0, 30, 61)),
        "six genes": (read_system(str(CIRCUITS / "six_genes.yaml")), np.linspace(0, 20, 21)),
        "four cells": (read_system("stanoev"), np.linspace(0, 50, 21)),
        "relay of 40": (relay(40), np.linspace(0, 20, 21)),
        "Robertson, stiff": (read_system(str(CIRCUITS / "robertson.yaml")), np.r_[0, np.logspace(-4, 5, 19)]),
        "Boehm, stiff": (boehm, np.linspace(0, 240, 17)),
        "binding of 16, stiff": (binding(16), np.linspace(0, 20, 21)),
        "binding of 40, stiff": (binding(40), np.linspace(0, 20, 21)),
    }
    for name, (system, times) in systems.items():
        start = np.random.default_rng(0).random((1, system.cells, len(system.genes)))
        if system.initial:
            start = system.start(0.0, start, system.values(), np.zeros(0))
        yield name, system, times, start


def solver_for(system, times, start, values):
    conditions = Conditions.constant(np.zeros((len(start), system.cells, 0)))
    directions = np.zeros((len(start), system.cells, len(values), len(system.genes))), values

    def run(tolerance):
        found = solve(system, conditions, times, start, values, None, tolerance, directions)
        return found.states.reshape(len(times), -1), found.slopes[0].swapaxes(1, 2).reshape(
            len(times), len(values), -1
        )

    return run


def best_time(function, *arguments):
    """The result, and the least CPU seconds of five rounds."""
    result, once = timed(function, *arguments)
    repeats = int(np.clip(0.01 / max(once, 1e-5), 1, 100))
    rounds = [timed(lambda: [function(*arguments) for _ in range(repeats)])[1] for _ in range(5)]
    return result, min(rounds) / repeats


def times_at(errors, run, error_of, *more):
    """For each of `errors`, the CPU seconds of the cheapest tolerance that reaches it."""
    runs = [best_time(run, tolerance, *more) for tolerance in 10 ** -np.arange(2, 11.1, 0.5)]
    return np.array(
        [
            min((seconds for result, seconds in runs if error_of(result) <= error), default=np.inf)
            for error in errors
        ]
    )


def amici():
    """The error is the largest in any state or sensitivity, as a share of that state's largest value."""
    from peers import amici_solver

    logging.getLogger("amici").setLevel(logging.CRITICAL)
    errors = 1e-3, 1e-5, 1e-7
    print(f"| circuit | states | parameters | {' | '.join(f'ms at {error:g}' for error in errors)} |")
    for name, system, times, start in cases():
        ours, theirs = (
            each(system, times, start, system.values()) for each in (solver_for, amici_solver.solver_for)
        )
        exact = ours(1e-13)
        sizes = np.abs(exact[0]).max(axis=0)

        def error_of(result, exact=exact, sizes=sizes):
            return np.max(
                [np.abs((found - true) / sizes).max() for found, true in zip(result, exact, strict=True)]
            )

        assert error_of(theirs(1e-11, sizes.min())) < 1e-6
        own = times_at(errors, ours, error_of)
        peer = np.min(
            [times_at(errors, theirs, error_of, share * sizes.min()) for share in (1, 0.01)], axis=0
        )
        cells = [f"{1e3 * a:.2f} / {1e3 * b:.2f} = {b / a:.1f}×" for a, b in zip(own, peer, strict=True)]
        print(f"| {name} | {start.size} | {len(system.infer)} | {' | '.join(cells)} |", flush=True)


def many():
    """2,000 series of 24 genes, against odeint on all of them at once."""
    system, times = relay(24), np.linspace(0, 20, 21)
    start, values = np.random.default_rng(0).random((2000, 1, 24)), system.values()
    conditions, (a, d) = Conditions.constant(np.zeros((2000, 1, 0))), values.reshape(2, -1)

    def rates(flat, _):
        x = flat.reshape(-1, 24)
        free = 1 / (1 + x * x)
        return (a * (1 - np.roll(free, 1, axis=1)) * np.roll(free, -1, axis=1) + 0.3 - d * x).ravel()

    def ours(tolerance):
        return solve(system, conditions, times, start, values, tolerance=tolerance).states[:, :, 0]

    def theirs(tolerance):
        found = odeint(rates, start.ravel(), times, rtol=tolerance, atol=tolerance, ml=0, mu=0)
        return found.reshape(len(times), -1, 24).swapaxes(0, 1)

    exact, errors, found = ours(1e-12), (1e-5, 1e-6, 1e-7, 1e-8), []
    for run in (ours, theirs):
        runs = [best_time(run, tolerance) for tolerance in 10.0 ** np.arange(-9, -4)]
        curve = np.log([(np.abs(result - exact).max(), seconds) for result, seconds in runs])
        found.append(np.exp(np.interp(np.log(errors), *curve.T)))
    for error, own, peer in zip(errors, *found, strict=True):
        print(f"at an error of {error:g}: {own:.3f} s / {peer:.3f} s = {peer / own:.1f}×")


def tissues():
    """2,500 cells to t = 50. The first call includes the model's compiling and, if stiff, the sparse pattern."""
    for layout in ("complete", "grid"):
        plain = read_system("stanoev", TissueSettings(cells=2500, layout=layout))
        stiff = plain.replace(
            equations=plain.equations | {"s": plain.equations["s"] + " + 1e4 * (neighbors(s) - s)"}
        )
        start = np.random.default_rng(0).random((1, 2500, 3))
        for name, system in (("plain", plain), ("fast diffusion", stiff)):
            problem = (
                system,
                Conditions.constant(np.zeros((1, 2500, 0))),
                np.arange(51.0),
                start,
                system.values(),
            )
            first, again = (timed(solve, *problem)[1] for _ in range(2))
            print(f"{layout}, {name}: {first:.2f} s at first, then {again:.2f} s", flush=True)


def overhead():
    system = read_system("toggle")
    run = solver_for(system, np.zeros(1), np.ones((1, 1, 2)), system.values())
    run(1e-8)
    print(f"a call that makes no step: {1e6 * best_time(run, 1e-8)[1]:.0f} µs")


if __name__ == "__main__":
    run_chosen(amici, many, tissues, overhead)
