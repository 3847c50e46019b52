"""The units of a result's times and values, which its figures write on their axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SCALES = {"log1p": "log1p", "lognorm": "log1p per 10k"}


@dataclass(frozen=True)
class Units:
    time: str = ""  # such as "hours"; empty if the times are plain numbers
    transform: str = "none"
    source: str = "data"  # whose units they are, where nothing names them

    @classmethod
    def of_model(cls, blueprint: Mapping[str, Any]) -> Units:
        system, transform = blueprint.get("system", {}), blueprint.get("transform") or {}
        # A system that was cut from a data set has its own clock, which may be pseudotime.
        time = system.get("time_unit") or ("" if system.get("transform") else blueprint["time_unit"])
        return cls(time, transform.get("method", "none"))

    @classmethod
    def of_system(cls, system: Any) -> Units:
        return cls(system.time_unit or "", system.transform or "none", "system")

    def draw(self, draw: Callable[[], Figure]) -> Figure:
        """The figure of `draw`, with these units on its axes."""
        token = _drawing_in.set(self)
        try:
            return draw()
        finally:
            _drawing_in.reset(token)


# Set around the drawing, so that tasks and analyses need not hand the units down to each figure.
_drawing_in: ContextVar[Units] = ContextVar("units")


def time_label(name: str = "time") -> str:
    units = _drawing_in.get(Units())
    return f"{name} ({units.time or units.source + ' units'})"


def moment(time: float) -> str:
    return f"t = {time:.4g} {_drawing_in.get(Units()).time}".strip()


def value_scale() -> str:
    units = _drawing_in.get(Units())
    return _SCALES.get(units.transform, f"{units.source} units")
