"""Interval arithmetic on expressions: their ranges and slopes over boxes, and what a value implies for the genes.

An interval is an array [2, ...] of lower and upper ends, which may be infinite. Sums are widened to cover rounding.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import sympy
from sympy import Expr, Symbol

from bfgrn.systems.expressions import TINY, choose, step

OUTWARD = np.array([-1.0, 1.0])[:, None, None]
ANYTHING, NOTHING, ONE = np.inf * OUTWARD, 0 * OUTWARD, OUTWARD**2
saturate = sympy.Function("saturate")  # x / (1 + x)


def widened(x: np.ndarray) -> np.ndarray:
    """Past rounding and underflow. An end that has overflowed inwards is finite again, so sums are never NaN."""
    x = np.array([np.fmin(x[0], 1e250), np.fmax(x[1], -1e250)])
    margin = 4e-15 * np.abs(x) + 1e-200
    x[0] -= margin[0]
    x[1] += margin[1]
    return x


def times(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    corners = x[:, None] * y
    corners[np.isnan(corners)] = 0  # 0 times an infinite end
    return _span(corners)


def _span(corners: np.ndarray) -> np.ndarray:
    return np.array([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])


def _pair(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.array([low, high] if low.shape == high.shape else np.broadcast_arrays(low, high))


def _meet(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _pair(np.fmax(x[0], y[0]), np.fmin(x[1], y[1]))


def _hull(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _pair(np.minimum(x[0], y[0]), np.maximum(x[1], y[1]))


def _scaled(x: np.ndarray, factor: float) -> np.ndarray:
    return x if factor == 1 else factor * (x if factor > 0 else x[::-1])


def _holds_zero(x: np.ndarray) -> np.ndarray:
    return (x[0] <= 0) & (x[1] >= 0)


def _power(x: np.ndarray, n: float) -> np.ndarray:
    if n < 0:
        x = _power(x, -n)
        return np.where(x[0] >= 0, 1 / np.abs(x[::-1]), np.where(x[1] < 0, 1 / x[::-1], ANYTHING))
    if n == 1 or x.min(initial=0) >= 0:
        return x**n
    if n % 2 == 0:
        return np.array([np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])]) ** n
    return np.maximum(x, 0) ** n if n % 1 else x**n


def _root(y: np.ndarray, n: float, x: np.ndarray) -> np.ndarray:
    """The part of `x` whose `n`th power lies in `y`."""
    if n < 0:
        return _root(_power(y, -1), -n, x)
    if n % 2 == 1:
        return np.sign(y) * np.abs(y) ** (1 / n)
    low, high = np.maximum(y, 0) ** (1 / n)
    return _pair(np.where(x[0] > -low, low, -high), np.where((x[1] < low) & (x[0] <= -low), -low, high))


def _saturate(x: np.ndarray) -> np.ndarray:
    return np.where(_holds_zero(1 + x), ANYTHING, 1 / (1 + 1 / x))


def _sine(x: np.ndarray) -> np.ndarray:
    turns = widened(x / (2 * np.pi))
    passes = np.array([np.floor(turns[1] - at) >= turns[0] - at for at in (0.75, 0.25)])
    return np.where(passes, OUTWARD, np.sort(np.sin(x), axis=0) + 4e-15 * OUTWARD * np.abs(x).max(axis=0))


def _log(x: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(x, 1e-300))


Map = Callable[..., np.ndarray]
# A function's range, its slope given the argument and that range, and its inverse.
FUNCTIONS: dict[str, tuple[Map, Map, Map]] = {
    "exp": (np.exp, lambda x, y: y, lambda y: np.log(np.maximum(y, 0))),
    "log": (_log, lambda x, y: _power(x, -1), np.exp),
    "tanh": (np.tanh, lambda x, y: 1 - _power(y, 2)[::-1], lambda y: np.arctanh(y.clip(-1, 1))),
    "sin": (_sine, lambda x, y: _sine(x + np.pi / 2), lambda y: ANYTHING),
    "cos": (lambda x: _sine(x + np.pi / 2), lambda x, y: -_sine(x)[::-1], lambda y: ANYTHING),
    "saturate": (_saturate, lambda x, y: _power(1 + x, -2), lambda y: -_saturate(-y[::-1])[::-1]),
}


@dataclass
class Boxes:
    """n boxes in a tissue of C cells."""

    ranges: np.ndarray  # [V, 2, C, n], of each variable
    averaging: np.ndarray  # [C, C]
    at_jump: np.ndarray = field(init=False)  # [n], whether the threshold of a step() was seen in the box

    def __post_init__(self) -> None:
        self.at_jump = np.zeros(self.ranges.shape[-1], dtype=bool)


class Term:
    """A node of an expression. Its intervals broadcast against [2, C, n].

    `enclose` comes first, and leaves in each node the range that `narrow` and `slopes` read.
    """

    def __init__(self, kind: str, *parts: "Term", numbers: tuple[float, ...] = ()) -> None:
        self.kind, self.parts, self.numbers = kind, parts, numbers
        self.range = ANYTHING

    def enclose(self, boxes: Boxes) -> np.ndarray:
        self.range = self._range(boxes, *(part.enclose(boxes) for part in self.parts))
        return self.range

    def _range(self, boxes: Boxes, *parts: np.ndarray) -> np.ndarray:
        match self.kind:
            case "variable":
                return boxes.ranges[int(self.numbers[0])]
            case "sum":  # `numbers` are the weights, and then a constant
                self._terms = np.empty((2, len(self.numbers), *boxes.ranges.shape[2:]))
                self._terms[:, -1] = self.numbers[-1]
                for at, part in enumerate(parts):
                    self._terms[:, at] = _scaled(part, self.numbers[at])
                self._terms = widened(self._terms)
                return self._terms.sum(axis=1)
            case "scale":
                return _scaled(parts[0], self.numbers[0])
            case "product":
                return times(*parts)
            case "power":
                return _power(parts[0], self.numbers[0])
            case "raised":  # to a power that varies
                return _span(np.maximum(parts[0], 0)[:, None] ** parts[1])
            case "max":
                return np.maximum(*parts)
            case "choose":
                test, x, y = parts
                boxes.at_jump |= ((test[0] <= 0) & (test[1] > 0)).any(axis=0)
                return np.where(test[0] > 0, x, np.where(test[1] <= 0, y, _hull(x, y)))
            case "neighbors":
                means = boxes.averaging @ (widened(parts[0]).clip(-1e300, 1e300) + 0 * boxes.averaging[:, :1])
                return np.where(np.abs(means) > 1e290, ANYTHING, means)
            case "number":
                return self.numbers[0] * ONE
        return FUNCTIONS[self.kind][0](*parts) if self.kind in FUNCTIONS else ANYTHING

    def narrow(self, boxes: Boxes, value: np.ndarray) -> None:
        """Cut off the parts of `boxes` in which the term cannot lie within `value`."""
        if self.kind == "variable":
            boxes.ranges[int(self.numbers[0])] = _meet(boxes.ranges[int(self.numbers[0])], widened(value))
        elif self.parts:
            for part, implied in zip(self.parts, self._implied(value), strict=False):
                part.narrow(boxes, implied)

    def _implied(self, value: np.ndarray) -> list[np.ndarray]:
        parts = [part.range for part in self.parts]
        if self.kind == "scale":
            return [_scaled(value, 1 / self.numbers[0])]
        if self.kind == "sum":
            shares = summands(self._terms, value)
            return [_scaled(shares[:, at], 1 / weight) for at, weight in enumerate(self.numbers[:-1])]
        value = widened(_meet(value, self.range))
        match self.kind:
            case "product":
                return [
                    np.where(_holds_zero(value) & _holds_zero(x), ANYTHING, times(value, _power(x, -1)))
                    for x in parts[::-1]
                ]
            case "power":
                return [_root(value, self.numbers[0], parts[0])]
            case "max":
                return [_pair(np.where(x[1] < value[0], value[0], -np.inf), value[1]) for x in parts[::-1]]
            case "choose":
                test, x, y = parts
                misses = _pair(*((side[0] > value[1]) | (side[1] < value[0]) for side in (y, x)))
                is_taken = test[0] > 0, test[1] <= 0
                return [np.where(misses, 0, ANYTHING), *(np.where(at, value, ANYTHING) for at in is_taken)]
        return [FUNCTIONS[self.kind][2](value)] if self.kind in FUNCTIONS else []

    def slopes(self, by: np.ndarray = ONE) -> list[tuple["Term", np.ndarray]]:
        """Each variable and each neighbourhood mean in the term, with `by` times the slope by it."""
        if self.kind in ("variable", "neighbors"):
            return [(self, by)]
        if self.kind in ("sum", "scale"):
            inner = [_scaled(by, weight) for weight in self.numbers[: len(self.parts)]]
        else:
            inner = [slope if by is ONE else times(by, slope) for slope in self._own_slopes()]
        return [entry for part, slope in zip(self.parts, inner, strict=True) for entry in part.slopes(slope)]

    def _own_slopes(self) -> list[np.ndarray]:
        parts = [part.range for part in self.parts]
        match self.kind:
            case "product":
                return parts[::-1]
            case "power":
                return [_scaled(_power(parts[0], self.numbers[0] - 1), self.numbers[0])]
            case "raised":
                x, n = np.maximum(parts[0], 0), parts[1]
                return [times(n, _span(x[:, None] ** (n - 1))), times(self.range, _log(x))]
            case "max":
                is_x = 1.0 * _pair(parts[0][0] >= parts[1][1], parts[0][1] >= parts[1][0])
                return [is_x, 1 - is_x[::-1]]
            case "choose":
                is_x = 1.0 * (parts[0] > 0)
                return [np.where(is_x[0] == is_x[1], 0, ANYTHING), is_x, 1 - is_x[::-1]]
        if self.kind in FUNCTIONS:
            return [FUNCTIONS[self.kind][1](parts[0], self.range)]
        return [ANYTHING] * len(parts)


def summands(terms: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The room that the others leave for each of `terms` [2, T, ...], if all add up to `total` [2, ...]."""
    others = np.zeros_like(terms)
    for at in range(1, terms.shape[1]):  # from both ends, since an infinite term cannot be taken off again
        others[:, at] = others[:, at - 1] + terms[:, at - 1]
    rest = -widened(total)[::-1]
    for at in reversed(range(terms.shape[1])):
        others[:, at] += rest
        rest = rest + terms[:, at]
    return -others[::-1]


