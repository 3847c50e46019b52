"""A system with values, together with the conditions under which to study it."""

from dataclasses import dataclass

import numpy as np

from bfgrn.dynamics.system import System


@dataclass
class Circuit:
    system: System  # with a value for every parameter
    start: np.ndarray  # [N, C, G], typical initial states
    inputs: np.ndarray  # [N, C, I]
    period: tuple[float, float]  # the time of the initial states, and the last time of interest
    scale: np.ndarray  # [G]
    draws: np.ndarray | None = None  # [draws, P], plausible values of the parameters in `infer`
