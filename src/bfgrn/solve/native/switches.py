"""Finding where a guard changes sign, and crossing there.

Within a step each switch keeps its value, so the rates are smooth. Guards that depend on no gene are searched
before a step, and the others after it, on its dense output.
"""

import math

from bfgrn.solve.layout import CHATTERS, SETTLING, Floats, Run
from bfgrn.solve.native import dopri, radau
from bfgrn.solve.native.language import EPSILON, compiled
from bfgrn.solve.native.tables import clock, evaluate, push, set_inputs
from bfgrn.solve.native.vectors import add, copy, fill

PIECES = 3  # of a step, each of which is searched by a parabola


@compiled
def interpolate(s: Run, h: float, share: float, out: Floats, length: int) -> None:
    if s.is_stiff:
        radau.interpolate(s, share, out, length)
    else:
        dopri.interpolate(s, h, share, out, length)


@compiled
def instant(time: float) -> float:
    return max(EPSILON * abs(time), 1e-100)


@compiled
def read(s: Run, time: float, state: Floats, out: Floats) -> None:
    """The guards. One that time is just taking below 0 counts as below, so that `t > 5` acts at 5."""
    count, has_zero = s.cells * s.guards.rows, False
    evaluate(s, s.guards, time, state, out, False)
    for i in range(count):
        has_zero |= out[i] == 0
    if has_zero and s.phase != SETTLING:
        evaluate(s, s.guards, time + instant(time), state, s.nudged, False)
        for i in range(count):
            if out[i] == 0 and s.nudged[i] < 0:
                out[i] = -1e-300


@compiled
def differs(s: Run, levels: Floats, i: int) -> bool:
    return levels[i] < 0 if s.signs[i] else levels[i] >= 0


@compiled
def first_root(s: Run, low: Floats, high: Floats, is_timed: bool) -> float:
    """By secants, the share of the way to `high` at which the first guard of this kind changes sign, or inf."""
    share = math.inf
    for cell in range(s.cells):
        for row in range(s.watches):
            i = cell * s.guards.rows + row
            if s.is_timed[row] == is_timed and differs(s, high, i):
                secant = low[i] / (low[i] - high[i])
                share = min(share, secant if 0 <= secant <= 1 else 0.5)
    return share


@compiled
def probe(s: Run, h: float, at: float, out: Floats) -> None:
    """The guards `at` a share of the step h. With h = 0, `at` is a time, and the state stays as it is."""
    if h:
        interpolate(s, h, at, s.trial, s.padded)
    read(s, clock(s, at * h) if h else at, s.trial if h else s.y, out)


@compiled
def locate(s: Run, h: float, begin: float, end: float) -> float:
    """The first point past a change of sign between `low` and `high`, to the last digit."""
    least, earlier = 1e-15 if h else 1e-30 * (end - begin), math.inf
    for count in range(400):
        gap, share = max(least, instant(max(abs(begin), abs(end))) / 2), first_root(s, s.low, s.high, not h)
        if count % 3 == 2:  # secants may creep
            share, earlier = (share if end - begin < earlier / 4 else 0.5), end - begin
        at = min(max(begin + share * (end - begin), begin + gap), end - gap)
        at = at if begin < at < end else (begin + end) / 2
        if end - begin <= least or not begin < at < end:
            break
        probe(s, h, at, s.middle)
        if first_root(s, s.low, s.middle, not h) <= 1:
            end, s.high, s.middle = at, s.middle, s.high
        else:
            begin, s.low, s.middle = at, s.middle, s.low
    return end


@compiled
def look_ahead(s: Run, begin: float, end: float) -> float:
    """The time up to `end` that a step may reach, given the guards' `level` at `begin`."""
    for _ in range(100):
        read(s, end, s.y, s.high)
        turn = 0.0
        for cell in range(s.cells):
            for i in range(cell * s.guards.rows + s.watches, (cell + 1) * s.guards.rows):
                turn = max(turn, abs(s.high[i] - s.level[i]))
        if not turn > 1.5:  # within a quarter period, no sine changes sign twice
            break
        end = begin + (end - begin) * max(1.2 / turn, 1e-3)
    if first_root(s, s.level, s.high, True) > 1:
        return end
    copy(s.low, s.level, s.cells * s.guards.rows)
    return locate(s, 0.0, begin, end)


@compiled
def look_back(s: Run, h: float) -> float:
    """The share of the step just made at which a gene first crosses a threshold, or 1."""
    copy(s.low, s.level, s.cells * s.guards.rows)
    for piece in range(PIECES):
        begin, end = piece / PIECES, (piece + 1) / PIECES
        probe(s, h, (begin + end) / 2, s.middle)
        probe(s, h, end, s.high)
        # A guard may cross and come back between the probes: look where its parabola turns.
        turn = 0.5 if first_root(s, s.low, s.middle, False) <= 1 else 1.0
        for cell in range(s.cells):
            for row in range(s.switches):
                i = cell * s.guards.rows + row
                bend = 2 * (s.low[i] - 2 * s.middle[i] + s.high[i])
                vertex = 0.5 - (s.high[i] - s.low[i]) / (2 * bend)
                depth = (s.low[i] - bend * vertex * vertex) / bend
                if not s.is_timed[row] and 0 < vertex < turn and (bend > 0) == s.signs[i] and depth < 0.05:
                    turn = vertex
        if turn < 1:
            probe(s, h, begin + turn / PIECES, s.speed)
            if first_root(s, s.low, s.speed, False) <= 1:
                end, s.high, s.speed = begin + turn / PIECES, s.speed, s.high
            elif first_root(s, s.low, s.middle, False) <= 1:
                end, s.high, s.middle = (begin + end) / 2, s.middle, s.high
        if first_root(s, s.low, s.high, False) <= 1:
            return locate(s, h, begin, end)
        s.low, s.high = s.high, s.low
    return 1.0


