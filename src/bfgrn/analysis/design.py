"""analysis=design: which genes and times would fix the parameters best, by their Fisher information."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from bfgrn.dynamics.circuit import Circuit
from bfgrn.dynamics.course import Course
from bfgrn.dynamics.scales import ParameterSpace
from bfgrn.evaluation.information import sensitivities
from bfgrn.messages import BfgrnError, listed
from bfgrn.report.design import draw_information
from bfgrn.report.result import Result
from bfgrn.settings import Settings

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
    times = np.array(settings.simulation.times or np.linspace(*circuit.period, settings.simulation.points))
    times = np.unique(times[times > circuit.period[0]])
    if not len(times):
        raise BfgrnError(f"simulation.times has none after the start, at {circuit.period[0]:g}.")
    information = _information(circuit, outputs, times, settings.analysis.noise)  # [O, T, P, P]
    known = np.eye(len(names)) / UNKNOWN**2
    if circuit.draws is not None:
        known = np.linalg.inv(
            np.atleast_2d(np.cov(np.log(np.abs(circuit.draws)).T)) + 1e-14 * np.eye(len(names))
        )

    def errors(added: np.ndarray) -> np.ndarray:
        return np.sqrt(np.abs(np.linalg.inv(known + added).diagonal(axis1=-2, axis2=-1)))

    def rows(keys: dict, added: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(errors(added), columns=names)
        return pd.concat([pd.DataFrame(keys | {"mean_error": table.mean(axis=1)}), table], axis=1)

    sizes = {1, 2 if len(outputs) <= MOST_PAIRED else 1, len(outputs)}
    sets = [list(chosen) for size in sorted(sizes) for chosen in combinations(range(len(outputs)), size)]
    keys = {
        "genes": [" ".join(outputs[index] for index in chosen) for chosen in sets],
        "count": list(map(len, sets)),
    }
    by_genes = rows(keys, np.array([information[chosen].sum(axis=(0, 1)) for chosen in sets]))
    by_genes = by_genes.sort_values(["count", "mean_error"], ignore_index=True)

    # Greedy: each pick is the measurement that lowers the mean error most, given those before it.
    single = information.reshape(-1, len(names), len(names))
    picks: list[int] = []
    for _ in range(min(settings.analysis.picks, len(single))):
        scores = errors(single[picks].sum(axis=0) + single).mean(axis=1)
        scores[picks] = np.inf
        picks.append(int(scores.argmin()))
    output, step = np.unravel_index(picks, information.shape[:2])
    plan = rows({"gene": np.array(outputs)[output], "time": times[step]}, single[picks].cumsum(axis=0))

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
                draw_information, information.diagonal(0, 2, 3).copy(), output, outputs, times, names
            )
        },
    )


def _information(circuit: Circuit, outputs: list[str], times: np.ndarray, noise: float) -> np.ndarray:
    """On the relative changes of the parameters, from each output at each time, averaged over typical series."""
    system, values = circuit.system, circuit.system.values()
    start, inputs = circuit.start[:AVERAGED_SERIES], circuit.inputs[:AVERAGED_SERIES]
    none, count = np.zeros(0), len(values)
    space = ParameterSpace(
        values, np.ones(count, bool), np.full(count, -np.inf), np.full(count, np.inf), np.zeros(count)
    )
    grid = np.tile(np.r_[circuit.period[0], times], (len(start), 1))
    is_written = np.isin(system.genes, list(system.initial)) & ~system.knocked_out(inputs)
    known, is_free = np.where(is_written, np.nan, start), np.zeros(start.shape, bool)
    course = Course(
        system, outputs, grid, none, inputs, known, is_free, none, circuit.scale, none, 1.0, space
    )
    _, predicted, slopes = sensitivities(course, space.centre, start)
    slopes = slopes[:, 1:] / (noise * np.sqrt(np.mean(predicted**2, axis=(0, 1, 2))) + 1e-300)
    return np.einsum("ntcpo,ntcqo->otpq", slopes, slopes) / len(start)
