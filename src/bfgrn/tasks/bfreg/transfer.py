"""Start from a saved backbone, and keep the rows that it saw out of later test sets."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from anndata import AnnData
from torch import Tensor

from bfgrn import keys
from bfgrn.data.cells import Cells, dense_rows, in_batches
from bfgrn.data.genes import match_names
from bfgrn.data.matrices import Matrix
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.nn.bfreg.backbone import Backbone
from bfgrn.settings import Settings, changed
from bfgrn.settings.bfreg import BACKBONE_KEYS, BFRegSettings
from bfgrn.tasks.base import Task
from bfgrn.tasks.saved import load_model

_INHERITED = ("genes", "transform", "prior", "mean", "scale", "seen")


@dataclass(frozen=True)
class Pretrained:
    """The model of `pretrained=RUN`. Its genes, scale, prior and backbone settings become the new model's."""

    module: Task
    backbone: Backbone

    @classmethod
    def load(cls, settings: Settings) -> Self:
        module, _ = load_model(str(settings.pretrained))
        backbone = getattr(module, "backbone", None)
        if not isinstance(backbone, Backbone):
            raise BfgrnError(
                f"pretrained={settings.pretrained} holds task={module.settings.task.name} with "
                f"model={module.settings.model.name}, which has no BFReg-NN backbone. Give a task=impute run."
            )
        if not isinstance(settings.model, BFRegSettings):
            raise BfgrnError(f"model={settings.model.name} has no BFReg-NN backbone. Leave out pretrained.")
        pretrained = cls(module, backbone)
        shape = pretrained.blueprint()["backbone"]
        unused = [f"model.{key}" for key, value in shape.items() if getattr(settings.model, key) != value]
        unused += [f"prior.{key}" for key in changed(settings.prior)]
        unused += ["data.transform"] if settings.data.transform != "auto" else []
        if unused:
            warn(f"These settings give way to those of the pretrained model: {listed(unused)}.")
        state = "frozen" if settings.model.freeze else "trained further"
        note(f"The backbone, its genes and its prior come from {settings.pretrained}; it is {state}.")
        return pretrained

    def blueprint(self) -> dict[str, Any]:
        before = self.module.blueprint
        shape = before.get("backbone") or {
            key: getattr(self.module.settings.model, key) for key in BACKBONE_KEYS
        }
        return {key: before[key] for key in _INHERITED} | {"backbone": shape}

    def weights(self) -> dict[str, Tensor]:
        return self.backbone.state_dict()

    def saw(self, adata: AnnData, values: Matrix) -> np.ndarray:
        """Which rows it was trained or validated on, going by their values and their group."""
        marks = _marks(adata, values, np.arange(adata.n_obs))
        # Names such as cell_1 recur in unrelated data, so they count only where values cannot be compared.
        lacks_genes = (match_names(self.module.blueprint["genes"], adata.var_names) < 0).any()
        if not lacks_genes or adata.obs_names.str.isdigit().all():
            del marks["names"]
        before = self.module.blueprint["seen"]
        seen = np.any(
            [np.isin(found, _decoded(before.get(kind, ""))) for kind, found in marks.items()], axis=0
        )
        if seen.any():
            note(f"The pretrained model saw {seen.sum():,} of these rows or their groups; none is tested on.")
        return seen


def remember_seen(cells: Cells, blueprint: dict[str, Any]) -> dict[str, str]:
    """Hashes of the training and validation rows, added to those of a pretrained model."""
    seen = dict(blueprint.get("seen", {}))
    for kind, marks in _marks(cells.adata, cells.values, np.r_[cells.split.train, cells.split.val]).items():
        seen[kind] = base64.b64encode(np.union1d(marks, _decoded(seen.get(kind, ""))).tobytes()).decode()
    return seen


def _marks(adata: AnnData, values: Matrix, rows: np.ndarray) -> dict[str, np.ndarray]:
    # Half precision forgives the rounding of a file format; a gap counts as a zero, as with task.dropouts.
    blocks = (dense_rows(values, batch).half().nan_to_num().numpy() for batch in in_batches(rows))
    marks = {
        "values": _hashes(row.tobytes() for block in blocks for row in block),
        "names": _hashes(name.encode() for name in adata.obs_names[rows]),
    }
    if keys.GROUP in adata.obs:
        marks["groups"] = _hashes(str(group).encode() for group in adata.obs[keys.GROUP].iloc[rows])
    return marks


def _hashes(items: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(item).digest()[:8] for item in items), dtype="<u8")


def _decoded(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype="<u8")
