"""Radau IIA for stiff systems. The sensitivities' stages reuse the factors that the states' have made."""

import math

import numpy as np

from bfgrn.solve.layout import BLOCKS, COURSE, STAGES, Floats, Run
from bfgrn.solve.native import lu
from bfgrn.solve.native.language import EPSILON, compiled, constants
from bfgrn.solve.native.tables import clock, evaluate, push
from bfgrn.solve.native.vectors import add, copy, fill, mix, norm, weigh

PROBE = 0.43  # of a step: in the widest gap between the nodes
CONVERGED = 0.03  # of the tolerance

_nodes = (np.sort(np.polynomial.legendre.legroots([0] * (STAGES - 1) + [-1, 1]).real) + 1) / 2
_nodes[-1] = 1
_powers = np.arange(1, STAGES + 1)
_basis = np.linalg.inv(_nodes[:, None] ** _powers)  # from the stages to the coefficients of their polynomial
_slopes = _powers * np.r_[_nodes, PROBE, 0][:, None] ** (_powers - 1) @ _basis
# In the eigenvectors of the stages' slopes, Newton's system falls apart into n × n blocks. The real one is first.
_shifts, _vectors = np.linalg.eig(_slopes[:STAGES])
_kept = np.argsort(_shifts.imag)[STAGES // 2 :]
_into, _back = np.linalg.inv(_vectors)[_kept], _vectors[:, _kept].conj() * np.where(_shifts[_kept].imag, 2, 1)
NODES, SLOPES = constants(np.r_[_nodes, PROBE]), constants(_slopes)
SHIFTS = constants(np.stack([_shifts[_kept].real, _shifts[_kept].imag], 1))
INTO, BACK = (
    constants(np.stack([_into.real, _into.imag], 1)),
    constants(np.stack([_back.real, _back.imag], 2)),
)
ONE = constants([1])
SPANS = constants([1 / (node * np.prod(node - _nodes[_nodes != node])) for node in _nodes])


@compiled
def lagrange(s: Run, share: float) -> None:
    """What each stage counts for at this `share` of the step."""
    for i in range(STAGES):
        product = share * SPANS()[i]
        for j in range(STAGES):
            product *= 1.0 if i == j else share - NODES()[j]
        s.mixture[i] = product


@compiled
def interpolate(s: Run, share: float, out: Floats, length: int) -> None:
    lagrange(s, share)
    mix(out, s.y, 1.0, s.mixture, STAGES, s.z, s.length, length)


@compiled
def defect(s: Run, h: float, node: int, of_slopes: bool, out: Floats) -> None:
    """The rates less the polynomial's slope at a node, for the states or for their sensitivities."""
    offset, length = (s.padded, s.n * s.width) if of_slopes else (0, s.padded)
    if node < STAGES:
        mix(s.trial, s.y + offset, 1.0, ONE(), 1, s.z + (node * s.length + offset), 0, length)
    else:
        lagrange(s, PROBE)
        mix(s.trial, s.y + offset, 1.0, s.mixture, STAGES, s.z + offset, s.length, length)
    if of_slopes:
        push(s, s.rates, s.jacobians + node * s.jacobian_size, s.trial, s.width, out, True)
    else:
        fill(out + s.n, 0.0, s.padded - s.n)
        evaluate(s, s.rates, clock(s, NODES()[node] * h), s.trial, out, False)
    mix(out, out, -1 / h, SLOPES() + node * STAGES, STAGES, s.z + offset, s.length, length)


@compiled
def collocate(s: Run, h: float, of_slopes: bool) -> float:
    """Solve for the stages by Newton's method. Gives their error, or inf if that fails."""
    offset, length, width = (s.padded, s.n * s.width, s.width) if of_slopes else (0, s.padded, 1)
    defects, z, weights = s.k + (s.length + offset), s.z + offset, s.weights + offset
    stride, last = length + s.padded_means * width, 0.0
    for sweep in range(12):
        for stage in range(STAGES):
            defect(s, h, stage, of_slopes, defects + stage * s.length)
        for part in range(2 * BLOCKS):
            mix(
                s.sides + part * stride,
                s.zeros,
                1.0,
                INTO() + part * STAGES,
                STAGES,
                defects,
                s.length,
                length,
            )
        for block in range(BLOCKS):
            lu.solve(s, block, s.sides + 2 * block * stride, s.sides + (2 * block + 1) * stride, width)
        for stage in range(STAGES):
            mix(s.trial, s.zeros, 1.0, BACK() + stage * 2 * BLOCKS, 2 * BLOCKS, s.sides, stride, length)
            add(z + stage * s.length, 1.0, s.trial, length)
            copy(defects + stage * s.length, s.trial, length)
        mix(s.new + offset, s.y + offset, 1.0, ONE(), 1, z + (STAGES - 1) * s.length, 0, length)
        if not sweep:
            weigh(s, s.width * of_slopes)
        size = 0.0
        for stage in range(STAGES):
            size += norm(defects + stage * s.length, weights, length) / STAGES
        rate, last = size / last, size
        if sweep < 2 and s.phase != COURSE and size < math.inf:
            continue  # a gene far below its tolerance must still decay as it does, to tell if it vanishes
        if size < CONVERGED / 10 or (rate < 0.7 and size * rate < CONVERGED * (1 - rate)):
            break
        if sweep and rate >= 0.7 and size < 1:  # what is left is rounding
            break
        if not size < math.inf or (sweep > 1 and rate >= 0.7) or sweep == 11:
            return math.inf
    # The defect at the start misses how the polynomial strays between the nodes of a stiff gene, and the one at
    # the probe misses what happens before the first node. The real block filters both in one solve.
    start, probe = s.sides, s.sides + stride
    mix(start, s.k + offset, -1 / h, SLOPES() + (STAGES + 1) * STAGES, STAGES, z, s.length, length)
    defect(s, h, STAGES, of_slopes, probe)
    lu.solve(s, 0, start, probe, width)
    copy(s.error + offset, probe, length)
    return 0.2 * norm(start, weights, length) + norm(probe, weights, length)


@compiled
def stiffness(s: Run, h: float) -> float:
    """h times the fastest rate at which a gene acts on itself. Leaves each gene's rate in `sides`."""
    fill(s.sides, 0.0, 2 * (s.padded + s.padded_means))
    fastest = 0.0
    for cell in range(s.cells):
        for entry in range(s.rates.entries):
            if s.rates.argument[entry] == 1 + s.rates.row[entry]:
                rate = abs(s.jacobians[cell * (s.genes + s.rates.entries) + s.genes + entry])
                s.sides[cell * s.genes + s.rates.row[entry]], fastest = rate, max(fastest, rate)
    return h * fastest


@compiled
def is_singular(s: Run, h: float) -> bool:
    """Whether 1/h is lost in the Jacobian's rounding. Newton would seem to converge while a conserved total drifts."""
    if stiffness(s, h) < 1e12:
        return False
    for i in range(s.n):
        s.sides[i] *= EPSILON * abs(s.y[i])
    lu.solve(s, 0, s.sides, s.sides + (s.padded + s.padded_means), 1)
    is_lost = False
    for i in range(s.n):
        is_lost |= (abs(s.sides[i]) - 0.01 * abs(s.y[i])) * s.weights[i] > 1e-6
    return is_lost


@compiled
def step(s: Run, h: float) -> float:
    """Fill `new`, and give its error in units of the tolerance."""
    length = s.length
    fill(s.z, 0.0, STAGES * length)
    if h < (4 if s.phase == COURSE else 1.5) * s.past_h:  # continue the last step's polynomial
        for stage in range(STAGES):
            lagrange(s, 1 + NODES()[stage] * h / s.past_h)
            s.mixture[STAGES - 1] -= 1
            mix(s.z + stage * length, s.zeros, 1.0, s.mixture, STAGES, s.past_z, length, length)
    interpolate(s, 0.5, s.trial, s.padded)
    evaluate(s, s.rates, clock(s, h / 2), s.trial, s.jacobians, True)
    for block in range(BLOCKS):
        lu.factor(s, block, s.jacobians, SHIFTS()[2 * block] / h, SHIFTS()[2 * block + 1] / h)
    error = math.inf if is_singular(s, h) else collocate(s, h, False)
    if s.width and error <= 1:
        for node in range(STAGES + 1):
            interpolate(s, NODES()[node], s.trial, s.padded)
            evaluate(
                s, s.rates, clock(s, NODES()[node] * h), s.trial, s.jacobians + node * s.jacobian_size, True
            )
        of_slopes = collocate(s, h, True)
        error = error if of_slopes < error else of_slopes
    return error


@compiled
def accept(s: Run, h: float) -> None:
    """The polynomial's last slope stands for the rates, in which stiffness would magnify Newton's error."""
    mix(s.k, s.zeros, 1 / h, SLOPES() + (STAGES - 1) * STAGES, STAGES, s.z, s.length, s.length)
    s.z, s.past_z, s.past_h = s.past_z, s.z, h
