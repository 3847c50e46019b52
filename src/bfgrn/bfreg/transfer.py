"""Start from a saved backbone."""

from typing import Any

from torch import Tensor

from bfgrn.bfreg.network.backbone import Backbone
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import Settings, changed
from bfgrn.settings.bfreg import BACKBONE_KEYS, BFRegSettings
from bfgrn.training.saved import load_model

_INHERITED = ("genes", "transform", "prior", "mean", "scale", "seen")


def read_pretrained(settings: Settings) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What a new model takes from `pretrained=RUN`: the start of its blueprint, and its backbone's weights."""
    module = load_model(str(settings.pretrained))[0].module
    backbone, before = getattr(module, "backbone", None), module.blueprint
    if not isinstance(backbone, Backbone):
        raise BfgrnError(
            f"pretrained={settings.pretrained} holds task={module.settings.task.name} with "
            f"model={module.settings.model.name}, which has no BFReg-NN backbone. Give a task=impute run."
        )
    if not isinstance(settings.model, BFRegSettings):
        raise BfgrnError(f"model={settings.model.name} has no BFReg-NN backbone. Leave out pretrained.")
    shape = before.get("backbone") or {key: getattr(module.settings.model, key) for key in BACKBONE_KEYS}
    unused = [f"model.{key}" for key, value in shape.items() if getattr(settings.model, key) != value]
    unused += [f"prior.{key}" for key in changed(settings.prior)]
    unused += ["data.transform"] if settings.data.transform != "auto" else []
    if unused:
        warn(f"These settings give way to those of the pretrained model: {listed(unused)}.")
    state = "frozen" if settings.model.freeze else "trained further"
    note(f"The backbone, its genes and its prior come from {settings.pretrained}; it is {state}.")
    inherited = {key: before[key] for key in _INHERITED}
    return inherited | {"backbone": shape, "rescaling": before.get("rescaling")}, backbone.state_dict()
