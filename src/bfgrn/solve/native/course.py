"""One series after another, step by step. All state is in the `Run`, so it can pause after any step."""

import math

from bfgrn.solve.layout import (
    BLOWS_UP,
    CHATTERS,
    COURSE,
    DONE,
    IDLE,
    LANES,
    NEEDS_PATTERN,
    RESTING,
    RESTLESS,
    RUNNING,
    SETTLING,
    STAGES,
    TOO_FAST,
    UNDEFINED,
    Floats,
    Run,
)
from bfgrn.solve.native import dopri, radau, sizes, switches
from bfgrn.solve.native.language import compiled, fetch_and_add
from bfgrn.solve.native.steady import is_at_rest
from bfgrn.solve.native.tables import clock, evaluate, rates, set_inputs
from bfgrn.solve.native.vectors import copy, fill, norm, tolerance

STIFF_COST = 5  # of a Radau step, in explicit steps
MOST_STEPS = 2500  # times tolerance^-0.2, between two outputs or changes of the inputs: 100,000 at 1e-8


@compiled
def next_time(s: Run) -> float:
    return s.times[s.series * s.times_stride + s.output] if s.output < s.time_count else math.nan


@compiled
def next_change(s: Run) -> float:
    return s.since[s.series * s.changes + s.change + 1] if s.change + 1 < s.changes else math.inf


@compiled
def emit(s: Run, y: Floats) -> None:
    place, check = s.series * s.time_count + s.output, 0.0
    for cell in range(s.cells):
        for gene in range(s.genes):
            i = cell * s.genes + gene
            s.states[place * s.n + i] = y[i]
            check += 0 * y[i]
            for d in range(s.live):
                slope = y[s.padded + i * s.width + d]
                s.slopes[((place * s.cells + cell) * s.directions + s.direction_of[d]) * s.genes + gene] = (
                    slope
                )
                check += 0 * slope
    s.output, s.steps, s.flips = s.output + 1, 0, 0
    if check != 0:
        s.status = UNDEFINED


@compiled
def restart(s: Run) -> None:
    """After a discontinuity."""
    sizes.track(s, True)
    rates(s, s.now, s.y, s.k)
    sizes.seed(s)
    s.past_h = s.elapsed = 0.0
    s.calm = s.stalls = 0


@compiled
def mark(s: Run) -> None:
    if s.mesh_size:
        s.mesh[s.mesh_count] = s.now
        s.mesh_count += 1


@compiled
def arrive(s: Run, has_jumped: bool) -> None:
    """Change the inputs and give the outputs that are due now, and see what is left to do."""
    while next_change(s) <= s.now:
        s.change, s.steps, has_jumped = s.change + 1, 0, True
        set_inputs(s, s.levels + (s.series * s.changes + s.change) * s.cells * s.inputs)
        if s.guards.rows and next_change(s) > s.now:
            switches.cascade(s)
    if has_jumped:
        restart(s)
    while next_time(s) <= s.now:
        emit(s, s.y)
    if next_time(s) == next_change(s) == math.inf:
        s.phase = RESTING


@compiled
def set_out(s: Run) -> None:
    """Begin the course itself."""
    start = s.since[s.series * s.changes]
    s.phase, s.now, s.steps, s.h, s.is_stiff, s.doubts = COURSE, start, 0, 0.0, 0, 0
    copy(s.origin, s.y, s.n)
    fill(s.moved, 0.0, s.n)
    while next_time(s) < start:
        emit(s, s.y)
    set_inputs(s, s.levels + s.series * s.changes * s.cells * s.inputs)
    if s.guards.rows:
        # What the clock sets off at the very start is crossed like any other switch, but for a `when` trigger.
        switches.set_switches(s, start)
        switches.latch(s, s.switches, s.triggers)
        switches.set_switches(s, start - 2 * switches.instant(start))
        for row in range(s.switches, s.triggers):
            if s.is_bolus[row]:
                switches.latch(s, row, row + 1)
        switches.cross(s)
    mark(s)
    arrive(s, True)


@compiled
def choose_directions(s: Run) -> None:
    """Keep those that move the start or a parameter of the rates, and load them into y."""
    changes, s.live = s.start_change + s.series * s.n * s.directions, 0
    for d in range(s.directions):
        is_live = False
        if d < s.parameters:
            is_live = s.is_used[d] != 0 and s.value_change[s.series * s.change_stride + d] != 0
            s.column_of[d] = s.live if is_live else -1
        for cell in range(s.cells):
            for gene in range(s.genes):
                is_live |= changes[(cell * s.directions + d) * s.genes + gene] != 0
        s.direction_of[s.live] = d
        s.live += is_live
    s.width = (s.live + LANES - 1) // LANES * LANES
    s.length = s.padded + s.n * s.width
    fill(s.y + s.padded, 0.0, s.n * s.width)
    fill(s.reach, 1.0, s.width)
    for live in range(s.live):
        d, reach = s.direction_of[live], 0.0
        if d < s.parameters and s.column_of[d] >= 0:
            value = s.values[s.series * s.values_stride + d]
            reach = abs(s.value_change[s.series * s.change_stride + d] / (value if value else 1.0))
        for cell in range(s.cells):
            for gene in range(s.genes):
                i, change = cell * s.genes + gene, changes[(cell * s.directions + d) * s.genes + gene]
                s.y[s.padded + i * s.width + live] = change
                is_own = s.size[i] > 0 and s.scale[gene] == math.inf
                reach = max(reach, abs(change) / (s.size[i] if is_own else sizes.guess(s, gene)))
        s.reach[live] = reach


