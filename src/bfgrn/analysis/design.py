"""analysis=design: which genes and times would fix the parameters best, by their Fisher information."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.data.memory import require_memory
from bfgrn.messages import BfgrnError, listed
from bfgrn.report.design import draw_information
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.solve.ode import solve

AVERAGED_SERIES = 8
UNKNOWN = 10.0  # the relative standard error of a parameter that nothing is known of
MOST_PAIRED = 12


def analyze(circuit: FittedSystem, settings: Settings) -> Result:
    system, names = circuit.system, list(circuit.system.infer)
    if not names:
        raise BfgrnError(
            "The system has nothing to infer, so there is nothing to design for. Add `infer: [a, b]`."
        )
    outputs = [*system.observables, *system.genes]
    count = len(settings.simulation.times or range(settings.simulation.points))
    size = (
        24.0 * count * len(circuit.start[:AVERAGED_SERIES]) * system.cells * len(outputs) * (1 + len(names))
    )
    require_memory(size, f"A design over {count:,} times", "simulation.points")
    origin = circuit.conditions.origin.max()
    usual = (
        np.linspace(origin, circuit.end, settings.simulation.points) if np.isfinite(circuit.end) else [np.inf]
    )
    times = np.unique(np.array(settings.simulation.times or usual, float))
    if not len(times := times[times > origin]):
        raise BfgrnError(f"simulation.times has none after the start, at {origin:g}.")
    roots = _information_roots(circuit, outputs, times, settings.analysis.noise)  # [O, T, R, P]
    known = np.eye(len(names)) / UNKNOWN**2
    if circuit.draws is not None:
        drawn = circuit[:1].plausible_parameters(len(circuit.draws))[1:, 0]
        known = np.linalg.inv(np.atleast_2d(np.cov(np.log(np.abs(drawn)).T)) + 1e-14 * np.eye(len(names)))

    def rows(keys: dict, added: np.ndarray) -> pd.DataFrame:
        variances = np.linalg.inv(known + added).diagonal(axis1=-2, axis2=-1)
        table = pd.DataFrame(np.sqrt(np.abs(variances)), columns=names)
        return pd.concat([pd.DataFrame(keys | {"mean_error": table.mean(axis=1)}), table], axis=1)

    sizes = {1, 2 if len(outputs) <= MOST_PAIRED else 1, len(outputs)}
    sets = [list(chosen) for size in sorted(sizes) for chosen in combinations(range(len(outputs)), size)]
    keys = {
        "genes": [" ".join(outputs[index] for index in chosen) for chosen in sets],
        "count": list(map(len, sets)),
    }
    by_output = _information(roots.reshape(len(outputs), -1, len(names)))
    by_genes = rows(keys, np.array([by_output[chosen].sum(axis=0) for chosen in sets]))
    by_genes = by_genes.sort_values(["count", "mean_error"], ignore_index=True)

    single = roots.reshape(-1, *roots.shape[2:])
    picks = _greedy_picks(single, known, settings.analysis.picks)
    output, step = np.unravel_index(picks, roots.shape[:2])
    plan = rows(
        {"gene": np.array(outputs)[output], "time": times[step]}, _information(single[picks]).cumsum(axis=0)
    )

    best = by_genes.iloc[0]
    first = (f"{row.gene} at t = {row.time:.3g}" for row in plan.head(4).itertuples())
    verdict = [
        f"Of single genes, {best['genes']} tells most: a mean relative standard error of {best['mean_error']:.2%}, "
        f"against {by_genes['mean_error'].iloc[-1]:.2%} for all of them.",
        f"The most telling measurements are, in order: {listed(first)}.",
        f"The errors are those of one new series with a known initial state and noise of {settings.analysis.noise:.0%}"
        + (", added to the fitted data." if circuit.draws is not None else ".")
        + " They hold near the present values of the parameters.",
    ]
    return Result(
        verdict,
        metrics={"mean_error": plan["mean_error"].iloc[-1]},
        tables={"design.csv": plan, "design_genes.csv": by_genes},
        figures={
            "What each measurement tells": partial(
                draw_information, np.square(roots).sum(axis=2), output, outputs, times, names
            )
        },
    )


def _greedy_picks(roots: np.ndarray, known: np.ndarray, count: int) -> list[int]:
    """Each pick among `roots` [n, R, P] lowers the mean error most, given those before it."""
    picks: list[int] = []
    for _ in range(min(count, len(roots))):
        covariance = np.linalg.inv(known + _information(roots[picks]).sum(axis=0))
        # Woodbury's identity: a candidate costs an inverse of R × R, not of P × P.
        gain = roots @ covariance
        fall = (gain * np.linalg.solve(np.eye(roots.shape[1]) + gain @ roots.swapaxes(-1, -2), gain)).sum(
            axis=1
        )
        scores = np.sqrt(np.abs(covariance.diagonal() - fall)).mean(axis=1)
        scores[picks] = np.inf
        picks.append(int(scores.argmin()))
    return picks


def _information(roots: np.ndarray) -> np.ndarray:
    return roots.swapaxes(-1, -2) @ roots


def _information_roots(
    circuit: FittedSystem, outputs: list[str], times: np.ndarray, noise: float
) -> np.ndarray:
    """Square roots [O, T, R, P] of the information in each output at each time, averaged over typical series.

    It is information on the relative changes of the parameters.
    """
    series = circuit[:AVERAGED_SERIES]
    times = np.r_[series.conditions.origin.max(), times]  # the start counts towards the size of an output
    system, conditions, start, values = series.system, series.conditions, series.start, series.parameters
    inputs, count, grid = conditions.initial_inputs, values.shape[1], np.tile(times, (len(start), 1))
    moves = system.start.linearise(0.0, start, values[:, None], inputs).by_parameter * values[:, None, None]
    solution = solve(
        system, conditions, times, start, values, series.scale, directions=(moves.swapaxes(-1, -2), values)
    )
    seen = system.outputs(outputs).linearise(
        grid[..., None], solution.states, values[:, None, None], conditions.at(grid)
    )
    slopes = seen.push(solution.slopes) + (seen.by_parameter * values[:, None, None, None]).swapaxes(-1, -2)
    size = np.sqrt(np.mean(seen.value**2, axis=(0, 1, 2)))
    is_relative = [system.noise_of(name) == "lognormal" for name in outputs]
    slopes /= noise * np.where(is_relative, np.abs(seen.value) + 1e-6 * size, size)[..., None, :] + 1e-300
    by_cell = np.einsum("ntcpo->otncp", slopes[:, 1:]).reshape(len(outputs), len(times) - 1, -1, count)
    # At most P rows, however many cells there are.
    return np.asarray(np.linalg.qr(by_cell / np.sqrt(len(start)), mode="r"))
