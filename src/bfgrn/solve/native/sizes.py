"""How large each state is, which sets its absolute tolerance.

A state's size is its peak so far, so one that grows from a tiny value is followed closely. One that leaves 0 as a
high power of time cannot be followed so at any fair cost, and borrows its gene's scale.
"""

import math

from bfgrn.solve.layout import Run
from bfgrn.solve.native.language import compiled

NOTHING = 1e-35  # in any units; `expressions.TINY` leaves such traces


@compiled
def guess(s: Run, gene: int) -> float:
    return s.scale[gene] if s.scale[gene] < math.inf else 1.0


@compiled
def track(s: Run, is_exact: bool) -> None:
    """Take in y: a start or a jump, or else the end of a step with its `error`."""
    for cell in range(s.cells):
        for gene in range(s.genes):
            i = cell * s.genes + gene
            level = abs(s.y[i])
            if abs(s.y[i] - s.origin[i]) > s.moved[i]:
                s.moved[i] = abs(s.y[i] - s.origin[i])
            if not (level > s.peak[i] or is_exact):
                continue
            if level > s.peak[i] and not s.is_resolved[i]:
                is_gentle = not s.elapsed and level > NOTHING > s.peak[i] and abs(s.error[i]) < 1e-4 * level
                s.is_resolved[i] = is_exact or is_gentle
                s.is_rough[gene] += not s.is_resolved[i]
            s.peak[i] = max(s.peak[i], level)
            s.size[i] = min(s.peak[i] if s.is_resolved[i] else max(s.peak[i], guess(s, gene)), s.scale[gene])


@compiled
def seed(s: Run) -> None:
    """A state that leaves 0 at a rate rises in a line, so it needs no borrowed size."""
    for i in range(s.n):
        if s.peak[i] < NOTHING < abs(s.k[i]):
            s.is_resolved[i], s.size[i] = 1, s.peak[i]


@compiled
def excuse_noise(s: Run) -> None:
    """A gene that is only the rounding of a difference has no digits to get right. A last resort, for a crawl."""
    largest = 0.0
    for i in range(s.n):
        largest = max(largest, min(s.peak[i], s.scale[i % s.genes]))
    for i in range(s.n):
        if s.peak[i] < 1e-10 * largest:
            s.noise[i] = 1e-14 * largest


@compiled
def revise(s: Run) -> bool:
    """Give a scale to each gene of unknown size that proved tiny, or mostly an offset. Gives whether any did."""
    is_revised = False
    for gene in range(s.genes):
        peak = moved = noise = 0.0
        for cell in range(s.cells):
            i = cell * s.genes + gene
            peak, moved, noise = max(peak, s.peak[i]), max(moved, s.moved[i]), max(noise, s.noise[i])
        if s.given_scale[gene] < math.inf or noise:
            continue
        if s.is_rough[gene] and NOTHING < peak < 1e-3 * guess(s, gene):
            s.scale[gene], is_revised = peak, True
        elif peak > 1e4 and 1e-14 * peak < moved < min(1e-3 * peak, 0.01 * s.scale[gene]):
            s.scale[gene], is_revised = moved, True
    return is_revised
