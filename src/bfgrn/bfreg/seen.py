"""What a model keeps of the rows that it was trained on, to know them again in a later test set.

Hashes find a row that is unchanged, or only normalised again. A sketch, the signs of random projections, finds one
that has also lost genes or been corrected: the more alike two rows are, the fewer bits differ.
"""

import base64
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from anndata import AnnData

from bfgrn import keys
from bfgrn.bfreg.cells import Cells, dense_rows, in_batches
from bfgrn.data.matrices import Matrix, at_most

BITS = 256  # of a sketch; also the pairs of genes of which a row's `order` says which is higher
NEIGHBOUR = 5  # a cell's own sketch is far closer than that of this neighbour
PROBE = 2000  # rows that are looked for before all are


def remember_seen(cells: Cells, blueprint: dict[str, Any]) -> dict[str, str]:
    """The marks of the training and validation rows, added to those of a pretrained model."""
    rows, before = np.r_[cells.split.train, cells.split.val], blueprint.get("seen", {})
    marks, sketches = _marks(cells.adata, cells.values, rows, blueprint)
    if len(set(marks["order"])) < 0.999 * len(set(marks["values"])):  # too few genes to tell cells apart
        del marks["order"]
    named = np.r_[_decoded(before, "sketches"), np.column_stack([marks.pop("names"), sketches]).ravel()]
    seen = {kind: np.union1d(found, _decoded(before, kind)) for kind, found in marks.items()}
    return before | {
        kind: base64.b64encode(part.tobytes()).decode() for kind, part in (seen | {"sketches": named}).items()
    }


def seen_rows(adata: AnnData, values: Matrix, blueprint: dict[str, Any]) -> np.ndarray:
    """Which rows the model of `blueprint` was trained or validated on, or others of their group."""
    (marks, sketches), before = _marks(adata, values, np.arange(adata.n_obs), blueprint), blueprint["seen"]
    # Only format 1 lists names without sketches, and a row's number is no name.
    kinds = [kind for kind in marks if kind != "names" or not adata.obs_names.str.isdigit().all()]
    seen = np.any([np.isin(marks[kind], _decoded(before, kind)) for kind in kinds], axis=0)
    if len(named := _decoded(before, "sketches").reshape(-1, 1 + BITS // 64)):
        seen |= _by_name(marks["names"], sketches, named[:, 0], named[:, 1:])
        seen[~seen] = _by_likeness(sketches[~seen], np.unique(named[:, 1:], axis=0))
    return seen


def _by_name(
    names: np.ndarray, sketches: np.ndarray, known_names: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Names such as cell_1 recur in unrelated data, so they count only if the rows that bear them are alike."""
    _, rows, places = np.intersect1d(names, known_names, return_indices=True)
    differing = _bits(sketches[rows] ^ known[places]).mean(axis=1)
    # Unrelated cells differ in about half. A quarter of the rows is enough: some old names may be of new cells.
    return np.isin(names, known_names) & bool(len(rows) and np.quantile(differing, 0.25) < 0.25)


def _by_likeness(sketches: np.ndarray, known: np.ndarray) -> np.ndarray:
    """With few genes, new cells fall near known ones by chance, as often as those do near each other."""
    if len(sketches) and len(known) > NEIGHBOUR:
        probe, own = (part[at_most(np.arange(len(part)), PROBE)] for part in (sketches, known))
        by_chance = _stands_out(own, known, skip=1).mean() * len(probe)
        if _stands_out(probe, known).sum() > 2 * by_chance + 3:
            return _stands_out(sketches, known, ratio=0.7)  # some are known, so doubt counts against a row
    return np.zeros(len(sketches), dtype=bool)


def _stands_out(sketches: np.ndarray, known: np.ndarray, skip: int = 0, ratio: float = 0.5) -> np.ndarray:
    """Whether each sketch is far closer to one of `known` than to the next ones, leaving out the `skip` closest."""
    found = []
    for rows in in_batches(np.arange(len(sketches)), PROBE):
        signs, best = _signs(sketches[rows]), torch.empty(len(rows), 0)
        for part in in_batches(np.arange(len(known)), 8192):
            best = torch.cat([best, signs @ _signs(known[part]).T], 1).topk(NEIGHBOUR + skip).values
        closest, further = ((BITS - best[:, place]) / 2 for place in (skip, -1))
        found.append((closest < ratio * further) & (further - closest > (1 - ratio) * BITS / 5))
    return torch.cat(found).numpy()


def _marks(
    adata: AnnData, values: Matrix, rows: np.ndarray, blueprint: dict[str, Any]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Hashes of each kind, [rows], and sketches, [rows, BITS / 64]."""
    random = np.random.RandomState(0)  # whose numbers NumPy never changes
    first, second = random.randint(values.shape[1], size=(2, BITS))
    directions = random.normal(size=(values.shape[1], BITS)).astype(np.float32)
    mean, scale = (np.array(blueprint[name], dtype=np.float32) for name in ("mean", "scale"))
    by_values, by_order, sketches = [], [], []
    for batch in in_batches(rows):
        block = dense_rows(values, batch)
        # Half precision forgives the rounding of a file format; a gap counts as a zero, as with task.dropouts.
        by_values.append(_hashes(row.tobytes() for row in block.half().nan_to_num().numpy()))
        # No normalisation of a cell changes which of its genes are zero, or which of two is higher.
        plain = block.nan_to_num().numpy()
        order = np.packbits(np.c_[plain == 0, plain[:, first] > plain[:, second]], axis=1)
        by_order.append(_hashes(row.tobytes() for row in order))
        standardised = (block - torch.as_tensor(mean)) / torch.as_tensor(scale)
        centred = (standardised - standardised.nanmean(1, keepdim=True)).nan_to_num().numpy()
        sketches.append(np.packbits(centred @ directions > 0, axis=1))
    marks = {
        "values": np.concatenate(by_values),
        "order": np.concatenate(by_order),
        "names": _hashes(name.encode() for name in adata.obs_names[rows]),
    }
    if keys.GROUP in adata.obs:
        marks["groups"] = _hashes(str(group).encode() for group in adata.obs[keys.GROUP].iloc[rows])
    return marks, np.concatenate(sketches).view("<u8")


def _bits(sketches: np.ndarray) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(sketches).view(np.uint8), axis=1)


def _signs(sketches: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(_bits(sketches)).float() * 2 - 1


def _hashes(items: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(item).digest()[:8] for item in items), dtype="<u8")


def _decoded(seen: dict[str, str], kind: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(seen.get(kind, "")), dtype="<u8")