def term_of(expression: Expr, variables: Mapping[Symbol, int], own: Symbol | None = None) -> Term:
    """`expression`, rearranged so that the genes, and `own` above all, occur few times and ranges are tight."""

    def built(node: Expr) -> Term:
        if node.is_Symbol:
            return Term("variable", numbers=(variables[node],))
        if node.is_number:
            return Term("number", numbers=(float(node),))
        if node.is_Add:
            if (nested := _horner(node, own)) is not None:
                node = nested
            constant, terms = node.as_coeff_add()
            weights, parts = zip(*(term.as_coeff_Mul() for term in terms), strict=True)
            return Term("sum", *map(built, parts), numbers=(*map(float, weights), float(constant)))
        if node.is_Mul:
            if (saturating := _saturating(node)) is not None:
                return built(saturating)
            weight, factors = node.as_coeff_Mul()
            product = reduce(lambda x, y: Term("product", x, y), map(built, sympy.Mul.make_args(factors)))
            return product if weight == 1 else Term("scale", product, numbers=(float(weight),))
        if node.is_Pow:
            base = built(node.base.xreplace({sympy.Float(TINY): 0}))
            if node.exp.is_number:
                return Term("power", base, numbers=(float(node.exp),))
            return Term("raised", base, built(node.exp))
        if isinstance(node, step):
            return Term("choose", *map(built, (-node.args[0], sympy.S.Zero, sympy.S.One)))
        if isinstance(node, choose):
            a, b, x, y = node.args
            if (x, y) == (a, b) or (a, x) == (0, -y) == (0, -b):
                return Term("max", built(x), built(y))
            if (y, x) == (a, b):
                return Term("scale", Term("max", built(-x), built(-y)), numbers=(-1,))
            # The test of a piecewise() is 0 or 1, give or take rounding.
            return Term("choose", built(a - 0.5 if a.has(step) else a - b), built(x), built(y))
        return Term(type(node).__name__, *map(built, node.args))

    return built(expression)


