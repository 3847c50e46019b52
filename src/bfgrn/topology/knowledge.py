"""What the user knows beforehand: regulators, decay rates and a prior."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn.data.genes import explain_mismatch, match_names
from bfgrn.data.matrices import constant_genes
from bfgrn.data.roles import as_list
from bfgrn.io.files import file_hash
from bfgrn.io.networks import COLUMNS
from bfgrn.io.priors import read_prior
from bfgrn.io.rows import read_rows
from bfgrn.io.selection import gene_list
from bfgrn.messages import BfgrnError, listed, note, suggest, warn
from bfgrn.metrics.controls import shuffled
from bfgrn.settings import PriorSettings, Settings

MOST_PAIRS = 5_000_000
BYTES_PER_PAIR = 350


@dataclass
class Knowledge:
    """R regulators of G genes. Positions count the genes first, and then the inputs."""

    regulators: np.ndarray  # [R]
    is_candidate: np.ndarray  # [R, G]
    is_variable: np.ndarray  # [G]
    prior: np.ndarray  # [2, R, G]: whether the prior allows activation, and inhibition
    decay: np.ndarray  # [G], NaN where it is not known
    around: np.ndarray  # the genes of task.around


def gather_knowledge(adata: AnnData, inputs: list[str], settings: Settings) -> Knowledge:
    genes, task = list(adata.var_names), settings.task
    names = [*genes, *inputs]
    regulators = np.r_[_regulators(adata, task.regulators), len(genes) : len(names)].astype(int)
    pairs = len(regulators) * len(genes)
    if pairs > MOST_PAIRS:
        raise BfgrnError(
            f"{len(regulators):,} regulators of {len(genes):,} genes make {pairs:,} pairs, and the limit is "
            f"{MOST_PAIRS:,}. Keep variable genes with data.genes=2000, or list task.regulators."
        )
    megabytes = (BYTES_PER_PAIR * pairs + 40 * adata.n_obs * len(genes)) / 1e6
    note(
        f"{len(regulators):,} regulators may act on {len(genes):,} genes; the fit needs about {megabytes + 1:,.0f} MB."
    )
    decay = np.full(len(genes), np.nan if isinstance(task.decay, dict) else task.decay)
    if isinstance(task.decay, dict):
        decay[_positions(list(task.decay), genes, "task.decay")] = list(task.decay.values())
    around = _positions(as_list(task.around), genes, "task.around")
    if len(around) > task.circuit_size:
        raise BfgrnError(
            f"task.around names {len(around)} genes. Raise task.circuit_size={task.circuit_size} to match."
        )
    is_candidate = regulators[:, None] != np.arange(len(genes))
    return Knowledge(
        regulators,
        is_candidate,
        ~constant_genes(adata.X),
        _prior(adata, names, regulators, settings) & is_candidate,
        decay,
        around,
    )


def prior_origin(settings: Settings) -> str | None:
    """A sentence on whether a prior that bfgrn learned is independent of the data."""
    grn = settings.prior.grn
    if not grn or settings.prior.use == "none" or next(iter(read_rows(grn).values()))[:6] != COLUMNS:
        return None
    record, data = (
        Path(grn).expanduser().with_name("config.yaml"),
        Path(settings.data.path or "").expanduser(),
    )
    if record.is_file() and data.is_file() and file_hash(data) in record.read_text(encoding="utf-8"):
        return "The prior was learned from these same cells, so agreeing with it is no independent evidence."
    return "The prior was learned by a bfgrn run. If that saw the same cells, it is no independent evidence."


def _positions(wanted: list[str], genes: list[str], setting: str) -> np.ndarray:
    positions = match_names(wanted, genes)
    if (positions < 0).any():
        name = wanted[positions.argmin()]
        raise BfgrnError(f"{setting} names '{name}', which is not among the genes. {suggest(name, genes)}")
    return positions


def _regulators(adata: AnnData, given: list[str] | str | None) -> np.ndarray:
    if given is None:
        return np.arange(adata.n_vars)
    wanted, genes = gene_list(given, "task.regulators"), list(adata.var_names)
    positions = match_names(wanted, genes)
    if (positions < 0).all():
        advice = explain_mismatch(wanted, "the list", genes, adata)
        raise BfgrnError(f"None of task.regulators is among the data's genes. {advice}")
    if missing := [name for name, position in zip(wanted, positions, strict=True) if position < 0]:
        warn(f"{len(missing):,} of task.regulators are not among the genes: {listed(missing)}.")
    return np.unique(positions[positions >= 0])


def _prior(adata: AnnData, names: list[str], regulators: np.ndarray, settings: Settings) -> np.ndarray:
    allowed, given = np.zeros((2, len(regulators), adata.n_vars), dtype=bool), settings.prior
    if given.ppi or given.pathways:
        warn("task=topology reads prior.grn alone; prior.ppi and prior.pathways are not used.")
    if not given.grn or given.use == "none":
        return allowed
    prior = read_prior(PriorSettings(grn=given.grn, aliases=given.aliases), names, adata)
    prior = shuffled(prior, settings.seed) if given.use == "shuffled" else prior
    assert prior.grn is not None and prior.grn_signs is not None
    source, target = pd.Index(regulators).get_indexer(prior.grn[0]), prior.grn[1]
    for side, sign in zip(allowed, (1, -1), strict=True):
        fits = (source >= 0) & (target < adata.n_vars) & (prior.grn_signs != -sign)
        side[source[fits], target[fits]] = True
    if adata.n_vars > 2 and allowed.any(axis=0).sum() >= len(regulators) * (adata.n_vars - 1):
        raise BfgrnError(
            f"prior.grn={given.grn} lists every candidate pair, so it favours none. Keep its best rows."
        )
    return allowed
