"""The explicit method of Dormand and Prince, of order 5, for as long as a system is not stiff."""

import numpy as np

from bfgrn.solve.layout import Floats, Run
from bfgrn.solve.native.language import compiled, constants
from bfgrn.solve.native.tables import clock, rates
from bfgrn.solve.native.vectors import add, mix, norm, weigh

_A = np.array(
    [
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
    ]
)
A, C = constants(_A), constants([1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
ERROR = constants([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
DIFFERENCE = constants([-1, 1])
# What the dense output of order 4 adds to Hermite's cubic.
BULGE = constants(
    np.array([-12715105075, 0, 87487479700, -10690763975, 701980252875, -1453857185, 69997945])
    / [11282082432, 1, 32700410799, 1880347072, 199316789632, 822651844, 29380423]
)


@compiled
def step(s: Run, h: float) -> float:
    """Fill `new`, and give its error in units of the tolerance."""
    length = s.length
    for stage in range(6):
        y = s.new if stage == 5 else s.trial
        mix(y, s.y, h, A() + 7 * stage, stage + 1, s.k, length, length)
        rates(s, clock(s, C()[stage] * h), y, s.k + (stage + 1) * length)
    mix(s.error, s.zeros, h, ERROR(), 7, s.k, length, length)
    weigh(s, s.width)
    return norm(s.error, s.weights, length)


@compiled
def stiffness(s: Run, h: float) -> float:
    """h times the fastest rate, from the last two stages, which share their time."""
    mix(s.spare, s.zeros, h, DIFFERENCE(), 2, s.k + 5 * s.length, s.length, s.length)
    add(s.trial, -1.0, s.new, s.length)
    return norm(s.spare, s.weights, s.length) / norm(s.trial, s.weights, s.length)


@compiled
def interpolate(s: Run, h: float, share: float, out: Floats, length: int) -> None:
    rest = 1 - share
    for j in range(7):
        s.mixture[j] = share * share * ((3 - 2 * share) * A()[35 + j] + rest * rest * BULGE()[j])
    s.mixture[0] += share * rest * rest
    s.mixture[6] -= share * share * rest
    mix(out, s.y, h, s.mixture, 7, s.k, s.length, length)