@compiled
def begin(s: Run) -> None:
    s.output = s.change = s.steps = s.flips = s.chatter = s.is_stiff = s.doubts = 0
    s.was_rejected = s.is_watchful = s.accepted = 0
    s.phase, s.patience, s.mesh_count, s.not_before = SETTLING, 3, s.mesh_mark, -math.inf
    s.h = s.remainder = 0.0
    for cell in range(s.cells):
        values = s.values + s.series * s.values_stride
        copy(s.arguments + (cell * s.arity + 1 + s.genes + s.means), values, s.parameters)
    for p in range(s.parameters):
        s.status = (
            UNDEFINED if s.is_used[p] and math.isnan(s.values[s.series * s.values_stride + p]) else s.status
        )
    for tracked in (s.peak, s.moved, s.is_resolved, s.noise):
        fill(tracked, 0.0, s.n)
    fill(s.is_rough, 0.0, s.genes)
    fill(s.signs, 0.0, s.cells * s.guards.rows)
    fill(s.y, 0.0, s.padded)
    copy(s.y, s.start + s.series * s.n, s.n)
    copy(s.origin, s.y, s.n)
    sizes.track(s, True)
    choose_directions(s)
    for stage in range(7):  # the vectors' length may have changed, and their padding must be 0
        fill(s.k + (stage * s.length + s.n), 0.0, s.padded - s.n)
    if not s.is_settled[s.series]:
        set_out(s)
        return
    s.now = s.since[s.series * s.changes]
    s.now -= 2 * switches.instant(s.now)
    set_inputs(s, s.before + s.series * s.cells * s.inputs)
    if s.guards.rows:
        switches.set_switches(s, s.now)
    restart(s)


@compiled
def first_step(s: Run, room: float) -> float:
    """A share of the time in which the states would change by their own size. Too long a one is only rejected."""
    pace = 0.0
    for i in range(s.n):
        if s.size[i]:
            pace = max(pace, abs(s.k[i]) / s.size[i])
    h = 0.5 * tolerance(s) ** 0.2 * min(1 / pace, room / 20)
    return h if 0 < h < (math.inf if room < math.inf else 1.0) else 1.0


@compiled
def choose_method(s: Run, h: float, room: float) -> bool:
    """Whether the other method should take over. Each change makes the next wait longer."""
    if s.is_stiff:
        speaks_against = radau.stiffness(s, h) < 1.5 and s.phase == COURSE
    elif s.accepted % 4 == 0 and room > 20 * STIFF_COST * h:
        speaks_against = dopri.stiffness(s, h) > 0.7
        # Rounding can hide stiffness from that test, so a long way at a crawl is worth a trial too.
        speaks_against |= s.steps > 20 * s.patience and 1e4 * h < room < math.inf
    else:
        return False
    s.doubts = s.doubts + 1 if speaks_against else max(s.doubts - 1, 0)
    return s.doubts >= s.patience * (1 + 3 * s.is_stiff)


@compiled
def overshoots(s: Run, h: float) -> bool:
    """Whether the step took a gene that does not fall at 0 well below it, as past the pole of x / (K + x).

    Within the tolerance it is set to 0, since below that a second-order reaction would run away.
    """
    clipped, clipped_rates, count = s.sides, s.sides + s.padded, 0
    for i in range(s.n):
        has_crossed = s.new[i] < 0 <= s.y[i]
        clipped[i], count = 0.0 if has_crossed else s.new[i], count + has_crossed
    if count:
        evaluate(s, s.rates, clock(s, h), clipped, clipped_rates, False)
        for i in range(s.n):
            if clipped[i] != s.new[i] and clipped_rates[i] >= 0:
                if s.new[i] * s.weights[i] < -1:
                    return True
                s.new[i] = 0
    return False


@compiled
def check_progress(s: Run, h: float, room: float) -> None:
    # Radau reaches a steady state in few steps, or else only gathers rounding.
    s.steps += STIFF_COST * (1 if s.phase == COURSE else 4) if s.is_stiff else 1
    s.stalls = s.stalls + 1 if h < 1e-14 * s.elapsed or s.was_rejected else 0
    limit = MOST_STEPS * tolerance(s) ** -0.2 * (10 if s.mesh_size else 1) + s.triggers * (300 + 20 * s.cells)
    if s.steps > 1000 and s.was_rejected and (1e7 * h < room < math.inf or s.steps > limit / 2):
        sizes.excuse_noise(s)
    if s.chatter > 50 + 2 * s.cells * s.triggers:
        s.status = CHATTERS
    elif s.stalls > 400 or s.steps > limit or s.elapsed > 1e200:
        s.status = RESTLESS if s.phase != COURSE else BLOWS_UP if s.stalls > 400 else TOO_FAST
        if s.flips > s.steps / 20:
            s.status = CHATTERS


