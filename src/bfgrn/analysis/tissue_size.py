"""analysis=bifurcation with analysis.parameter=cells (Mircea et al., Figs. 2e and 2f)."""

from functools import partial

import numpy as np
import pandas as pd

from bfgrn.analysis.fitted import FittedSystem
from bfgrn.messages import BfgrnError, listed, progress
from bfgrn.report.result import Result
from bfgrn.report.states import draw_sizes
from bfgrn.settings import Settings, TissueSettings
from bfgrn.settings.sections import MOST_CELLS
from bfgrn.solve.balance import Balance
from bfgrn.solve.enclosure import Enclosure
from bfgrn.solve.equilibria import Equilibria, find_equilibria
from bfgrn.systems.tissue import Tissue, build_tissue

USUAL_SIZES = (1, 15)


def scan_tissue_size(circuit: FittedSystem, settings: Settings) -> Result:
    low, high = sorted(settings.analysis.range or USUAL_SIZES)
    if low < 1 or low % 1 or high % 1:
        raise BfgrnError(f"analysis.range=[{low:g},{high:g}] should be whole numbers of cells, from 1.")
    if high > MOST_CELLS:
        raise BfgrnError(f"analysis.range goes up to {high:,.0f} cells, and the limit is {MOST_CELLS:,}.")
    layout, gene = settings.tissue.layout or "grid", (circuit.system.fates or circuit.system.genes)[0]
    alone, own_levels = _search(circuit, Tissue(), gene, settings)
    counts, levels, doubts = [], [], {alone.doubt}
    for cells in progress(range(int(low), int(high) + 1), "Tissue sizes"):
        # Cells that do not communicate take the states of one cell, in every combination.
        counts.append(
            (cells, False, len(alone.points) ** cells, int(alone.is_stable.sum()) ** cells, alone.is_complete)
        )
        levels.append(own_levels.assign(cells=cells, communication=False))
        found, rows = _search(
            circuit, build_tissue(TissueSettings(cells=cells, layout=layout)), gene, settings
        )
        counts.append((cells, True, len(found.points), found.is_stable.sum(), found.is_complete))
        levels.append(rows.assign(cells=cells, communication=True))
        doubts.add(found.doubt)
    table = pd.DataFrame(counts, columns=["cells", "communication", "states", "stable", "complete"])
    talking = table[table["communication"]]
    verdict = [
        f"Stable states of {low:g} to {high:g} cells on a {layout}, {words} communication: "
        + listed((f"{row.stable}{'' if row.complete else '+'}" for row in rows.itertuples()), 30)
        + "."
        for words, rows in (("with", talking), ("without", table[~table["communication"]]))
    ]
    if not table["complete"].all():
        verdict.append(
            "A + marks a lower limit: it is not proved that there are no more states. "
            + "".join(f"For some, {doubt}. " for doubt in sorted(doubts) if doubt)
            + "Raising analysis.starts gives the search more time."
        )
    changes = talking.loc[talking["stable"].diff().fillna(0) != 0, "cells"]
    return Result(
        verdict,
        trusted=not any(doubts),
        metrics={"special_points": len(changes), "complete": table["complete"].all()},
        tables={
            "tissue_sizes.csv": table,
            "bifurcations.csv": pd.DataFrame({"kind": "stable_count", "value": changes}),
        },
        figures={"Steady states by size of the tissue": partial(draw_sizes, pd.concat(levels), gene)},
    )


def _search(
    circuit: FittedSystem, tissue: Tissue, gene: str, settings: Settings
) -> tuple[Equilibria, pd.DataFrame]:
    """The steady states in `tissue`, and the level of `gene` in each of their cells."""
    start, inputs = (
        np.repeat(array[:, :1], tissue.cells, axis=1) for array in (circuit.start, circuit.inputs)
    )
    balance = Balance(circuit.system.replace(tissue=tissue), inputs[0], start, circuit.scale)
    (found,) = find_equilibria(Enclosure(balance), settings.analysis.starts, settings.seed)
    levels = balance.states(found.points)[..., circuit.system.genes.index(gene)]
    return found, pd.DataFrame({"stable": np.repeat(found.is_stable, tissue.cells), "level": levels.ravel()})
