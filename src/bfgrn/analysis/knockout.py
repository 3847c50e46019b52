"""analysis=knockout: the circuit as it is, and with the synthesis of some genes multiplied by a dose."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bfgrn.analysis.changes import dosed_with
from bfgrn.analysis.fates import cell_fates, primed_state
from bfgrn.analysis.fitted import FittedSystem
from bfgrn.data.roles import as_list
from bfgrn.messages import BfgrnError, listed
from bfgrn.report.knockouts import CONDITIONS, draw_effects, draw_fates
from bfgrn.report.result import Result
from bfgrn.settings import Settings

POINTS = 61
MOST_CELLS = 256
DRAWS = 80
MOST_END_STATES = 6


def analyze(circuit: FittedSystem, settings: Settings) -> Result:
    genes, dose = circuit.system.spelled(as_list(settings.analysis.genes)), settings.analysis.dose
    if not genes:
        raise BfgrnError(
            f"No gene was named. Add analysis.genes=[...] with some of: {listed(circuit.system.genes)}."
        )
    circuit.system.check_genes(genes, "analysis.genes")
    origin = circuit.conditions.origin.min()
    end = circuit.end if settings.analysis.end is None else settings.analysis.end
    if end <= origin:
        raise BfgrnError(f"analysis.end={end:g} is not after the start, at {origin:g}.")
    times = np.linspace(origin, end, POINTS) if np.isfinite(end) else np.array([end])
    before, after = (_courses(circuit, times, genes, level) for level in (1.0, dose))
    means, ends = map(np.array, zip(before, after, strict=True))

    names = circuit.system.genes
    courses = _with_bands(means, {"condition": list(CONDITIONS), "time": times, "gene": names}, "mean")
    change = _with_bands(
        (means[1:, :, -1] - means[:1, :, -1]), {"condition": ["after"], "gene": names}, "change"
    )
    effects = pd.DataFrame({"gene": names, "before": means[0, 0, -1], "after": means[1, 0, -1]}).join(
        change[["change", "low", "high"]]
    )
    action = "Knocking out" if dose == 0 else f"Multiplying by {dose:g} the synthesis of"
    largest = effects.iloc[np.argsort(-np.abs(effects["change"].to_numpy()) / circuit.scale, kind="stable")]
    moves = (f"{row.gene} {row.before:.3g} → {row.after:.3g}" for row in largest.itertuples())
    result = Result([f"{action} {listed(genes)} changes the means at t = {end:g}: {listed(moves)}."])
    if dose:
        scaled = (f"{circuit.system.synthesis_of(gene).text} for {gene}" for gene in genes)
        result.say(
            f"These terms count as synthesis, and `synthesis` in the system file changes them: {listed(scaled)}."
        )
    result.tables = {"knockout.csv": effects, "trajectories.csv": courses}
    if len(times) > 1:
        result.figures = {
            "Mean courses before and after": partial(draw_effects, courses, list(largest["gene"]))
        }

    if (fates := _fates(circuit, ends)) is not None:
        labels = np.unique(fates[:, 0])
        shares = (fates[..., None] == labels).mean(axis=(2, 3))
        result.tables["fates.csv"] = table = _with_bands(
            shares, {"condition": list(CONDITIONS), "fate": labels}, "fraction"
        )
        shifts = (f"{label} {shares[0, 0, k]:.0%} → {shares[1, 0, k]:.0%}" for k, label in enumerate(labels))
        result.say(f"Fates of {fates[0, 0].size} simulated cells: {'; '.join(shifts)}.")
        result.figures["Fate fractions"] = partial(draw_fates, table)
    result.say(
        "The parameters are taken as exact, so there are no bands."
        if circuit.draws is None
        else "The 95% bands hold the uncertainty of the fitted parameters, not that of the equations or initial states."
    )
    return result


def _courses(
    circuit: FittedSystem, times: np.ndarray, genes: list[str], dose: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mean courses [1 + draws, T, G] and end states [1 + draws, N, C, G]: of the estimates, then of each draw."""
    series = circuit[: max(MOST_CELLS // circuit.system.cells, 1)]
    # Series that were first measured later start with the rest, so that all have a course from then on.
    since = series.conditions.since.copy()
    since[:, 0] = since[:, 0].min()
    series = dosed_with(replace(series, conditions=replace(series.conditions, since=since)), genes, dose)
    means, ends = [], []
    for parameters in series.plausible_parameters(DRAWS):
        states = series.restarted(parameters).states(times, 1e-6, parameters)
        means.append(states.mean(axis=(0, 2)))
        ends.append(states[:, -1].copy())  # a view would keep every time of every draw in memory
    return np.array(means), np.array(ends)


def _fates(circuit: FittedSystem, ends: np.ndarray) -> np.ndarray | None:
    """A label for each cell of `ends` [2, draws, N, C, G], or None if they fall into no few groups."""
    if not circuit.system.is_forced and (primed := primed_state(circuit)) is not None:
        return cell_fates(circuit, primed, ends)
    # With no fate genes, an end state is named after the genes that are high in it. Where the intact cells
    # split, they alone set what is high, so that different knockouts share their names.
    spread = np.ptp(ends[:, 0], axis=(1, 2)) > 0.5 * circuit.scale
    own, splits = (ends[0, 0], spread[0]) if spread[0].any() else (np.concatenate(ends[:, 0]), spread[1])
    middle = (own.min(axis=(0, 1)) + own.max(axis=(0, 1))) / 2
    patterns, which = np.unique(
        (ends > middle)[..., splits].reshape(ends[..., 0].size, splits.sum()), axis=0, return_inverse=True
    )
    names = [listed(np.array(circuit.system.genes)[splits][pattern], 3) or "none" for pattern in patterns]
    labels = np.array([f"{name} high" for name in names])[which.ravel()].reshape(ends.shape[:-1])
    return labels if 1 < len(np.unique(labels[:, 0])) <= MOST_END_STATES else None


def _with_bands(values: np.ndarray, axes: dict, name: str) -> pd.DataFrame:
    """A tidy table of `values` [condition, 1 + draws, ...]: the estimate, and the middle 95% of the draws."""
    low, high = np.quantile(values, [0.025, 0.975], axis=1)
    index = pd.MultiIndex.from_product(axes.values(), names=list(axes))
    return pd.DataFrame(
        {name: values[:, 0].ravel(), "low": low.ravel(), "high": high.ravel()}, index
    ).reset_index()
