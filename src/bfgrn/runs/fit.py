"""A trained model in the user's hands."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from anndata import AnnData

from bfgrn.data.names import find_column
from bfgrn.data.times import check_unit, time_unit
from bfgrn.io.reading import read_data
from bfgrn.messages import BfgrnError, log
from bfgrn.report.result import Result, Severity
from bfgrn.report.units import Units
from bfgrn.runs.folder import HISTORY, own_folder, settle
from bfgrn.runs.inputs import Source, choose_source
from bfgrn.runs.provenance import Provenance
from bfgrn.runs.running import result_of, running
from bfgrn.settings import Settings, override, resolve, task_spec
from bfgrn.training.saved import Model, blaming_edits, load_model, model_files

if TYPE_CHECKING:
    from bfgrn.training.task import Task

# These describe the training data alone, and are not replayed on a query.
TRAINING_ONLY = dict.fromkeys(["path", "example", "genes", "split_key", "holdout_times", "stream"])


@dataclasses.dataclass(repr=False, kw_only=True)
class Fit(Result):
    """The result of training, with the model. A loaded one has its verdict, metrics and small tables."""

    model: Model
    provenance: Provenance
    epochs: list[dict[str, float]] | None = None  # the rows of history.csv; None for a loaded fit

    @classmethod
    def load(cls, path: str | os.PathLike) -> Fit:
        settle(path)
        model, result = load_model(path)
        return cls(**vars(result), model=model, provenance=Provenance("train", model.settings))

    @property
    def module(self) -> Task:
        """The LightningModule."""
        return self.model.module

    def predict(self, source: Source | None = None, /, *, full_result: bool = False, **settings: Any) -> Any:
        """Apply the model to new data, read as the training data was, or to `times=[...]`.

        Returns the predictions as AnnData or, with `full_result`, a `Result` with the verdict and figures too.
        """
        result = result_of(partial(self.apply, source=source), resolve(settings))
        return result if full_result else result.predictions

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write a run folder, as `bfgrn train` does. One that holds this very model loses nothing."""
        # The folder has more of the run than a loaded fit does.
        if overwrite and self.epochs is None and self._is_in(path):
            log.info("%s already holds this model.", path)
            return
        settings = dataclasses.replace(self.provenance.settings, overwrite=overwrite, resume=False)
        with own_folder(path, dataclasses.replace(self.provenance, settings=settings)) as folder:
            folder.publish(self, self.files())

    def files(self) -> dict[str, bytes]:
        """What its run folder holds besides the result."""
        files = model_files(self.module, self)
        if self.epochs and self.provenance.settings.logger.name != "none":
            files[HISTORY] = pd.DataFrame(self.epochs).to_csv(index=False, lineterminator="\n").encode()
        return files

    def identity(self, settings: Settings) -> bytes | None:
        """What tells this model from others in the record of a command that did not read it from `run`."""
        return (
            None if settings.run or not settings.out else model_files(self.module, self)["model/model.json"]
        )

    def _is_in(self, path: str | os.PathLike) -> bool:
        with suppress(BfgrnError):
            return Fit.load(path).files() == model_files(self.module, self)
        return False

    def apply(self, settings: Settings, source: Source | None = None) -> Result:
        """The `predict` command: its whole result, written to `settings.out` if that is given."""
        trained = self.model.settings
        settings.task, settings.model = trained.task, trained.model
        settings.data = override(trained.data, TRAINING_ONLY | settings.given_data)
        source = choose_source(settings, source)
        if source is None and settings.times is None:
            raise BfgrnError("There is nothing to predict for. Give data.path=FILE or times=[...].")
        with running("predict", settings, source, self.identity(settings)) as run, blaming_edits(self.model):
            check_unit(settings.times or [], self.model.blueprint["time_unit"])
            apply = self._solve if task_spec(trained.task.name).fits_equations else self._run_network
            return run.finish(self.qualify(apply(settings, source)))

    def _solve(self, settings: Settings, source: Source | None) -> Result:
        from bfgrn.analysis.predict import predict
        from bfgrn.estimate.experiments import key_columns

        fitted = self.model.fitted_system()
        return predict(fitted, self._read_query(source, settings, key_columns(fitted.system)), settings)

    def _run_network(self, settings: Settings, source: Source | None) -> Result:
        import torch

        from bfgrn.runs.distributed import accelerator_of

        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            adata = self._read_query(source, settings, may_stream=self.module.mini_batch)
            with self.module.scoring_on(accelerator_of(settings.trainer)):
                return self.module.apply_to(adata, settings)

    def qualify(self, result: Result) -> Result:
        """What was derived from this fit takes on its units, and its doubts."""
        if not self.trusted:
            result.doubt(
                f"This rests on a fit that is not to be relied on: {self.verdict[0]}", Severity.FAILURE
            )
        return result.in_units(Units.of_model(self.model.blueprint))

    def _read_query(
        self, source: Source | None, settings: Settings, columns: Sequence[str] = (), may_stream: bool = False
    ) -> AnnData | None:
        if source is None:
            return None
        roles = settings.data
        adata = read_data(source, roles, extra_columns=columns, query=True, may_stream=may_stream)
        if time_unit(adata, roles):
            labels = adata.obs[find_column(roles.time_column, adata.obs.columns)].unique()
            check_unit(labels, self.model.blueprint["time_unit"])
        return adata
