"""Whether a course has come to rest.

A small change in a long step proves nothing, as a mode may be slower still. So every rate must also be 0 to within
the rounding of its own terms. That holds in any units, and needs no inverse of a Jacobian that may be singular.
"""

import math

from bfgrn.solve.layout import RESTING, Run
from bfgrn.solve.native.language import compiled
from bfgrn.solve.native.sizes import guess
from bfgrn.solve.native.switches import differs, latch, look_ahead, read
from bfgrn.solve.native.tables import evaluate, push, rates
from bfgrn.solve.native.vectors import add, copy, norm

ROUNDING = 4e-15
SLOPE_ROUNDING = 1e-12
VANISHED = 1e-7  # of its peak: a gene that is below this and goes on falling is on its way to 0
CALM_STEPS = 6  # for which it must do so; each is twice as long as the last


@compiled
def is_vanishing(s: Run, i: int) -> bool:
    level = abs(s.y[i])
    return 0 < level < VANISHED * s.peak[i] and level < 0.9 * abs(s.new[i]) + 1e-40 * s.peak[i]


@compiled
def is_balanced(s: Run) -> bool:
    """Leaves the rates in `spare`, and the most that they may be in `error`."""
    width, slack, bound = s.width, s.trial, s.error
    rates(s, s.now, s.y, s.spare)
    for i in range(s.n):
        share = 10.0 * is_vanishing(s, i)
        slack[i] = (ROUNDING + share) * abs(s.y[i])
        for d in range(width):
            j = s.padded + i * width + d
            least = s.reach[d] * (SLOPE_ROUNDING * s.size[i] + 100 * slack[i])
            slack[j] = (SLOPE_ROUNDING + share) * abs(s.y[j]) + least
    evaluate(s, s.rates, s.now, s.y, s.jacobians, True)
    for i in range(s.jacobian_size):
        s.jacobians[i] = abs(s.jacobians[i])
    push(s, s.rates, s.jacobians, slack, 1, bound, False)
    push(s, s.rates, s.jacobians, slack + s.padded, width, bound + s.padded, False)
    evaluate(s, s.fluxes, s.now, s.y, slack, False)
    later = s.jacobians
    evaluate(s, s.fluxes, s.now + s.elapsed * (s.phase == RESTING), s.y, later, False)
    for i in range(s.n):
        bound[i] += ROUNDING * slack[i]
        # Its terms may fade with time too fast to add up, or be a stand-in for 0 such as `expressions.TINY`.
        negligible = ROUNDING * abs(s.y[i]) * (later[i] < 0.4 * slack[i]) + 1e-40 * guess(s, i % s.genes)
        if 0 < slack[i] * s.elapsed < negligible:
            bound[i] += slack[i]
            continue
        if not abs(s.spare[i]) <= bound[i]:
            return False
        for d in range(width):
            j = s.padded + i * width + d
            if not abs(s.spare[j]) <= bound[j] + SLOPE_ROUNDING * s.reach[d] * slack[i]:
                return False
    return True


@compiled
def next_disturbance(s: Run, h: float) -> float:
    """A later time at which a switch flips or the balance is lost, or -inf."""
    time, found = s.now, -math.inf
    for _ in range(150 + 10 * s.guards.rows):
        end = look_ahead(s, time, time + h)
        time, h = end, 2 * h if end == time + h else h
        read(s, time, s.y, s.level)
        latch(s, s.triggers, s.watches)
        evaluate(s, s.rates, time, s.y, s.trial, False)
        for cell in range(s.cells):
            for row in range(s.triggers):
                found = time if differs(s, s.level, cell * s.guards.rows + row) else found
        for i in range(s.n):
            found = time if 4 * s.error[i] < abs(s.trial[i]) < math.inf else found
        if found == time:
            break
    read(s, s.now, s.y, s.level)
    latch(s, s.triggers, s.watches)
    return found


@compiled
def is_at_rest(s: Run, h: float) -> bool:
    """After a step of h to y, with `new` holding the vector before it."""
    copy(s.trial, s.y, s.length)
    add(s.trial, -1.0, s.new, s.length)
    vanishing = 0
    for i in range(s.n):
        if is_vanishing(s, i):
            s.trial[i], vanishing = 0, vanishing + 1
    # What a vanishing gene makes may still add up without end, which a short step would not show.
    change = norm(s.trial, s.weights, s.length) * (s.elapsed / h if vanishing else 1.0)
    is_calm = s.now >= s.not_before and change <= 3 and is_balanced(s)
    s.calm = s.calm + 1 if is_calm else 0
    if s.calm < (CALM_STEPS if vanishing else 1):
        return False
    if s.phase == RESTING and s.is_forced:
        s.not_before = next_disturbance(s, h)
        if s.not_before > s.now:
            return False
    for i in range(s.n):
        s.y[i] = 0.0 if is_vanishing(s, i) else s.y[i]
    return True
