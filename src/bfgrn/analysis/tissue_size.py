"""analysis=bifurcation with analysis.parameter=cells (Mircea et al., Figs. 2e and 2f)."""

import dataclasses
from functools import partial

import numpy as np
import pandas as pd

from bfgrn.dynamics.circuit import Circuit
from bfgrn.dynamics.equilibria import Field, find_equilibria
from bfgrn.dynamics.tissue import Tissue, build_tissue
from bfgrn.messages import BfgrnError, listed, progress
from bfgrn.report.result import Result
from bfgrn.report.states import draw_sizes
from bfgrn.settings import Settings, TissueSettings

USUAL_SIZES = (1, 15)


def scan_tissue_size(circuit: Circuit, settings: Settings) -> Result:
    low, high = sorted(settings.analysis.range or USUAL_SIZES)
    if low < 1 or low % 1 or high % 1:
        raise BfgrnError(f"analysis.range=[{low:g},{high:g}] should be whole numbers of cells, from 1.")
    layout, gene = settings.tissue.layout or "grid", (circuit.system.fates or circuit.system.genes)[0]
    counts, levels = [], []
    for cells in progress(range(int(low), int(high) + 1), "Tissue sizes"):
        for talks, tissue in (
            (False, Tissue(cells, ())),
            (True, build_tissue(TissueSettings(cells=cells, layout=layout))),
        ):
            start, inputs = (
                np.repeat(array[:, :1], cells, axis=1) for array in (circuit.start, circuit.inputs)
            )
            field = Field(
                dataclasses.replace(
                    circuit, system=circuit.system.replace(tissue=tissue), start=start, inputs=inputs
                )
            )
            found = find_equilibria(field, circuit.system.values(), settings.analysis.starts, settings.seed)
            counts.append((cells, talks, len(found.states), found.is_stable.sum(), found.is_complete))
            values = field.unscaled(found.states)[..., circuit.system.genes.index(gene)]
            stable = np.repeat(found.is_stable, cells)
            levels.append(
                pd.DataFrame(
                    {"cells": cells, "communication": talks, "stable": stable, "level": values.ravel()}
                )
            )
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
            "A + marks a lower limit: more starts kept finding more states. Raise analysis.starts for those."
        )
    changes = talking.loc[talking["stable"].diff().fillna(0) != 0, "cells"]
    return Result(
        verdict,
        trusted=bool(table["complete"].all()),
        metrics={"special_points": len(changes), "complete": table["complete"].all()},
        tables={
            "tissue_sizes.csv": table,
            "bifurcations.csv": pd.DataFrame({"kind": "stable_count", "value": changes}),
        },
        figures={"Steady states by size of the tissue": partial(draw_sizes, pd.concat(levels), gene)},
    )
