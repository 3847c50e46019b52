"""The `analysis.*` keys. Each analysis runs in the module of its name in `bfgrn.analysis`."""

from dataclasses import dataclass, field

from bfgrn.settings.base import Count, NonNegative, Positive, Section, Starts


@dataclass(kw_only=True)
class SteadyStates(Section):
    name: str = "steady_states"
    starts: Starts = 512  # in each round of the search


@dataclass(kw_only=True)
class Bifurcation(Section):
    name: str = "bifurcation"
    parameter: str | None = None  # or `cells`, for the size of the tissue
    range: tuple[float, float] | None = None  # by default from half its value to half as much again
    starts: Starts = 256


@dataclass(kw_only=True)
class Knockout(Section):
    name: str = "knockout"
    genes: list[str] | str = field(default_factory=list)
    dose: NonNegative = 0.0  # multiplies the genes' production
    end: float | None = None  # by default the end of the fitted data, or simulation.end


@dataclass(kw_only=True)
class Design(Section):
    name: str = "design"
    noise: Positive = 0.1  # of a measurement, relative to the size of what is measured
    picks: Count = 20


ANALYSES = {choice.name: choice for choice in (SteadyStates(), Bifurcation(), Knockout(), Design())}
