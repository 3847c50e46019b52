"""From AnnData to the resamples that a network is inferred from."""

import numpy as np
import torch
from anndata import AnnData
from pytorch_lightning import LightningDataModule

from bfgrn.data.dropouts import fill_gaps, has_dropouts
from bfgrn.data.genes import select_variable
from bfgrn.data.knockouts import check_knockouts
from bfgrn.data.matrices import constant_genes, gene_moments, is_constant
from bfgrn.data.populations import input_levels
from bfgrn.data.pseudotime import diffusion_pseudotime, root_rows
from bfgrn.data.roles import as_list
from bfgrn.data.transform import Transform
from bfgrn.estimate.experiments import held_out
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import Settings
from bfgrn.topology.expression import Expression, gather_expression
from bfgrn.topology.knowledge import gather_knowledge
from bfgrn.topology.paths import PathMaker
from bfgrn.topology.reference import match_reference
from bfgrn.topology.timing import MOST_SNAPSHOTS, arrange, given_times
from bfgrn.topology.transitions import DesignMatrix, Resolution, draw_resample
from bfgrn.training.full_batch import as_tensors

FEWEST_TRANSITIONS = 8


class NetworkData(LightningDataModule):
    def __init__(self, adata: AnnData, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.random = np.random.default_rng(settings.seed)
        self._copies: dict[torch.device, Expression] = {}
        root = settings.task.root
        times = given_times(adata, settings) if root is None else np.full((adata.n_obs, 1), np.nan)
        inputs = input_levels(adata, [*as_list(settings.task.inputs), *_stimuli(adata, times, settings)])
        used = ~held_out(adata, settings.data)
        if not used.all():
            note(f"{(~used).sum():,} rows are held out, and take no part.")
        if not used.all() or inputs.shape[1]:
            adata = adata[used, ~adata.var_names.isin(inputs.columns)].copy()
            times, inputs = times[used], inputs[used].reset_index(drop=True)
        self.transform = Transform.choose(adata, settings.data.transform)
        raw, adata = adata, _chosen_genes(self.transform.apply(adata), settings)
        check_knockouts(adata, list(raw.var_names))
        self.knowledge = gather_knowledge(adata, list(inputs), settings)

        self.expression = gather_expression(adata, inputs)
        self.reference = None
        if settings.reference:
            self.reference = match_reference(settings.reference, self.expression.names, adata)
        if root is not None:
            times[:, 0] = diffusion_pseudotime(self.expression.coordinates, root_rows(adata, root))
            del self.expression.coordinates
        # A row with no value at all only makes the gap to the next one longer.
        times[~self.expression.is_measured.any(axis=1)] = np.nan
        self.timing = arrange(adata, times, inputs, settings)
        dropouts = settings.task.dropouts
        if dropouts is None and self.timing.kind != "tracks":
            dropouts = has_dropouts(raw[:, adata.var_names].to_df().to_numpy())
        self._fill_gaps(bool(dropouts))
        self.paths = PathMaker(self.timing, self.expression)
        self.resolution = self._resolution()

    def _fill_gaps(self, dropouts: bool) -> None:
        values = self.expression.values[:, : len(self.expression.genes)]
        if dropouts:
            note(
                f"Zeros ({(values == 0).mean():.0%} of the values) are taken as dropouts, and filled in from similar "
                "cells. task.dropouts=false keeps them."
            )
        if dropouts or np.isnan(values).any():
            filled = fill_gaps(values, self.timing.clock(len(values)), dropouts)
            values[...] = np.where(self.expression.is_knocked, 0, filled)

    def _resolution(self) -> Resolution:
        paths = self.paths.draw(self.random)
        if (count := len(paths.starts(1)[0])) < FEWEST_TRANSITIONS:
            raise BfgrnError(
                f"The data has {count} steps from one time to the next, and a network needs at least "
                f"{FEWEST_TRANSITIONS}. Give more times, series or cells."
            )
        is_even = self.timing.kind == "pseudotime"
        if is_even:
            bins = listed(len(branch.stages) for branch in self.paths.populations)
            note(f"Pseudotime is cut into {bins} bins, narrower where genes change fast.")
        if is_even and self.settings.task.decay:
            warn("task.decay is taken per unit of pseudotime, which is seldom a real clock.")
        return Resolution.of(paths, self.paths.persistence(), is_even and not self.settings.task.decay)

    def train_dataloader(self) -> range:
        return range(1)

    def transfer_batch_to_device(self, batch: int, device: torch.device, dataloader_idx: int) -> DesignMatrix:
        """The one batch of an epoch is a fresh resample."""
        if device not in self._copies:
            self._copies[device] = as_tensors(self.expression, device)
        paths, resting = self.paths.draw(self.random), self.timing.resting
        resample = draw_resample(paths, resting, self.expression, self.resolution, self.random, device)
        regulators = torch.tensor(self.knowledge.regulators, device=device)
        return DesignMatrix(self._copies[device], regulators, resample, self.resolution.lead)


def _stimuli(adata: AnnData, times: np.ndarray, settings: Settings) -> list[str]:
    """Columns that change with time but are the same in all of many cells at each time. No gene is."""
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if times.shape[1] > 1 or not 1 < len(distinct) <= MOST_SNAPSHOTS or counts.min() < 10:
        return []
    moments = [gene_moments(adata.X, times[:, 0] == time) for time in distinct]
    means, variances = np.stack(moments, axis=1)
    is_stimulus = is_constant(means, variances, adata.X.dtype).all(axis=0) & (np.ptp(means, axis=0) > 0)
    names = [name for name in adata.var_names[is_stimulus] if name not in as_list(settings.task.inputs)]
    if not names or 2 * len(names) >= adata.n_vars:
        return []
    note(f"Taken as external inputs, since all cells of a time have the same value: {listed(names)}.")
    return names


def _chosen_genes(adata: AnnData, settings: Settings) -> AnnData:
    """The variable genes of `data.genes=NUMBER`, and those of `task.around`."""
    if isinstance(settings.data.genes, int):
        named = {name.casefold() for name in as_list(settings.task.around)}
        chosen = adata.var_names.isin(select_variable(adata, settings.data.genes))
        adata = adata[:, chosen | adata.var_names.str.casefold().isin(named)].copy()
    if np.count_nonzero(~constant_genes(adata.X)) < 2:
        raise BfgrnError(
            f"A network needs two genes that vary, but the data has only {listed(adata.var_names)}."
        )
    return adata
