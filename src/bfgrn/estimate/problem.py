"""A system together with the time courses that it should explain."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bfgrn.data.times import clock_zero
from bfgrn.data.tracks import Tracks
from bfgrn.estimate.matching import with_knockouts
from bfgrn.estimate.scales import ParameterSpace, natural_scales
from bfgrn.messages import BfgrnError, note
from bfgrn.systems.formula import Formula
from bfgrn.systems.kernels import Array, namespace
from bfgrn.systems.origins import with_origins
from bfgrn.systems.system import System


@dataclass
class Course:
    """N series of C cells with G genes, seen as O outputs at T times. `times[:, 0]` is where each starts.

    Values and states are counted from the system's origins.
    """

    system: System
    outputs: list[str]
    times: Array  # [N, T]
    values: Array  # [N, T, C, O], NaN where there is no noisy measurement
    inputs: Array  # [N, C, I], doses last
    known: Array  # [N, C, G], initial states that are given as numbers; NaN elsewhere
    is_free: Array  # [N, C, G], initial states that are estimated; the rest follow the system's `initial`
    never_negative: Array  # [G], unmeasured genes that are kept at or above 0
    gene_scale: Array  # [G]
    output_scale: Array  # [O]
    time_scale: float
    space: ParameterSpace

    @cached_property
    def observe(self) -> Formula:
        return self.system.outputs(self.outputs, from_origins=True)

    @property
    def spans(self) -> Array:
        """[N, 1]"""
        return self.times[:, -1:] - self.times[:, :1]

    @property
    def fractions(self) -> Array:
        """[N, T]: how far through its series each time lies."""
        return (self.times - self.times[:, :1]) / self.spans.clip(min=1e-300)

    def initial_state(self, parameters: Array, guess: Array) -> tuple[Array, Array]:
        """The initial state [..., N, C, G], with `guess` where it is free, and its derivative [..., G, P]."""
        xp = namespace(guess)
        written = self.system.start.linearise(self.times[:, :1], guess, parameters, self.inputs)
        is_open = xp.isnan(self.known)
        state = xp.where(self.is_free, guess, xp.where(is_open, written.value, self.known))
        return state, written.by_parameter * is_open[..., None]

    def at(self, fractions: Array) -> Array:
        """The times [N, Q] that lie these `fractions` [Q] of the way through each series."""
        return self.times[:, :1] + self.spans * fractions

    def first_guess(self, times: np.ndarray) -> np.ndarray:
        """States [N, Q, C, G] at `times` [N, Q]: straight lines through what is known of each gene."""
        genes = self.system.genes
        seen = np.full((*self.values.shape[:3], len(genes)), np.nan)
        for index, name in enumerate(self.outputs):
            if name in genes:
                seen[..., genes.index(name)] = self.values[..., index]
        seen[:, 0] = np.where(np.isnan(self.known), seen[:, 0], self.known)
        guess = np.ones((*times.shape, *seen.shape[2:])) * self.gene_scale
        is_seen = ~np.isnan(seen)
        for series, cell, gene in np.argwhere(is_seen.any(axis=1)):
            steps = is_seen[series, :, cell, gene]
            line = self.times[series, steps], seen[series, steps, cell, gene]
            guess[series, :, cell, gene] = np.interp(times[series], *line)
        return guess


def build_course(system: System, tracks: Tracks, exact_start: bool) -> Course:
    """Settle how each series starts, and the natural sizes of all unknowns."""
    choices = [*system.genes, *system.observables]
    system, inputs = with_knockouts(system, tracks.inputs, tracks.knockouts)
    system = with_origins(system, {name: _column(tracks, name) for name in tracks.columns}, tracks.times)
    tracks = dataclasses.replace(tracks, values=tracks.values - system.origins_of(tracks.columns))
    sizes = _sizes(tracks)
    known = np.full((*inputs.shape[:2], len(system.genes)), np.nan)
    if exact_start:
        known = _take_exact_start(system, tracks, inputs)
    known[system.knocked_out(inputs)] = 0
    is_free = np.isnan(known) & np.array([gene not in system.initial for gene in system.genes])
    if exact_start and is_free.any():
        series, cell, gene = np.argwhere(is_free)[0]
        raise BfgrnError(
            f"data.exact_start=true needs every gene at the first time point, but {system.genes[gene]} is empty in "
            f"{tracks.name(series)}{f', cell {cell}' if system.tissue else ''}. Fill it in, or leave the option out."
        )

    outputs = [name for name in choices if name in sizes and np.isfinite(_column(tracks, name)).any()]
    values = tracks.values[..., [tracks.columns.index(name) for name in outputs]]
    # Every course gets a first step of its own for the start, which may lie before the first measurement.
    origin, zero = tracks.times[:, :1], clock_zero(tracks.times)
    if system.initial and not exact_start and (origin > zero).any():
        note(f"The system's `initial` values hold at t = {zero:.12g}, before the first measurement.")
        origin = np.minimum(origin, zero)
    times = np.hstack([origin, tracks.times])
    values = np.concatenate([np.full_like(values[:, :1], np.nan), values], axis=1)

    duration = float(np.median((times[:, -1] - times[:, 0]).clip(min=np.ptp(times) * 1e-6))) or 1.0
    gene_scale, time_scale, space = natural_scales(
        system, sizes or {system.genes[0]: 1.0}, np.abs(inputs).max(axis=(0, 1)), duration
    )
    never_negative = ~np.isin(system.genes, outputs)
    never_negative &= system.stays_positive(
        space.values(space.starts(8, np.random.default_rng(0))), inputs[0], gene_scale
    )
    never_negative &= not (known < 0).any() and not (np.nansum(values, axis=(0, 1, 2)) < 0).any()
    output_scale = np.array([sizes[name] for name in outputs])
    return Course(
        system,
        outputs,
        times,
        values,
        inputs,
        known,
        is_free,
        never_negative,
        gene_scale,
        output_scale,
        time_scale,
        space,
    )


def _column(tracks: Tracks, name: str) -> np.ndarray:
    return tracks.values[..., tracks.columns.index(name)]


def _sizes(tracks: Tracks) -> dict[str, float]:
    """The root mean square of each column that has any value. One that is all 0 borrows the others' size."""
    present = {
        name: column[np.isfinite(column)] for name in tracks.columns for column in [_column(tracks, name)]
    }
    sizes = {name: float(np.sqrt(np.mean(values**2))) for name, values in present.items() if values.size}
    return {name: size or max(sizes.values()) or 1.0 for name, size in sizes.items()}


def _take_exact_start(system: System, tracks: Tracks, inputs: np.ndarray) -> np.ndarray:
    """Move the genes' first values out of `tracks`, since they are no noisy measurements. Returns [N, C, G]."""
    known = np.full((*inputs.shape[:2], len(system.genes)), np.nan)
    written = system.start(0.0, known, np.full(len(system.infer), np.nan), inputs)
    for index, gene in enumerate(system.genes):
        if gene not in tracks.columns:
            continue
        first = _column(tracks, gene)[:, 0]
        known[..., index], first[...] = first, np.nan
        differs = np.isfinite(known[..., index]) & ~np.isclose(known[..., index], written[..., index], atol=0)
        if gene in system.initial and (differs & ~system.knocked_out(inputs)[..., index]).any():
            given = known[..., index][differs][0] + system.origins.get(gene, 0)
            raise BfgrnError(
                f"The system starts {gene} at {system.initial[gene]}, but data.exact_start=true starts it at "
                f"{given:g}. Remove it from `initial`, or leave the option out."
            )
    return known
