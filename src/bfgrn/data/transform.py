"""Choose the transform of a data set, and put later data on the same scale or refuse it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from anndata import AnnData
from scipy import sparse

from bfgrn import keys
from bfgrn.data.genes import match_one_to_one
from bfgrn.data.matrices import Matrix, names_may_repeat, row_sums, stored, stored_parts
from bfgrn.data.scales import Scale
from bfgrn.data.streamed import BLOCK_VALUES, mapped
from bfgrn.messages import BfgrnError, note, warn

GENOME_WIDE = 5000  # genes; the sum over fewer says more about the cell's state than about sequencing depth
TARGET_SUM = 1e4

_WORDS = {
    "none": "used as they are",
    "log1p": "transformed to log(1 + x)",
    "lognorm": "scaled to 10,000 per cell and transformed to log(1 + x)",
}


@dataclass(frozen=True)
class Transform:
    """What is done to the values before a model sees them. Every row is treated on its own."""

    method: str  # none, log1p or lognorm
    scale: Scale  # of the training data, before the transform
    genes: list[str]  # those that `scale` describes: other genes of a query have no say in the comparison
    is_panel: bool  # whether a cell's total covers just these genes, or all that a file has

    @classmethod
    def choose(cls, adata: AnnData, setting: str, rows: np.ndarray | None = None) -> Self:
        """The transform for `data.transform`, judged on `rows`. Call it before selecting genes."""
        scale = Scale.of(adata, rows)
        genome_wide = scale.genes >= GENOME_WIDE
        method = setting
        if setting == "auto":
            method = "none" if scale.kind != "counts" else "lognorm" if genome_wide else "log1p"
        elif method != "none" and scale.kind == "log" and scale.base:
            raise BfgrnError(f"The values are {scale} already. Leave out data.transform={setting}.")
        note(f"The values look like {scale}, and are {_WORDS[method]} (data.transform={setting}).")
        if setting == "auto" and scale.kind == "linear" and genome_wide:
            warn(
                "These values are not whole counts. If they are CPM, TPM or estimated counts, set "
                "data.transform=lognorm."
            )
        is_panel = not genome_wide and keys.LIBRARY_SIZE not in adata.obs
        return cls(method, scale, list(adata.var_names), is_panel)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(values["method"], Scale(**values["scale"]), values["genes"], values["is_panel"])

    def apply(self, adata: AnnData) -> AnnData:
        """`adata` with transformed values; it is not changed itself."""
        if self.method == "none":
            return adata
        if _lowest(adata.X) < 0 and (lowest := _lowest(adata.X[:, self._columns(adata)])) < 0:
            raise BfgrnError(
                f"The transform {self.method} needs values of at least 0, but the data goes down to "
                f"{lowest:.3g}. Choose a matrix of counts with data.layer, or train with data.transform=none."
            )
        sizes = self._library_sizes(adata) if self.method == "lognorm" else np.full(adata.n_obs, TARGET_SUM)
        logged = mapped(adata.X, lambda block, rows: _log1p(block, sizes[rows], TARGET_SUM))
        return _with_values(adata, logged)

    def replay(self, query: AnnData) -> AnnData:
        """`query` on the scale that the model was trained on. Call it before aligning genes."""
        found = Scale.of(query, columns=self._columns(query))
        if target := self._normalised_target(found):
            return _renormalised(query, found, target)
        if self.scale.clashes_with(found, sized=self.method != "lognorm"):
            raise BfgrnError(
                f"The model was trained on {self.scale}, but this data looks like {found}. Give it on the "
                "scale of training; data.layer chooses another matrix of an h5ad file, such as raw or counts."
            )
        if self.method == "lognorm" and not self.is_panel:
            _check_totals(self.scale.genes, found.genes)
        if self.method != "lognorm" and self.scale.drifts_from(found):
            warn(
                f"A typical value is {found.typical:.3g} here and was {self.scale.typical:.3g} in training. "
                "Check that both were normalised in the same way."
            )
        note(f"The values look like {found}, and are {_WORDS[self.method]}, as in training.")
        return self.apply(query)

    def inverse(self, query: AnnData) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """The way back from the model's scale to that of `query`, for values [n, k] and their n row numbers."""
        found = Scale.of(query, columns=self._columns(query))
        target = self._normalised_target(found)
        sizes = self._library_sizes(query) if self.method == "lognorm" and not target else None

        def invert(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
            if self.method == "none" and not target:
                return values
            linear = np.maximum(np.expm1(values), 0)
            if target:
                return np.log1p(linear * found.total / target) / np.log(found.base)
            return linear if sizes is None else linear * sizes[rows, None] / TARGET_SUM

        return invert

    def _normalised_target(self, found: Scale) -> float:
        """The model's total per cell, if normalised and logged cells can be brought to it exactly; else 0."""
        same_genes = found.genes == self.scale.genes or min(self.scale.genes, found.genes) >= GENOME_WIDE
        if not found.base or not same_genes:
            return 0.0
        if self.method == "lognorm":
            return TARGET_SUM
        return self.scale.total if self.method == "none" and self.scale.base == np.e else 0.0

    def _library_sizes(self, adata: AnnData) -> np.ndarray:
        if not self.is_panel:
            was_cut = keys.LIBRARY_SIZE in adata.obs
            return adata.obs[keys.LIBRARY_SIZE].to_numpy() if was_cut else row_sums(adata.X)
        columns = self._columns(adata)
        if lacking := len(self.genes) - len(columns):
            warn(f"Each cell's total lacks {lacking} genes, so the others come out higher than in training.")
        return row_sums(adata.X[:, columns])

    def _columns(self, adata: AnnData) -> np.ndarray:
        columns = match_one_to_one(self.genes, list(adata.var_names))
        return np.sort(columns[columns >= 0])


def _check_totals(trained: int, found: int) -> None:
    """Totals per cell compare only when they cover much the same genes."""
    text = f"The model scales each cell by its total over {trained:,} genes, but this data has {found:,}."
    if found < 0.8 * min(trained, GENOME_WIDE):
        raise BfgrnError(f"{text} Give the counts of all genes.")
    if 2 * found < trained or (trained < GENOME_WIDE and found != trained):
        warn(f"{text} That shifts every value, unless the other genes are hardly expressed.")


def _renormalised(query: AnnData, found: Scale, target: float) -> AnnData:
    if found.base == np.e and np.isclose(found.total, target, rtol=1e-3):
        note(f"The values look like {found}, which is what the model takes.")
        return query
    note(f"The values look like {found}, and are brought to log(1 + x) of {target:,.0f} per cell.")

    def renormalise(block: Matrix, rows: np.ndarray) -> Matrix:
        linear = block.copy()
        stored(linear)[...] = np.expm1(stored(linear) * np.log(found.base))
        return _log1p(linear, np.full(len(rows), found.total), target)

    return _with_values(query, mapped(query.X, renormalise))


def _lowest(matrix: Matrix) -> float:
    return min(float(np.nanmin(values, initial=0)) for values in stored_parts(matrix))


def _log1p(matrix: Matrix, sizes: np.ndarray, target: float) -> Matrix:
    """log(1 + x), after scaling rows of these `sizes` to `target`. An empty cell stays empty."""
    result = matrix.copy()
    factors = target / np.where(sizes > 0, sizes, target)
    step = max(1, BLOCK_VALUES * matrix.shape[0] // max(1, stored(matrix).size))
    for start in range(0, matrix.shape[0], step):
        rows = slice(start, start + step)
        if sparse.issparse(result):
            bounds = result.indptr[start : start + step + 1]
            values, factor = result.data[bounds[0] : bounds[-1]], np.repeat(factors[rows], np.diff(bounds))
        else:
            values, factor = result[rows], factors[rows, None]
        with np.errstate(invalid="ignore", divide="ignore"):  # unused columns may be negative
            values[...] = np.log1p(values * factor)  # in float64, whatever the storage type
    return result


def _with_values(adata: AnnData, matrix: Matrix) -> AnnData:
    with names_may_repeat():
        return AnnData(
            matrix, obs=adata.obs.copy(), var=adata.var.copy(), obsm=dict(adata.obsm), uns=dict(adata.uns)
        )
