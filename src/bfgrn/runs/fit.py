"""A trained model in the user's hands."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anndata import AnnData

from bfgrn.data.reading import read_data
from bfgrn.data.tables import find_column
from bfgrn.data.times import check_unit, time_unit
from bfgrn.messages import BfgrnError
from bfgrn.report.result import Result
from bfgrn.report.units import Units
from bfgrn.runs.folder import own_folder
from bfgrn.runs.inputs import Source, choose_source
from bfgrn.runs.provenance import Provenance
from bfgrn.runs.running import running
from bfgrn.settings import Settings, override, resolve
from bfgrn.tasks.saved import load_model, save_model

if TYPE_CHECKING:
    from bfgrn.tasks.base import Task

# These describe the training data alone, and are not replayed on a query.
TRAINING_ONLY = dict.fromkeys(["path", "example", "genes", "split_key", "holdout_times", "stream"])


@dataclasses.dataclass(repr=False, kw_only=True)
class Fit(Result):
    """The result of training, with the model. A loaded one has its verdict, metrics and small tables."""

    module: Task
    provenance: Provenance

    @classmethod
    def load(cls, path: str | os.PathLike) -> Fit:
        module, result = load_model(path)
        return cls(**vars(result), module=module, provenance=Provenance("train", module.settings, {}))

    def predict(self, source: Source | None = None, /, *, full_result: bool = False, **settings: Any) -> Any:
        """Apply the model to new data, read as the training data was, or to `times=[...]`.

        Returns the predictions as AnnData or, with `full_result`, a `Result` with the verdict and figures too.
        """
        result = self.apply(resolve(settings), source)
        return result if full_result else result.predictions

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write a run folder, as `bfgrn train` does."""
        settings = dataclasses.replace(self.provenance.settings, overwrite=overwrite, resume=False)
        with own_folder(path, dataclasses.replace(self.provenance, settings=settings)) as folder:
            folder.publish(self, self.write_model)

    def write_model(self, folder: Path) -> None:
        save_model(self.module, self, folder)

    def apply(self, settings: Settings, source: Source | None = None) -> Result:
        """The `predict` command: its whole result, written to `settings.out` if that is given."""
        import torch

        from bfgrn.runs.team import accelerator_of

        trained = self.module.settings
        settings.task, settings.model = trained.task, trained.model
        settings.data = override(trained.data, TRAINING_ONLY | settings.given_data)
        source = choose_source(settings, source)
        if source is None and settings.times is None:
            raise BfgrnError("There is nothing to predict for. Give data.path=FILE or times=[...].")
        with running("predict", settings, source) as run, torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            adata = None if source is None else self._read_query(source, settings)
            check_unit(settings.times or [], self.module.blueprint["time_unit"])
            with self.module.scoring_on(accelerator_of(settings.trainer)):
                return run.finish(self.qualify(self.module.apply_to(adata, settings)))

    def qualify(self, result: Result) -> Result:
        """What was derived from this fit takes on its units, and its doubts."""
        if not self.trusted:
            result.verdict.insert(0, f"This rests on a fit that is not to be relied on: {self.verdict[0]}")
            result.trusted = False
        return result.in_units(Units.of_model(self.module.blueprint))

    def _read_query(self, source: Source, settings: Settings) -> AnnData:
        task, roles = self.module, settings.data
        columns = task.extra_columns(settings, task.blueprint)
        adata = read_data(source, roles, extra_columns=columns, query=True, may_stream=task.mini_batch)
        if time_unit(adata, roles):
            labels = adata.obs[find_column(roles.time_column, adata.obs.columns)].unique()
            check_unit(labels, task.blueprint["time_unit"])
        return adata
