"""From AnnData to a model's input: split, transform, genes, scaling and prior, chosen on training rows."""

from typing import Any

import numpy as np
from anndata import AnnData

from bfgrn.bfreg.cells import Cells, model_matrix
from bfgrn.bfreg.network.backbone import chosen_levels
from bfgrn.bfreg.seen import remember_seen, seen_rows
from bfgrn.bfreg.transfer import read_pretrained
from bfgrn.data.genes import align, select_variable
from bfgrn.data.matrices import (
    Matrix,
    bytes_in_memory,
    dense,
    gene_moments,
    is_constant,
    is_far,
    nonzero_counts,
    take_columns,
)
from bfgrn.data.memory import require_memory
from bfgrn.data.rescaling import Rescaling
from bfgrn.data.splits import split_rows
from bfgrn.data.streamed import mapped
from bfgrn.data.transform import Transform
from bfgrn.io.priors import Prior, read_prior
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.metrics.controls import shuffled
from bfgrn.settings import Settings, plain
from bfgrn.settings.bfreg import BFRegSettings, NetworkSettings

DEFAULT_GENES = 2000  # the most variable ones, where the data has more and `data.genes` is not given
LINEAR_CELLS = 50_000  # the most that a linear path is fitted to, since it needs them in memory


def prepare_cells(
    adata: AnnData,
    settings: Settings,
    *,
    stratify: bool = False,
    unit: str | None = None,
    zeros_missing: bool = False,
) -> tuple[Cells, dict[str, Any]]:
    """The input and the blueprint that `BFRegTask` needs. `stratify` and `unit` are those of `split_rows`."""
    if settings.pretrained:
        blueprint, weights = read_pretrained(settings)
        values = query_values(adata, blueprint, zeros_missing)
        if (seen := seen_rows(adata, values, blueprint)).any():
            note(f"The pretrained model saw {seen.sum():,} of these rows or their groups; none is tested on.")
        split = split_rows(adata, settings.data, settings.seed, stratify=stratify, unit=unit, never_test=seen)
        cells = Cells(adata, values, split, weights)
    else:
        split = split_rows(adata, settings.data, settings.seed, stratify=stratify, unit=unit)
        transform = Transform.choose(adata, settings.data.transform, split.train)
        transformed = transform.apply(adata)
        wanted = DEFAULT_GENES if settings.data.genes is None else settings.data.genes
        genes = select_variable(transformed, wanted if isinstance(wanted, int) else adata.n_vars, split.train)
        columns = adata.var_names.get_indexer(genes)
        values, rescaling, moments = _training_values(transformed.X, columns, split.train, zeros_missing)
        if len(odd := np.array(genes)[rescaling.weights != 1]):
            note(f"These genes seem to be in other units, and are weighed like the rest: {listed(odd)}.")
        cells = Cells(adata, values, split)
        blueprint = {
            "genes": genes,
            "transform": transform.to_dict(),
            "prior": plain(_prior(settings, genes, adata)),
            "rescaling": rescaling.to_dict(),
            **_scaling(values, *moments, split.train, genes),
        }
    _note_memory(cells, settings.model)
    return cells, blueprint | {"seen": remember_seen(cells, blueprint), "samples": len(split.train)}


def query_values(query: AnnData, blueprint: dict[str, Any], zeros_missing: bool = False) -> Matrix:
    """`query` on the model's scale and genes; a gene that it lacks is NaN."""
    columns = align(query, blueprint["genes"])
    transformed = Transform.from_dict(blueprint["transform"]).replay(query)
    return model_matrix(transformed.X, columns, zeros_missing, Rescaling.of(blueprint))


def _training_values(
    matrix: Matrix, columns: np.ndarray, rows: np.ndarray, zeros_missing: bool
) -> tuple[Matrix, Rescaling, tuple[np.ndarray, np.ndarray]]:
    """The model's values, how they were rescaled, and their moments over `rows`. Ordinary data takes one pass."""
    values = model_matrix(matrix, columns, zeros_missing)
    mean, variance = moments = gene_moments(values, rows)
    if is_far(mean, np.sqrt(variance)).any():  # single precision may have lost the spread

        def measured(block: Matrix, _: np.ndarray) -> Matrix:
            block = take_columns(block, columns)
            return np.where((block := dense(block)) == 0, np.nan, block) if zeros_missing else block

        mean, variance = gene_moments(mapped(matrix, measured), rows)
    if (rescaling := Rescaling.choose(mean, variance, matrix.dtype)).is_identity:
        return values, rescaling, moments
    values = model_matrix(matrix, columns, zeros_missing, rescaling)
    return values, rescaling, gene_moments(values, rows)


