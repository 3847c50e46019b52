"""What a model keeps of the rows that it was trained on, to know them again in a later test set."""

import base64
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.cells import Cells, dense_rows, in_batches
from bfgrn.data.matrices import Matrix

COMPARISONS = 256  # pairs of genes, of which a row's `order` says which is higher
MOST_SKETCHES = 20_000
# The share of bits in which two sketches of one cell may differ. Those of two cells differ in about half.
MOST_DIFFERENCE = 0.25


def remember_seen(cells: Cells, blueprint: dict[str, Any]) -> dict[str, str]:
    """Hashes of the training and validation rows, added to those of a pretrained model."""
    rows, before = np.r_[cells.split.train, cells.split.val], blueprint.get("seen", {})
    marks = _marks(cells.adata, cells.values, rows)
    if len(set(marks["order"])) < 0.999 * len(set(marks["values"])):  # too few genes to tell cells apart
        del marks["order"]
    seen = {kind: np.union1d(found, _decoded(before, kind)) for kind, found in marks.items()}
    sketched = np.argsort(marks["names"])[:MOST_SKETCHES]
    sketches = np.column_stack([marks["names"][sketched], _sketches(cells.values, rows[sketched], blueprint)])
    seen["sketches"] = np.r_[_decoded(before, "sketches"), sketches.ravel()]
    return before | {kind: base64.b64encode(found.tobytes()).decode() for kind, found in seen.items()}


def seen_rows(adata: AnnData, values: Matrix, blueprint: dict[str, Any]) -> np.ndarray:
    """Which rows the model of `blueprint` was trained or validated on, or others of their group."""
    marks, before = _marks(adata, values, np.arange(adata.n_obs)), blueprint["seen"]
    if not _names_mean_the_same(marks["names"], adata, values, blueprint):
        del marks["names"]
    return np.any([np.isin(found, _decoded(before, kind)) for kind, found in marks.items()], axis=0)


def _names_mean_the_same(
    names: np.ndarray, adata: AnnData, values: Matrix, blueprint: dict[str, Any]
) -> bool:
    """Names such as cell_1 recur in unrelated data, so they count only if the rows that bear them are alike."""
    if "sketches" not in blueprint["seen"]:  # a model of format 1
        return not adata.obs_names.str.isdigit().all()
    known = pd.DataFrame(_decoded(blueprint["seen"], "sketches").reshape(-1, 2), columns=["name", "sketch"])
    pairs = pd.DataFrame({"name": names, "row": range(len(names))}).drop_duplicates("name").merge(known)
    if pairs.empty:
        return True
    differences = _sketches(values, pairs["row"].to_numpy(), blueprint) ^ pairs["sketch"].to_numpy()
    shares = np.unpackbits(differences.view(np.uint8)).reshape(len(pairs), -1).mean(axis=1)
    # A quarter is enough, since the file may hold new cells under old names too.
    return bool(np.quantile(shares, 0.25) < MOST_DIFFERENCE)


def _marks(adata: AnnData, values: Matrix, rows: np.ndarray) -> dict[str, np.ndarray]:
    genes = values.shape[1]
    first, second = np.random.RandomState(0).randint(
        genes, size=(2, COMPARISONS)
    )  # a stream that never changes
    by_values, by_order = [], []
    for batch in in_batches(rows):
        block = dense_rows(values, batch)
        # Half precision forgives the rounding of a file format; a gap counts as a zero, as with task.dropouts.
        by_values.append(_hashes(row.tobytes() for row in block.half().nan_to_num().numpy()))
        # No normalisation of a cell changes which of its genes are zero, or which of two is higher.
        plain = block.nan_to_num().numpy()
        order = np.packbits(np.c_[plain == 0, plain[:, first] > plain[:, second]], axis=1)
        by_order.append(_hashes(row.tobytes() for row in order))
    marks = {
        "values": np.concatenate(by_values),
        "order": np.concatenate(by_order),
        "names": _hashes(name.encode() for name in adata.obs_names[rows]),
    }
    if keys.GROUP in adata.obs:
        marks["groups"] = _hashes(str(group).encode() for group in adata.obs[keys.GROUP].iloc[rows])
    return marks


def _sketches(values: Matrix, rows: np.ndarray, blueprint: dict[str, Any]) -> np.ndarray:
    """64 bits for each row, the signs of random projections: alike rows share most of them."""
    directions = np.random.RandomState(0).normal(size=(values.shape[1], 64)).astype(np.float32)
    mean, scale = (np.array(blueprint[name], dtype=np.float32) for name in ("mean", "scale"))
    bits = []
    for batch in in_batches(rows):
        standardised = np.nan_to_num((dense_rows(values, batch).numpy() - mean) / scale)
        bits.append(
            np.packbits((standardised - standardised.mean(1, keepdims=True)) @ directions > 0, axis=1)
        )
    return np.concatenate(bits).view("<u8").ravel()


def _hashes(items: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(item).digest()[:8] for item in items), dtype="<u8")


def _decoded(seen: dict[str, str], kind: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(seen.get(kind, "")), dtype="<u8")
