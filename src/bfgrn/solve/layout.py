"""The memory that Python and the compiled solver share. Both sides take their field offsets from these classes."""

import ctypes
import inspect
from typing import Annotated, Any, TypeVar

Floats = Annotated[Any, "float64"]  # an address in Python, and a pointer in compiled code
Ints = Annotated[Any, "int64"]
Class = TypeVar("Class", bound=type[ctypes.Structure])

LANES = 4  # numbers in a SIMD register; vectors are padded to a multiple, and aligned
STAGES = 5  # of Radau IIA, whose order is then 9
BLOCKS = (STAGES + 1) // 2  # one real and two complex linear systems

# What a run is doing: between series, settling before the start, on its course, or on the way to time inf.
IDLE, SETTLING, COURSE, RESTING = range(4)
# Why the compiled code returned. Those from UNDEFINED on are failures.
RUNNING, DONE, NEEDS_PATTERN, UNDEFINED, BLOWS_UP, TOO_FAST, CHATTERS, RESTLESS = range(8)


def struct(cls: Class) -> Class:
    simple: dict[Any, Any] = {
        int: ctypes.c_int64,
        float: ctypes.c_double,
        Floats: ctypes.c_uint64,
        Ints: ctypes.c_uint64,
    }
    cls._fields_ = [(name, simple.get(kind) or kind) for name, kind in inspect.get_annotations(cls).items()]
    return cls


@struct
class Table(ctypes.Structure):
    """Expressions of one cell's arguments: time, genes, neighbourhood means, parameters, inputs and switches."""

    rows: int
    entries: int  # derivatives that are not always 0
    row: Ints  # [entries]
    argument: Ints  # [entries]
    values: int  # machine code for the rows, and its handle
    values_handle: int
    linear: int  # machine code for the rows and then the entries
    linear_handle: int


@struct
class Run(ctypes.Structure):
    """One thread's work. A vector holds the n = C·G states, padded, and then their sensitivities [n, width]."""

    # The model
    cells: int
    genes: int
    means: int
    parameters: int
    inputs: int
    arity: int  # arguments of a cell
    n: int
    padded: int
    padded_means: int  # of all pools
    rates: Table
    signals: Table  # what stands inside neighbors()
    fluxes: Table  # the size of each rate if none of its terms cancelled
    jumps: Table  # the G new values, for each kind of jump
    guards: Table  # rows whose signs matter: switches, then triggers, then watches, then phases
    switches: int  # each of these three is where that kind of row ends
    triggers: int
    watches: int
    is_timed: Ints  # by guard: whether it depends on no gene
    jump_of: Ints  # by guard: a trigger's kind of jump
    is_bolus: Ints  # by guard
    has_state_guards: int
    is_forced: int
    is_used: Ints  # by parameter
    floor: Floats  # by gene: the share of its size below which its errors count as absolute
    pools: int  # distinct neighbourhoods
    pool_of: Ints  # by cell
    first_member: Ints  # [pools + 1]
    members: Ints
    jacobian_size: int

    # The sparse LU factors, by row. The unknowns are the states and then the pools' means.
    unknowns: int
    order: Ints  # of elimination
    first: Ints  # [unknowns + 1]
    diagonal: Ints
    column: Ints
    slots: Ints  # where each entry of the Jacobian goes
    factors: Floats  # [BLOCKS, 2, nonzeros]: real and imaginary parts

    # The task. A stride is 0 where all series share the values.
    series_count: int
    next_series: Ints  # shared by the threads
    time_count: int
    times: Floats
    times_stride: int
    changes: int
    since: Floats
    levels: Floats
    before: Floats
    is_settled: Floats
    start: Floats
    values: Floats
    values_stride: int
    given_scale: Floats  # inf where unknown
    tolerance: float
    directions: int
    start_change: Floats
    value_change: Floats
    change_stride: int
    states: Floats
    slopes: Floats
    mesh: Floats  # the ends of steps, if mesh_size is not 0
    mesh_size: int
    mesh_count: int
    mesh_mark: int  # where this series began

    # Where the present series stands
    status: int
    phase: int
    series: int
    attempt: int
    output: int
    change: int
    live: int  # directions that can be other than 0
    width: int  # that, padded
    length: int  # of a vector
    now: float
    remainder: float  # of the time, which `now` is too coarse to hold
    elapsed: float  # since the last discontinuity
    h: float
    past_h: float  # of the last Radau step, or 0
    was_rejected: int
    is_watchful: int  # whether the step starts where a watch changed sign
    is_stiff: int
    doubts: int  # steps that spoke for the other method
    patience: int
    steps: int
    accepted: int
    stalls: int
    flips: int
    chatter: int
    calm: int
    not_before: float

    # Workspace; `Model.workspace` has the sizes
    arguments: Floats
    zeros: Floats
    y: Floats
    new: Floats
    trial: Floats
    spare: Floats
    error: Floats
    weights: Floats  # reciprocals of the tolerated errors
    k: Floats  # the rates at the step's start, and then at its stages
    z: Floats  # Radau's stages, less y
    past_z: Floats
    sides: Floats  # right-hand sides of the linear systems
    pivot_row: Floats
    jacobians: Floats
    signal: Floats
    pooled: Floats
    pushed: Floats
    mixture: Floats
    lag: Floats  # by direction: how far it moves the time of the switch that is being crossed
    reach: Floats  # by direction: its size, as a share of the states
    direction_of: Ints
    column_of: Ints  # by parameter, or -1
    scale: Floats  # by gene
    is_rough: Floats  # by gene: whether a step relied on a guess of its size
    size: Floats  # these six by state
    peak: Floats
    origin: Floats
    moved: Floats
    is_resolved: Floats
    noise: Floats
    signs: Floats  # these by cell and guard
    held: Floats
    level: Floats
    low: Floats
    high: Floats
    middle: Floats
    nudged: Floats
    speed: Floats
    jumped: Floats
