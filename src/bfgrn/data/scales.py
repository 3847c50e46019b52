"""Tell counts from logarithms from centred values, by looking at them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.matrices import blocks, stored, sums, take_columns
from bfgrn.messages import BfgrnError

FARTHEST_QUERY = 100  # times the size of a gene in a fit
LARGEST_LOG = 30.0  # no logarithm of an expression value is larger
LARGEST_COUNT = 2.0**24  # no typical count is larger; from here on, every float32 is whole


@dataclass(frozen=True)
class Scale:
    """A summary of the non-zero values of a matrix, enough to see that another is on a different scale."""

    genes: int  # in the file, before data.genes
    values: int
    whole: bool
    negative: float  # the share of values below zero
    typical: float  # the mean magnitude
    largest: float
    # Where every row is log(1 + x) of values with one sum: the base and that sum. Otherwise 0.
    base: float = 0.0
    total: float = 0.0

    @classmethod
    def of(cls, adata: AnnData, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Self:
        """Judged on `rows` and `columns`; only the sums per row cover all columns."""
        count, negative, magnitude, largest, whole = 0, 0, 0.0, 0.0, True
        for block in blocks(adata.X, rows):
            values = stored(block if columns is None else take_columns(block, columns))
            sizes = np.fmax(np.abs(values), 0)  # a gap counts as a zero
            count += int(np.count_nonzero(sizes))
            negative += int(np.count_nonzero(values < 0))
            whole = whole and bool((sizes == np.round(sizes)).all())
            magnitude += float(sizes.sum())
            largest = max(largest, float(sizes.max(initial=0)))
        genes = int(adata.uns.get(keys.GENES_READ, adata.n_vars))
        logged = not whole and not negative and largest <= LARGEST_LOG
        base, total = _normalisation(adata, rows) if logged else (0.0, 0.0)
        share, typical = negative / max(count, 1), magnitude / max(count, 1)
        return cls(genes, count, whole, share, typical, largest, base, total)

    @property
    def is_counted(self) -> bool:
        """Whether the values are whole, and not merely too large to show their fractions."""
        return self.whole and self.typical <= LARGEST_COUNT

    @property
    def kind(self) -> str:
        if self.negative > 0.2:
            return "centred"
        if self.is_counted and not self.negative:
            return "counts"
        return "log" if self.largest <= LARGEST_LOG else "linear"

    def __str__(self) -> str:
        if self.base:
            name = "log" if self.base == np.e else f"log{self.base:g}"
            return f"{name}(1 + x) of {self.total:,.0f} per cell"
        words = {
            "counts": "raw counts",
            "centred": "z-scored or centred values",
            "log": "log-scale or other small values",
            "linear": "values on a linear scale",
        }
        return f"{words[self.kind]} (typically {self.typical:.3g}, at most {self.largest:.3g})"

    def clashes_with(self, other: "Scale", sized: bool) -> bool:
        """Whether `other` is plainly on another scale. `sized` says that magnitudes matter to the model."""
        if not other.values or not self.values:
            return False
        kinds = {self.kind, other.kind}
        enough = other.values >= 30  # a few values may all be small, or positive, by chance
        if "centred" in kinds and min(self.negative, other.negative) < 0.02:
            return enough or other.kind == "centred"
        if not sized:
            return len(kinds) == 2 and "log" in kinds  # CPM and counts are the same once rows are scaled
        if self.is_counted != other.is_counted and (self.is_counted or other.values >= 4):
            return True
        if kinds == {"log", "linear"} and _ratio(self.largest, other.largest) > 3:
            return enough or other.kind == "linear"
        if self.base and other.base:
            return self.base != other.base or _ratio(self.total, other.total) > 1.5
        return enough and _ratio(self.typical, other.typical) > 10

    def drifts_from(self, other: "Scale") -> bool:
        """Whether magnitudes differ by enough to mention. Base 2 against base e is a factor of 1.44."""
        limit = 1.35 if self.kind == "log" else 2.0
        return min(self.values, other.values) >= 30 and _ratio(self.typical, other.typical) > limit


def check_units(query: pd.DataFrame, sizes: pd.Series, fitted: np.ndarray) -> None:
    """Stop at a query in other units than a fit whose genes had these `sizes`, and states such as `fitted`.

    The user's own equations take any kind of number, so this asks less than `Scale.clashes_with`.
    """
    values, advice = query.filter(sizes.index), "Give it in the units of training."
    # A gene with an offset is sized without it, so its distance from where the fit has it counts too.
    levels = pd.Series(fitted.reshape(-1, len(sizes)).mean(axis=0), sizes.index)
    distances = np.minimum(values.abs().median(), (values - levels[values.columns]).abs().median())
    if len(large := values.columns[distances > FARTHEST_QUERY * sizes[values.columns]]):
        raise BfgrnError(
            f"The data is on another scale: {large[0]} is over {FARTHEST_QUERY} times its size in the fit. {advice}"
        )
    is_scored = (values.mean().abs() < 1e-3).all() and np.allclose(values.std(), 1, atol=0.06)
    if len(values) > 9 and values.size and is_scored and fitted.mean() > 0.5 * np.abs(fitted).mean():
        raise BfgrnError(f"The data is on another scale: it is z-scored, unlike in the fit. {advice}")


def _ratio(first: float, second: float) -> float:
    return max(first, second) / min(first, second)


def _normalisation(adata: AnnData, rows: np.ndarray | None) -> tuple[float, float]:
    """The base in which all rows have the same sum once the logarithm is undone, and that sum."""
    sample = next(blocks(adata.X, rows))[:200]
    if (stored(sample) > LARGEST_LOG).any():  # in a column that was not judged
        return 0.0, 0.0
    for base in (np.e, 2.0, 10.0):
        linear = sample.copy()
        stored(linear)[...] = np.expm1(stored(linear) * np.log(base))
        totals = sums(linear, axis=1)
        totals = totals[totals > 0]
        if not len(totals) or adata.n_vars < 10:
            break
        middle = float(np.median(totals))
        # One or two rows agree with themselves in any base; only a customary total is evidence then.
        customary = any(np.isclose(middle, total, rtol=1e-4) for total in (1e4, 1e5, 1e6))
        if np.allclose(totals, middle, rtol=2e-3) and (customary or (len(totals) >= 5 and middle >= 100)):
            return float(base), float(f"{middle:.5g}")
    return 0.0, 0.0