def _scaling(
    values: Matrix, mean: np.ndarray, variance: np.ndarray, rows: np.ndarray, genes: list[str]
) -> dict[str, list[float]]:
    """Each gene's mean and scale. The scale is its standard deviation, if the gene is never zero.

    Z-scores would turn the few counts of a rarely seen gene into the largest inputs, so the more often a
    gene is zero, the more its variance is drawn towards the average gene's.
    """
    constant = is_constant(mean, variance, values.dtype)
    if constant.all():
        raise BfgrnError(f"None of the {len(genes):,} genes varies over the training rows. Check data.layer.")
    if constant.any():
        names = listed(np.array(genes)[constant])
        note(f"{constant.sum():,} genes are constant or unmeasured in the training rows: {names}.")
    zeros = 1 - nonzero_counts(values, rows) / len(rows)
    scale = np.sqrt(np.where(constant, variance.mean(), (variance + zeros * variance.mean()) / (1 + zeros)))
    return {"mean": mean.tolist(), "scale": scale.tolist()}


def _prior(settings: Settings, genes: list[str], adata: AnnData) -> Prior:
    prior = Prior() if settings.prior.use == "none" else read_prior(settings.prior, genes, adata)
    model = settings.model
    has_network = prior.grn is not None or prior.ppi is not None
    if settings.prior.use == "shuffled":
        if not has_network and prior.membership is None:
            raise BfgrnError(
                "prior.use=shuffled has nothing to shuffle. Give prior.grn, prior.ppi or prior.pathways."
            )
        warn("The prior is shuffled, as a control: its edges and pathways mean nothing.")
        prior = shuffled(prior, settings.seed)
    if isinstance(model, BFRegSettings):
        _note_levels(model, prior, has_network)
    elif model.name in ("pnet", "dcell") and prior.membership is None:
        raise BfgrnError(f"model={model.name} is wired by pathways. Give prior.pathways=FILE.")
    elif model.name in ("spectral", "gcn", "gat") and not has_network:
        raise BfgrnError(f"model={model.name} needs a network. Give prior.grn=FILE or prior.ppi=FILE.")
    return prior


def _note_levels(model: BFRegSettings, prior: Prior, has_network: bool) -> None:
    levels = chosen_levels(model, prior)
    for level, key, given in (("protein", "ppi", prior.ppi), ("pathway", "pathways", prior.membership)):
        if level in levels and given is None:
            raise BfgrnError(
                f"model.levels names '{level}', which needs prior.{key}. Give that file, "
                "or leave the level out."
            )
    named = listed(levels) if model.hierarchy else "one, with the GRN and the PPI merged"
    note(f"Levels of BFReg-NN: {named or 'none'}; {model.edges} edges.")
    if not has_network and model.edges == "enhanced":
        note("There is no prior network, so the model runs on learned edges alone.")
    elif not has_network:
        warn("There is no prior network and basic edges learn none, so genes pass no messages.")


def _note_memory(cells: Cells, model: NetworkSettings) -> None:
    """Say roughly what training takes, and refuse what this machine cannot hold."""
    rows, genes = cells.values.shape
    # Sparse matrices have an index for each value, and a linear path is fitted to dense training rows.
    data = 4 * bytes_in_memory(cells.adata.X) + 2 * bytes_in_memory(cells.values) + 1500 * rows
    data += 4 * min(len(cells.split.train), LINEAR_CELLS) * genes
    weights = 6 * 4 * 2 * genes * model.width * model.head  # with gradients, Adam's moments and the best
    batch, hops = min(model.batch_size, model.epoch_size), getattr(model, "hops", 1)
    step = 300 * (model.width + 1) * genes * batch * hops
    weights += 6 * 4 * hops * (model.width**2 + 2 * genes * getattr(model, "rank", 0))
    needed = (data + weights + step) / 2**30 + 0.7
    keys = "data.genes, model.batch_size, model.hops, model.rank, model.width or model.head"
    require_memory(needed * 2**30, "Training", keys)
    note(f"Training on {genes:,} genes and {rows:,} rows needs about {needed:.1f} GB of memory.")
