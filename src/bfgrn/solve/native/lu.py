"""Sparse complex LU factors of shift - Jacobian, on the pattern that `solve.pattern` lays out.

The pivots are on the diagonal, so the genes' units do not matter. A poor one only fails Newton's iteration, and
the shorter step that follows makes the diagonal larger.
"""

from typing import Any

from bfgrn.solve.layout import LANES, Floats, Run
from bfgrn.solve.native.language import compiled, generic, packs
from bfgrn.solve.native.vectors import fill


@compiled
def assemble(s: Run, jacobian: Floats, out: Floats) -> None:
    """Minus the Jacobian. Each mean is an unknown with an equation of its own, which keeps the matrix sparse."""
    slot, size = 0, s.genes + s.rates.entries
    for cell in range(s.cells):
        for entry in range(s.rates.entries):
            if s.slots[slot] >= 0:
                out[s.slots[slot]] -= jacobian[cell * size + s.genes + entry]
            slot += 1
    sent, size = jacobian + s.cells * size, s.means + s.signals.entries
    for p in range(s.pools):
        share = 1 / (s.first_member[p + 1] - s.first_member[p])
        for member in range(s.first_member[p], s.first_member[p + 1]):
            for entry in range(s.signals.entries):
                if s.slots[slot] >= 0:
                    out[s.slots[slot]] -= share * sent[s.members[member] * size + s.means + entry]
                slot += 1


@compiled
def factor(s: Run, block: int, jacobian: Floats, shift_re: float, shift_im: float) -> None:
    """The diagonal ends up holding the pivots' reciprocals."""
    first, diagonal, column, count = s.first, s.diagonal, s.column, s.first[s.unknowns]
    re, im = s.factors + 2 * block * count, s.factors + (2 * block + 1) * count
    row_re, row_im = s.pivot_row, s.pivot_row + s.unknowns
    fill(re, 0.0, 2 * count)
    assemble(s, jacobian, re)
    for position in range(s.unknowns):
        i = s.order[position]
        re[diagonal[i]] += shift_re if i < s.n else 1.0
        im[diagonal[i]] += shift_im if i < s.n else 0.0
        for q in range(first[i], first[i + 1]):
            row_re[column[q]], row_im[column[q]] = re[q], im[q]
        for q in range(first[i], diagonal[i]):
            j = column[q]
            a = row_re[j] * re[diagonal[j]] - row_im[j] * im[diagonal[j]]
            b = row_re[j] * im[diagonal[j]] + row_im[j] * re[diagonal[j]]
            row_re[j], row_im[j] = a, b
            for r in range(diagonal[j] + 1, first[j + 1]):
                row_re[column[r]] -= a * re[r] - b * im[r]
                row_im[column[r]] -= a * im[r] + b * re[r]
        size = 1 / (abs(row_re[i]) + abs(row_im[i]))  # squares could overflow
        a, b = row_re[i] * size, row_im[i] * size
        row_re[i], row_im[i] = a * size / (a * a + b * b), -b * size / (a * a + b * b)
        for q in range(first[i], first[i + 1]):
            re[q], im[q] = row_re[column[q]], row_im[column[q]]


@generic
def _substitute(s: Run, block: int, x: Any, y: Any, width: int) -> None:
    first, diagonal, column, count = s.first, s.diagonal, s.column, s.first[s.unknowns]
    re, im = s.factors + 2 * block * count, s.factors + (2 * block + 1) * count
    for sweep in range(2 * s.unknowns):
        is_back = sweep >= s.unknowns
        i = s.order[2 * s.unknowns - 1 - sweep if is_back else sweep]
        pivot = diagonal[i]
        begin, end = (pivot + 1, first[i + 1]) if is_back else (first[i], pivot)
        for d in range(width):
            a, b = x[i * width + d], y[i * width + d]
            for q in range(begin, end):
                u, v = x[column[q] * width + d], y[column[q] * width + d]
                a, b = a - (re[q] * u - im[q] * v), b - (re[q] * v + im[q] * u)
            if is_back:
                a, b = re[pivot] * a - im[pivot] * b, re[pivot] * b + im[pivot] * a
            x[i * width + d], y[i * width + d] = a, b


@compiled
def solve(s: Run, block: int, re: Floats, im: Floats, width: int) -> None:
    """In place, for right-hand sides [n, width] with room for the means after them."""
    for part in (re, im):
        fill(part + s.n * width, 0.0, (s.unknowns - s.n) * width)
    if width == 1:
        _substitute(s, block, re, im, width)
    else:
        _substitute(s, block, packs(re), packs(im), width // LANES)
    for part in (re, im):  # the means lie in the padding
        fill(part + s.n * width, 0.0, (s.unknowns - s.n) * width)