def _horner(total: Expr, gene: Symbol | None) -> Expr | None:
    """a + b x + c x² as a + x (b + c x), which has a sign however large x is."""
    terms = [_saturating(term) or term for term in total.args]
    powers = [term.as_powers_dict().get(gene, 0) for term in terms]
    inner = [
        term for term, power in zip(terms, powers, strict=True) if sympy.S(power).is_Integer and power > 0
    ]
    if len(inner) < 2:
        return None
    return sympy.Add(*(set(terms) - set(inner)), gene * sympy.Add(*(term / gene for term in inner)))


def _saturating(product: Expr) -> Expr | None:
    """With one x / (K + x) written as saturate(x / K), which is bounded however large x is."""
    powers = product.as_powers_dict()
    for below, power in powers.items():
        if not (below.is_Add and sympy.S(power).is_Integer and power < 0):
            continue
        for part in below.args:
            factors = part.as_coeff_Mul()[1] ** -power
            if part.is_number:
                continue
            if all(
                (share := sympy.S(powers.get(base, 0)) / n).is_number and share >= 1
                for base, n in factors.as_powers_dict().items()
            ):
                return product * (below / part * saturate(part / (below - part))) ** -power
        for above in powers:
            if above.is_Add and powers[above] == 1 and above.free_symbols & below.free_symbols:
                return sympy.Add(*(product / above * part for part in above.args))
    return None
