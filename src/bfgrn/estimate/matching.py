"""What any data goes through before a system is fitted to it."""

import numpy as np
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.roles import as_list
from bfgrn.data.scales import Scale
from bfgrn.data.times import held_out_rows, time_unit
from bfgrn.data.transform import Transform
from bfgrn.messages import BfgrnError, listed, note, suggest
from bfgrn.settings import DataSettings
from bfgrn.systems.system import System


def check_columns(adata: AnnData, system: System, settings: DataSettings) -> None:
    """Stop at a column that the system lacks, and at a gene that would wrongly count as unmeasured."""
    if isinstance(settings.genes, int):
        raise BfgrnError(
            f"data.genes={settings.genes} picks variable genes, but a system names its own. List them."
        )
    choices, columns = [*system.genes, *system.observables], system.spelled(list(adata.var_names))
    if strangers := [name for name in columns if name not in choices]:
        raise BfgrnError(
            f"The data has {listed(strangers)}, which the system lacks. {suggest(strangers[0], choices)} "
            "Leave columns out with data.ignore=[...], or pick them with data.genes=[...]."
        )
    accounted = {
        *columns,
        *as_list(settings.ignore),
        *as_list(settings.series_key),
        settings.time_column,
        settings.cell_key,
    }
    if settings.genes is None and (
        aside := [name for name in choices if name in adata.obs and name not in accounted]
    ):
        raise BfgrnError(
            f"The system has '{aside[0]}', but that column was not read as a gene, because of its name or because "
            "it holds text. List the measured columns in data.genes=[...], or this one in data.ignore."
        )


def transformed(adata: AnnData, system: System, settings: DataSettings) -> tuple[AnnData, Transform | None]:
    """The user wrote the equations for these very numbers, so `auto` leaves them alone.

    A system that was cut from a data set brings the transform for counts, and ignores that set's other genes.
    """
    method: str = settings.transform
    if method == "auto":
        method = system.transform if system.transform and Scale.of(adata).kind == "counts" else "none"
    transform = None if method == "none" else Transform.choose(adata, method)
    adata = transform.apply(adata) if transform else adata
    if system.time_unit and (unit := time_unit(adata, settings)) not in ("", system.time_unit):
        raise BfgrnError(
            f"The times are in {unit}, but the system's time_unit is {system.time_unit}. Convert them."
        )
    is_known = np.isin(system.spelled(list(adata.var_names)), [*system.genes, *system.observables])
    if system.transform and is_known.any() and not is_known.all():
        note(f"Not in the system, and left out: {listed(adata.var_names[~is_known])}.")
        adata = adata[:, is_known].copy()
    return adata, transform


def held_out(adata: AnnData, settings: DataSettings) -> np.ndarray:
    """The rows that a fit must not see: those at `data.holdout_times`, and those marked as test rows."""
    is_test = (adata.obs[keys.GIVEN_SPLIT] == "test").to_numpy() if keys.GIVEN_SPLIT in adata.obs else False
    return held_out_rows(adata, settings) | is_test


def with_knockouts(
    system: System, inputs: np.ndarray, knockouts: list[list[str]]
) -> tuple[System, np.ndarray]:
    """The system with a dose for each gene that some experiment lacks, and `inputs` [N, C, I] with those doses."""
    knockouts = [system.spelled(genes) for genes in knockouts]
    dosed = tuple(sorted({gene for genes in knockouts for gene in genes}))
    doses = np.array([[gene not in genes for gene in dosed] for genes in knockouts], dtype=float)
    inputs = np.concatenate([inputs, np.repeat(doses[:, None], system.cells, axis=1)], axis=-1)
    return system if dosed == system.dosed else system.replace(dosed=dosed), inputs
