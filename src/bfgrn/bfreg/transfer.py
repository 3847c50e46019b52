"""Start from a saved backbone, and keep the rows that it saw out of later test sets."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from anndata import AnnData
from torch import Tensor

from bfgrn.bfreg.network.backbone import Backbone
from bfgrn.bfreg.seen import seen_rows
from bfgrn.data.matrices import Matrix
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import Settings, changed
from bfgrn.settings.bfreg import BACKBONE_KEYS, BFRegSettings
from bfgrn.training.saved import load_model
from bfgrn.training.task import Task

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
        seen = seen_rows(adata, values, self.module.blueprint)
        if seen.any():
            note(f"The pretrained model saw {seen.sum():,} of these rows or their groups; none is tested on.")
        return seen
