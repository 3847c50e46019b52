"""Noise that is normal, log-normal or both, as a transform that makes it even.

With h(y) = k·asinh(y / k), noise of standard deviation σ on h(y) is σ on values well below the knee k, and the
share σ / k of values well above it (Durbin et al. 2002). An infinite knee is normal noise, and a tiny one log-normal.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bfgrn.messages import BfgrnError, listed, suggest
from bfgrn.systems.kernels import Array
from bfgrn.systems.system import System

TINY_KNEE = 1e-6  # of the least value


@dataclass
class NoiseModel:
    """For O outputs, with N × T × C values each."""

    kinds: list[str]  # auto, normal, lognormal, both, or log1p
    knee: Array  # [O]
    given: Array  # [O], σ where it is known, or for log-normal noise σ / k; else NaN
    errors: Array  # [N, T, C, O], standard errors; NaN throughout an output that has none
    group: Array  # [O]; the outputs of a group have one knee and one σ
    scale: Array  # [O], the size of the values in each output's group
    origin: Array  # [O], which the values are counted from
    spread: Array = 1.0  # the standard errors of h(y), and 1 for outputs that have none
    stretch: Array = 0.0  # [O], what the change of variable adds to −2 log likelihood

    @classmethod
    def of(
        cls,
        system: System,
        outputs: list[str],
        scale: np.ndarray,
        setting: float | str | Mapping[str, float | str],
        errors: np.ndarray,
        is_logged: bool,
    ) -> "NoiseModel":
        """What the system file and the `setting` task.noise say. `suited_to` must follow."""
        asked = setting if isinstance(setting, Mapping) else dict.fromkeys(outputs, setting)
        for name in asked.keys() - set(outputs):
            raise BfgrnError(f"task.noise names '{name}', which is not measured. {suggest(name, outputs)}")
        said = [asked.get(name, system.noise_of(name)) for name in outputs]
        given = np.array([np.nan if isinstance(own, str) else own for own in said])
        given[np.isfinite(errors).any(axis=(0, 1, 2))] = 1.0
        kinds = [
            own if isinstance(own, str) else system.noise_of(name)
            for name, own in zip(outputs, said, strict=True)
        ]
        origin, group = system.origins_of(outputs), np.arange(len(outputs))
        for index, kind in enumerate(kinds):
            if is_logged and kind not in ("auto", "normal"):
                raise BfgrnError(
                    f"data.transform sets the scale of the noise. Leave it out, or leave out `{kind}`."
                )
            if kind == "both" and np.isfinite(given[index]):
                raise BfgrnError(
                    f"The noise of {outputs[index]} is given, so its kind is normal or lognormal."
                )
            # A share of a value that is mostly an offset is the same everywhere.
            is_plain = kind == "auto" and (origin[index] or np.isfinite(given[index]))
            kinds[index] = "log1p" if is_logged else "normal" if is_plain else kind
        for names in system.shared_noise:
            members = np.flatnonzero(np.isin(outputs, names) & np.isnan(given))
            group[members] = members[:1]
            if len({kinds[index] for index in members}) > 1:
                raise BfgrnError(f"{listed(names)} share their noise level, so they need one kind of noise.")
        scale = (
            np.exp((group == group[:, None]) @ np.log(scale) / np.bincount(group)[group])
            if len(group)
            else scale
        )
        return cls(kinds, np.full(len(outputs), np.inf), given, errors, group, scale, origin)

    def suited_to(self, values: np.ndarray, outputs: list[str]) -> "NoiseModel":
        """Ready for these `values`, with normal noise where the kind is still to be chosen."""
        kinds, tiny = np.array(self.kinds, dtype=str), self.tiny_knees(values)
        if (is_impossible := (kinds == "lognormal") & np.isnan(tiny)).any():
            raise BfgrnError(
                f"{listed(np.array(outputs)[is_impossible])} has values of 0 or less, which log-normal noise cannot "
                "give. Use `both`, or leave those values empty."
            )
        knee = np.select([kinds == "lognormal", kinds == "both"], [tiny, 0.1 * self.scale], np.inf)
        return self.with_knees(knee, values)

    def tiny_knees(self, values: np.ndarray) -> np.ndarray:
        """[O]: the knees of log-normal noise; NaN where not all values are positive."""
        least = np.fmin.reduce(values + self.origin, axis=(0, 1, 2))
        least = np.where(self.together, least, np.inf).min(axis=1, initial=np.inf)
        return np.where(least > 0, TINY_KNEE * least, np.nan)

    def with_knees(self, knee: np.ndarray, values: np.ndarray) -> "NoiseModel":
        model = replace(self, knee=knee)
        slope = model.stabilised(values)[1]
        model.spread = np.where(np.isnan(self.errors), 1.0, self.errors * slope)
        model.stretch = 2 * np.where(np.isnan(values), 0, np.log(model.spread / slope)).sum(axis=(0, 1, 2))
        return model

    def stabilised(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """h and its derivative at `values` [..., O]."""
        if "log1p" in self.kinds:
            return np.log1p(values), 1 / (1 + values)
        if (is_plain := np.isinf(self.knee)).all():
            return values, np.ones_like(values)
        knee = np.where(is_plain, 1.0, self.knee)
        ratio = (values + self.origin) / knee
        return np.where(is_plain, values, knee * np.arcsinh(ratio)), np.where(
            is_plain, 1, 1 / np.hypot(1, ratio)
        )

    @property
    def together(self) -> np.ndarray:
        """[O, O]: whether two outputs are in one group."""
        return np.asarray(self.group == self.group[:, None])

    @property
    def size(self) -> np.ndarray:
        """[O]: how much h changes when a usual value changes by its own size."""
        return self.scale * self.stabilised(self.scale)[1]

    @property
    def has_errors(self) -> np.ndarray:
        """[O]"""
        return np.asarray(np.isfinite(self.errors[0, 0, 0]))

    @property
    def known_level(self) -> np.ndarray:
        """[O]: σ where it is given."""
        return np.asarray(self.given * np.where(np.isinf(self.knee) | self.has_errors, 1, self.knee))
