"""`bfgrn predict` on fitted equations: a module for the data of each task."""

import pandas as pd
from anndata import AnnData

from bfgrn.analysis.changes import changed_by
from bfgrn.analysis.fitted import FittedSystem
from bfgrn.analysis.predict.courses import predict_courses
from bfgrn.analysis.predict.networks import predict_network
from bfgrn.analysis.predict.populations import predict_cells
from bfgrn.data.scales import check_units
from bfgrn.data.transform import Transform
from bfgrn.estimate.experiments import unlogged
from bfgrn.messages import BfgrnError
from bfgrn.report.result import Result
from bfgrn.settings import Settings

PREDICTORS = {"trajectory": predict_courses, "snapshot": predict_cells, "topology": predict_network}


def predict(fitted: FittedSystem, adata: AnnData | None, settings: Settings) -> Result:
    design = settings.simulation
    if adata is not None and (design.inputs or design.knockout or design.conditions):
        raise BfgrnError(
            "With data, each row's inputs and knockouts come from its columns. "
            "Put them there, and leave out simulation.inputs, simulation.conditions and simulation.knockout."
        )
    if adata is not None and (transform := fitted.blueprint["transform"]):
        adata = Transform.from_dict(transform).replay(adata)
        adata = unlogged(adata) if fitted.is_logged else adata
    elif adata is not None:
        values = adata.to_df().set_axis(fitted.system.spelled(list(adata.var_names)), axis=1)
        check_units(values, pd.Series(fitted.scale, fitted.system.genes), fitted.start)
    return PREDICTORS[settings.task.name](changed_by(fitted, settings), adata, settings)
