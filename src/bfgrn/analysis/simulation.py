"""The result of `bfgrn simulate`."""

from functools import partial

from bfgrn.io.writing import as_table
from bfgrn.report.courses import draw_rows
from bfgrn.report.populations import draw_cells
from bfgrn.report.result import Result
from bfgrn.report.units import Units
from bfgrn.settings import Settings
from bfgrn.solve.simulation import simulate, starts_exactly
from bfgrn.systems.files import load_system


def describe_simulation(settings: Settings) -> Result:
    system, simulation = load_system(settings), settings.simulation
    adata = simulate(system, simulation, settings.seed)
    verdict = [
        f"Simulated {simulation.series} series of {simulation.snapshot_cells or system.cells} cell(s) "
        f"at {adata.obs['time'].nunique()} times, with measurement noise {simulation.noise:g}."
    ]
    if starts_exactly(simulation):
        verdict.append(
            "The first time point holds every gene without noise; data.exact_start=true tells a fit so."
        )
    return Result(
        verdict,
        metrics={"rows": adata.n_obs},
        tables={"data.csv": as_table(adata)},
        figures={"Simulated data": partial(draw_cells if simulation.snapshot_cells else draw_rows, adata)},
        arrays={"data.h5ad": adata},
    ).in_units(Units.of_system(system))
