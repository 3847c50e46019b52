"""Whether the columns of the data are the ones that a system expects."""

from anndata import AnnData

from bfgrn.data.roles import as_list
from bfgrn.dynamics.system import System
from bfgrn.messages import BfgrnError, listed, suggest
from bfgrn.settings import DataSettings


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
        settings.time_key,
        settings.cell_key,
    }
    if settings.genes is None and (
        aside := [name for name in choices if name in adata.obs and name not in accounted]
    ):
        raise BfgrnError(
            f"The system has '{aside[0]}', but that column was not read as a gene, because of its name or because "
            "it holds text. List the measured columns in data.genes=[...], or this one in data.ignore."
        )
