"""Sums and norms of vectors, and the errors that are tolerated in them."""

import math

from bfgrn.solve.layout import COURSE, LANES, Floats, Run
from bfgrn.solve.native.language import EPSILON, absolute, compiled, lane, packs, spread

SLOPE_SLACK = 10.0  # sensitivities may err this many times as much as states


@compiled
def fill(out: Floats, value: float, count: int) -> None:
    for i in range(count):
        out[i] = value


@compiled
def copy(out: Floats, source: Floats, count: int) -> None:
    for i in range(count):
        out[i] = source[i]


@compiled
def add(out: Floats, factor: float, source: Floats, width: int) -> None:
    """out += factor · source, where `width` is 1 or padded."""
    if width == 1:
        out[0] += factor * source[0]
    to, of = packs(out), packs(source)
    for i in range(width // LANES):
        to[i] = to[i] + factor * of[i]


@compiled
def mix(
    out: Floats,
    base: Floats,
    factor: float,
    shares: Floats,
    count: int,
    vectors: Floats,
    stride: int,
    length: int,
) -> None:
    """out = base + factor · Σ shares[j] · vectors[j], for `count` vectors that lie `stride` apart."""
    to, of = packs(out), packs(base)
    for i in range(length // LANES):
        total = spread(0.0)
        for j in range(count):
            total = total + shares[j] * packs(vectors + j * stride)[i]
        to[i] = of[i] + factor * total


@compiled
def norm(vector: Floats, weights: Floats, length: int) -> float:
    """The 8-norm. It is close to the largest entry, but needs no comparison, and so passes on a NaN."""
    total = spread(0.0)
    for i in range(length // LANES):
        power = packs(vector)[i] * packs(weights)[i]
        power = power * power
        power = power * power
        total = total + power * power
    return math.sqrt(math.sqrt(math.sqrt(lane(total, 0) + lane(total, 1) + lane(total, 2) + lane(total, 3))))


@compiled
def tolerance(s: Run) -> float:
    """On the long way to a steady state, a loose one would damp an oscillation away."""
    return s.tolerance if s.phase == COURSE else min(s.tolerance, 1e-6)


@compiled
def weigh(s: Run, width: int) -> None:
    """Set the weights for the step from y to `new`. With a `width` of 0, those of the states alone."""
    share, blocks, new = tolerance(s), width // LANES, s.new
    y, z, weights = packs(s.y + s.padded), packs(new + s.padded), packs(s.weights + s.padded)
    for cell in range(s.cells):
        for gene in range(s.genes):
            i = cell * s.genes + gene
            level = max(abs(s.y[i]), abs(new[i]))
            # An offset does not count, but nothing is finer than its rounding.
            span = min(level, abs(new[i] - s.origin[i]) + s.scale[gene])
            allowed = share * (span + s.floor[gene] * s.size[i]) + EPSILON * level + s.noise[i] + 1e-290
            s.weights[i] = 1 / allowed
            for d in range(blocks):
                j = i * blocks + d
                own = share / 2 * (absolute(y[j]) + absolute(z[j]))
                weights[j] = 1 / SLOPE_SLACK / (own + allowed * packs(s.reach)[d] + 1e-290)
