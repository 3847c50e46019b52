"""Gene regulatory models that predict, from single-cell data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bfgrn.messages import BfgrnError

if TYPE_CHECKING:
    from bfgrn.api import Fit, Result, analyze, check, collect, load, predict, simulate, train

__version__ = "0.2.0"
__all__ = [
    "BfgrnError",
    "Fit",
    "Result",
    "analyze",
    "check",
    "collect",
    "load",
    "predict",
    "simulate",
    "train",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that --help and mistakes in settings do not wait for the numerical libraries.
    if name in __all__:
        return getattr(import_module("bfgrn.api"), name)
    raise AttributeError(f"module 'bfgrn' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
