"""analysis=design: which genes and times would fix the parameters best, by their Fisher information."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from bfgrn.data.memory import require_memory
from bfgrn.estimate.information import sensitivities
from bfgrn.estimate.problem import Course
from bfgrn.estimate.scales import ParameterSpace
from bfgrn.messages import BfgrnError, listed
from bfgrn.report.design import draw_information
from bfgrn.report.result import Result
from bfgrn.settings import Settings
from bfgrn.solve.circuit import Circuit

AVERAGED_SERIES = 8
UNKNOWN = 10.0  # the relative standard error of a parameter that nothing is known of
MOST_PAIRED = 12


def analyze(circuit: Circuit, settings: Settings) -> Result:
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
    times = np.array(settings.simulation.times or np.linspace(*circuit.period, settings.simulation.points))
    times = np.unique(times[times > circuit.period[0]])
    if not len(times):
        raise BfgrnError(f"simulation.times has none after the start, at {circuit.period[0]:g}.")
    roots = _information_roots(circuit, outputs, times, settings.analysis.noise)  # [O, T, R, P]
    known = np.eye(len(names)) / UNKNOWN**2
    if circuit.draws is not None:
        known = np.linalg.inv(
            np.atleast_2d(np.cov(np.log(np.abs(circuit.draws)).T)) + 1e-14 * np.eye(len(names))
        )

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


def _information_roots(circuit: Circuit, outputs: list[str], times: np.ndarray, noise: float) -> np.ndarray:
    """Square roots [O, T, R, P] of the information in each output at each time, averaged over typical series.

    It is information on the relative changes of the parameters.
    """
    system, values = circuit.system, circuit.system.values()
    start, inputs = circuit.start[:AVERAGED_SERIES], circuit.inputs[:AVERAGED_SERIES]
    none, count = np.zeros(0), len(values)
    space = ParameterSpace(
        values, np.ones(count, bool), np.full(count, -np.inf), np.full(count, np.inf), *np.zeros((2, count))
    )
    grid = np.tile(np.r_[circuit.period[0], times], (len(start), 1))
    is_written = np.isin(system.genes, list(system.initial)) & ~system.knocked_out(inputs)
    known, is_free = np.where(is_written, np.nan, start), np.zeros(start.shape, bool)
    course = Course(
        system, outputs, grid, none, inputs, known, is_free, none, circuit.scale, none, 1.0, space
    )
    _, predicted, slopes = sensitivities(course, space.centre, start)
    slopes = slopes[:, 1:] / (noise * np.sqrt(np.mean(predicted**2, axis=(0, 1, 2))) + 1e-300)
    by_cell = np.einsum("ntcpo->otncp", slopes).reshape(len(outputs), len(times), -1, count)
    # At most P rows, however many cells there are.
    return np.asarray(np.linalg.qr(by_cell / np.sqrt(len(start)), mode="r"))
