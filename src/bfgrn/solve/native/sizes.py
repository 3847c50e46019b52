"""How large each state is, which sets its absolute tolerance.

A state's size is its peak so far, so one that grows from a tiny value is followed closely. One that starts at 0 has
no peak, and may rise as a high power of time, which no step resolves. It borrows its gene's scale until one does.
"""

import math

from bfgrn.solve.layout import Run
from bfgrn.solve.native.language import compiled
from bfgrn.solve.native.vectors import tolerance


@compiled
def guess(s: Run, gene: int) -> float:
    return s.scale[gene] if s.scale[gene] < math.inf else 1.0


@compiled
def track(s: Run, is_exact: bool) -> None:
    """Take in y: the end of a step with its `error`, or else a start or a jump."""
    share = tolerance(s)
    for cell in range(s.cells):
        for gene in range(s.genes):
            i = cell * s.genes + gene
            level = abs(s.y[i])
            s.moved[i] = max(s.moved[i], abs(s.y[i] - s.origin[i]))
            if not s.is_resolved[i] and level > 0:
                allowed = share if s.peak[i] else 1e-4  # its first step is no worse for being short
                if level > s.peak[i] if is_exact else abs(s.error[i]) <= allowed * level:
                    s.is_resolved[i] = 1
                else:
                    s.is_rough[gene] = 1
            s.peak[i] = max(s.peak[i], level)
            s.size[i] = min(s.peak[i], s.scale[gene]) if s.is_resolved[i] else guess(s, gene)


@compiled
def seed(s: Run) -> None:
    """A state that leaves 0 at a rate rises in a line, so it needs no borrowed size."""
    for i in range(s.n):
        if not s.peak[i] and abs(s.k[i]) > 1e-35:
            s.is_resolved[i], s.size[i] = 1, 0


@compiled
def revise(s: Run) -> bool:
    """Give a scale to each gene of unknown size that proved tiny, or mostly an offset. Gives whether any did."""
    is_revised = False
    for gene in range(s.genes):
        peak = moved = 0.0
        for cell in range(s.cells):
            peak, moved = max(peak, s.peak[cell * s.genes + gene]), max(moved, s.moved[cell * s.genes + gene])
        if s.given_scale[gene] < math.inf:
            continue
        if s.is_rough[gene] and 1e-200 < peak < 0.01 * guess(s, gene):
            s.scale[gene], is_revised = peak, True
        elif peak > 1e4 and 1e-14 * peak < moved < min(1e-3 * peak, 0.01 * s.scale[gene]):
            s.scale[gene], is_revised = moved, True
    return is_revised