@compiled
def accept(s: Run, h: float, end: float, is_landing: bool, room: float) -> None:
    """Move to the end of the step, or to the first threshold that a gene crosses within it."""
    share = switches.look_back(s, h) if s.has_state_guards else 1.0
    if share < 1 or not is_landing:
        end, is_landing = clock(s, share * h), False
    while s.phase == COURSE and next_time(s) < end:
        switches.interpolate(s, h, ((next_time(s) - s.now) - s.remainder) / h, s.spare, s.length)
        emit(s, s.spare)
    if share < 1:
        switches.interpolate(s, h, share, s.new, s.length)
    s.accepted += 1
    changes_method = share == 1 and choose_method(s, h, room)
    if s.is_stiff:
        radau.accept(s, h)
    else:
        copy(s.k, s.k + 6 * s.length, s.length)
    s.y, s.new = s.new, s.y
    if s.phase != SETTLING:
        s.now, s.remainder = end, 0.0 if is_landing else (s.remainder + share * h) - (end - s.now)
        mark(s)
    sizes.track(s, False)
    s.elapsed += share * h
    has_jumped = s.guards.rows > 0 and switches.cross(s)
    s.flips += has_jumped
    s.chatter = s.chatter + 1 if share < 1e-7 else 0
    if changes_method:
        s.is_stiff, s.doubts, s.patience = 1 - s.is_stiff, 0, s.patience * (1 + s.is_stiff)
    if changes_method or share < 1:
        s.past_h = 0.0
        rates(s, s.now, s.y, s.k)
    if s.phase == COURSE:
        arrive(s, has_jumped)
    elif has_jumped:
        restart(s)
    elif is_at_rest(s, h):
        if s.phase == SETTLING:
            set_out(s)
        else:
            while s.output < s.time_count:
                emit(s, s.y)


@compiled
def advance(s: Run) -> None:
    """Try one step."""
    goal = math.inf
    if s.phase == COURSE:
        goal = min(next_change(s), s.times[s.series * s.times_stride + s.time_count - 1])
        goal = goal if goal < math.inf else next_time(s)
    room = (goal - s.now) - s.remainder
    if not s.elapsed and math.isnan(norm(s.k, s.zeros, s.length)):
        s.status = UNDEFINED
        return
    s.h = s.h if s.h else first_step(s, room)
    h = min(s.h, room)
    is_watchful = s.is_watchful != 0
    if s.is_forced and s.phase != SETTLING:
        wanted = goal if h == room else clock(s, h)
        allowed = switches.look_ahead(s, s.now, wanted)
        if s.now < allowed < wanted:
            goal, h, is_watchful = allowed, (allowed - s.now) - s.remainder, True
    error = radau.step(s, h) if s.is_stiff else dopri.step(s, h)
    if is_watchful:  # a pulse that only one stage sees counts for little in the estimate
        error *= 30
    if error <= 1 and overshoots(s, h):
        error = math.inf
    change = 0.85 * (error + 1e-30) ** (-1 / (STAGES + 1) if s.is_stiff else -0.2)
    if error <= 1:
        # On the way to a steady state each step at most doubles, which keeps a slow decay from overshooting 0.
        most = 1.0 if s.was_rejected else 8.0 if s.phase == COURSE else 2.0
        s.h, s.was_rejected = max(h * min(change, most), s.h if h < s.h and change > 1 else 0.0), 0
        s.h = s.h if s.phase == COURSE else min(s.h, 2 * (s.elapsed + h))
        accept(s, h, goal, h == (goal - s.now) - s.remainder, room)
    else:
        s.h = h * (max(change, 0.1) if error < math.inf else 0.1 if s.was_rejected else 0.4)
        s.was_rejected = 1
    check_progress(s, h, room)


@compiled
def proceed(s: Run, effort: int) -> None:
    """Work until all series are taken, `status` changes, or this many steps are made."""
    while s.status == RUNNING and effort > 0 and not (0 < s.mesh_size <= s.mesh_count + 2):
        effort -= STIFF_COST if s.is_stiff else 1
        if s.phase != IDLE and s.output < s.time_count:
            if s.is_stiff and not s.unknowns:
                s.status = NEEDS_PATTERN
            else:
                advance(s)
            continue
        s.attempt += 1
        if s.phase == IDLE or s.attempt > 4 or not sizes.revise(s):
            s.series, s.attempt, s.mesh_mark = fetch_and_add(s.next_series, 1), 0, s.mesh_count
            copy(s.scale, s.given_scale, s.genes)
        if s.series < s.series_count:
            begin(s)
        else:
            s.status = DONE