@compiled
def latch(s: Run, begin: int, end: int) -> bool:
    """Take the signs of these rows from `level`, but for those held. Gives whether any changed."""
    has_changed = False
    for cell in range(s.cells):
        for row in range(begin, end):
            i = cell * s.guards.rows + row
            if differs(s, s.level, i) and not s.held[i]:
                s.signs[i], has_changed = 1 - s.signs[i], True
            if row < s.switches:
                s.arguments[(cell + 1) * s.arity - s.switches + row] = s.signs[i]
    return has_changed


@compiled
def set_switches(s: Run, time: float) -> None:
    """One switch may stand inside another, so repeat until none changes."""
    for _ in range(s.switches + 2):
        read(s, time, s.y, s.level)
        if not latch(s, 0, s.switches):
            break
    latch(s, s.triggers, s.watches)


@compiled
def fire(s: Run) -> bool:
    """Make the jumps whose triggers have turned true, in the order of the events. Gives whether there were any."""
    has_fired, rows, width = False, s.jumps.rows, s.width
    # A dose that changes at the time of its bolus is given at the new level.
    piece = due = s.series * s.changes + s.change
    while due + 1 < (s.series + 1) * s.changes and s.since[due + 1] <= s.now:
        due += 1
    for row in range(s.switches, s.triggers):
        is_ready = False
        for cell in range(s.cells):
            i = cell * s.guards.rows + row
            if s.signs[i] or s.held[i] or not s.level[i] >= 0:
                continue
            if not is_ready:  # all cells see their neighbours as they were
                set_inputs(s, s.levels + due * s.cells * s.inputs)
                evaluate(s, s.jumps, s.now, s.y, s.jumped, False)
                if width:
                    evaluate(s, s.jumps, s.now, s.y, s.jacobians, True)
                    push(s, s.jumps, s.jacobians, s.y + s.padded, width, s.pushed, True)
                set_inputs(s, s.levels + piece * s.cells * s.inputs)
                is_ready = has_fired = True
            to, source = cell * s.genes, cell * rows + s.jump_of[row] * s.genes
            copy(s.y + to, s.jumped + source, s.genes)
            copy(s.y + (s.padded + to * width), s.pushed + source * width, s.genes * width)
    latch(s, s.switches, s.triggers)
    return has_fired


@compiled
def cascade(s: Run) -> None:
    """Follow a change through the switches and events that it sets off at once."""
    for _ in range(100 + s.cells):
        set_switches(s, s.now)
        if s.phase == SETTLING or not fire(s):
            return
    s.status = CHATTERS


@compiled
def slide(s: Run, sign: float) -> None:
    """Move the sensitivities along the flow, to or from the time to which each direction shifts the switch."""
    evaluate(s, s.rates, s.now, s.y, s.spare, False)
    for i in range(s.n):
        add(s.y + (s.padded + i * s.width), sign * s.spare[i], s.lag, s.width)


@compiled
def release(s: Run) -> None:
    """Set `lag` for the first guard that is held, and release it with all that lag alike."""
    width, is_first = s.width, True
    evaluate(s, s.rates, s.now, s.y, s.spare, False)
    evaluate(s, s.guards, s.now, s.y, s.jacobians, True)
    s.lag[0] = s.phase != SETTLING
    push(s, s.guards, s.jacobians, s.spare, 1, s.speed, False)
    s.lag[0] = 0
    push(s, s.guards, s.jacobians, s.y + s.padded, width, s.pushed, True)
    for i in range(s.cells * s.guards.rows):
        if s.held[i]:
            s.held[i] = 0
            for d in range(width):
                lag = -s.pushed[i * width + d] / s.speed[i] if s.speed[i] else 0.0
                if is_first:
                    s.lag[d] = lag
                elif abs(lag - s.lag[d]) > 1e-9 * abs(lag):
                    s.held[i] = 1
            is_first = False


@compiled
def count_held(s: Run) -> int:
    count = 0
    for i in range(s.cells * s.guards.rows):
        count += s.held[i] != 0
    return count


@compiled
def cross(s: Run) -> bool:
    """Act on the guards that have changed sign by now. Gives whether that was a discontinuity."""
    read(s, s.now, s.y, s.level)
    s.is_watchful = latch(s, s.triggers, s.watches)
    for cell in range(s.cells):
        for row in range(s.switches if s.phase == SETTLING else s.triggers):
            s.held[cell * s.guards.rows + row] = differs(s, s.level, cell * s.guards.rows + row)
    if not count_held(s):
        return False
    if not s.width:
        fill(s.held, 0.0, s.cells * s.guards.rows)
        cascade(s)
    # Guards that cross together would part if a parameter changed, so each takes its turn.
    while count_held(s):
        release(s)
        slide(s, 1.0)
        cascade(s)
        slide(s, -1.0)
        fill(s.lag, 0.0, s.width)
    return True
