"""The natural sizes of a system's genes and parameters, so that a fit does not depend on the user's units."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr, Symbol

from bfgrn.systems.expressions import TIME, choose, neighbors, shifted, step
from bfgrn.systems.formula import Formula
from bfgrn.systems.kernels import Array, namespace
from bfgrn.systems.system import System

FARTHEST = 25.0  # an unbounded parameter stays within e^25 of its natural size
RELAXATIONS = 5  # a course is taken to last about this many of the system's time constants


@dataclass
class ParameterSpace:
    """Coordinates z of order one for P parameters: θ = size · exp(z) if positive, and origin + size · z otherwise."""

    size: Array  # [P]
    is_positive: Array  # [P]
    low: Array  # [P], the bounds of z
    high: Array
    centre: Array  # [P], the z at which a search starts
    origin: Array  # [P], 0 but for a parameter that cancels an offset

    def values(self, z: Array) -> Array:
        xp = namespace(z)
        return self.origin + self.size * xp.where(self.is_positive, xp.exp(z.clip(-700, 700)), z)

    def slopes(self, z: Array) -> Array:
        """dθ/dz."""
        return namespace(z).where(self.is_positive, self.values(z), self.size)

    @property
    def open_below(self) -> Array:
        """Where the lower limit of z is only a safeguard, and stands for θ = 0."""
        return self.is_positive & (self.low == -FARTHEST)

    @property
    def open_above(self) -> Array:
        return self.is_positive & (self.high == FARTHEST)

    def __getitem__(self, coordinates: np.ndarray | slice) -> "ParameterSpace":
        return ParameterSpace(*(part[coordinates] for part in vars(self).values()))

    @classmethod
    def around(cls, values: np.ndarray, is_positive: np.ndarray) -> "ParameterSpace":
        """An unbounded space whose centre is `values`, and in which z is a relative change."""
        far, size = np.where(is_positive, FARTHEST, np.inf), np.where(values == 0, 1, values)
        return cls(size, is_positive, -far, far, np.where(is_positive, 0, values / size), 0 * size)

    def clip(self, z: Array) -> Array:
        return z.clip(self.low, self.high)

    def starts(self, count: int, random: np.random.Generator) -> np.ndarray:
        """[count, P]: the centre, then points around it in opposite pairs."""
        offsets = random.normal(0, 1.2, (count // 2, len(self.size)))
        pairs = np.stack([offsets, -offsets], axis=1).reshape(count // 2 * 2, len(self.size))
        margin = 0.02 * np.minimum(self.high - self.low, 5)
        points = self.centre + np.vstack([np.zeros(len(self.size)), pairs])[:count]
        return points.clip(self.low + margin, self.high - margin)


def natural_scales(
    system: System, measured: Mapping[str, float], inputs: np.ndarray, duration: float
) -> tuple[np.ndarray, float, ParameterSpace]:
    """The size of each gene, [G], the time constant, and the space of the parameters to infer.

    `measured` is the typical size of each measured gene or observable, and `inputs` [I] that of each input.
    Terms that are added should be of like size, and so should a rate and its gene over a time constant. In
    logarithms these wishes are linear, and they are met by least squares. No parameter's value is read.
    """
    arguments = system.rates.arguments
    balance = _Balance([*arguments.parameters, *arguments.genes, *arguments.inputs, TIME])
    time = balance.of(TIME)
    origins = {name: origin for name, origin in system.origins.items() if name in (TIME.name, *system.infer)}

    def expressions(formula: Formula) -> list[Expr]:
        return [shifted(expression, origins) for expression in formula.expressions]

    balance.wish(time, np.log(duration / RELAXATIONS), weight=0.3)
    for gene, rate in zip(arguments.genes, expressions(system.rates), strict=True):
        balance.match(rate, balance.of(gene) - time)
        balance.wish(balance.of(gene), float(np.log(list(measured.values())).mean()), weight=1e-2)
    for gene, start in zip(arguments.genes, expressions(system.start), strict=True):
        balance.match(start, balance.of(gene), weight=3)
    for jump in system.jumps:
        balance.match(shifted(jump.trigger, origins), balance.of(shifted(jump.trigger, origins)))
        for gene, value in zip(arguments.genes, jump.state, strict=True):
            balance.match(value, balance.of(gene))
    for output, size in zip(
        expressions(system.outputs(list(measured), from_origins=True)), measured.values(), strict=True
    ):
        balance.wish(balance.of(output), np.log(size), weight=100 if output.is_Symbol else 3)
    for symbol, size in zip(arguments.inputs, inputs, strict=True):
        balance.wish(balance.of(symbol), np.log(size or 1.0), weight=100)
    for symbol in arguments.parameters:
        balance.wish(balance.of(symbol), 0.0, weight=1e-4)
    sizes = np.exp(balance.solve())
    count = len(system.infer)
    return sizes[count : count + len(system.genes)], float(sizes[-1]), _space(system, sizes[:count])


def _space(system: System, sizes: np.ndarray) -> ParameterSpace:
    low, high = (
        np.array([system.bounds.get(name, (0, np.inf)) for name in system.infer], float).reshape(-1, 2).T
    )
    origin = system.origins_of(system.infer)
    is_positive = (low >= 0) & (origin == 0)
    low, high = low - origin, high - origin
    sizes = np.where(is_positive, sizes.clip(low, high), np.minimum(sizes, np.maximum(-low, high)))
    with np.errstate(all="ignore"):
        lowest = np.where(is_positive, np.where(low > 0, np.log(low / sizes), -FARTHEST), low / sizes)
        highest = np.where(is_positive, np.where(high < np.inf, np.log(high / sizes), FARTHEST), high / sizes)
    return ParameterSpace(
        sizes,
        is_positive,
        lowest,
        highest,
        centre=np.where(is_positive, 0.0, np.sign(high) / 2),
        origin=origin,
    )


class _Balance:
    """Wishes on log sizes. A size is a vector: its power of each symbol, and last the log of a constant."""

    def __init__(self, symbols: list[Symbol]) -> None:
        self.units = dict(zip([*symbols, None], np.eye(len(symbols) + 1), strict=True))
        self.one = self.units[None]
        self.rows: list[np.ndarray] = []

    def wish(self, size: np.ndarray, log_value: float = 0.0, weight: float = 1.0) -> None:
        self.rows.append(weight * (size - log_value * self.one))

    def match(self, expression: Expr, size: np.ndarray, weight: float = 1.0) -> None:
        for term in sympy.Add.make_args(expression):
            if term != 0:
                self.wish(self.of(term) - size, weight=weight)

    def of(self, expression: Expr) -> np.ndarray:
        """The size of `expression`, with the wishes that its parts bring."""
        parts = expression.args
        if expression.is_number:
            return np.log(abs(float(expression)) or 1.0) * self.one
        if expression.is_Symbol:
            return self.units[expression]
        if expression.is_Mul:
            return np.sum([self.of(part) for part in parts], axis=0)
        if expression.is_Pow and parts[1].is_number:
            return float(parts[1]) * self.of(parts[0])
        if expression.is_Pow:  # a Hill term with an unknown exponent
            self.wish(self.of(parts[0]))
            self.wish(self.of(parts[1]), np.log(2), weight=3)
            return 0 * self.one
        if expression.is_Add:
            return self._alike(parts)
        if isinstance(expression, choose):
            return self._alike([part for part in parts[2:] if not (part.is_number and abs(part) < 1e-50)])
        if expression.func == neighbors:
            return self.of(parts[0])
        if expression.func == step:  # its sides are alike, and of any size
            self.of(parts[0])
            return 0 * self.one
        self.match(parts[0], 0 * self.one)  # exp and log take numbers near one
        return 0 * self.one

    def solve(self) -> np.ndarray:
        rows = np.array(self.rows)
        return np.linalg.lstsq(rows[:, :-1], -rows[:, -1], rcond=None)[0]

    def _alike(self, terms: "list[Expr] | tuple[Expr, ...]") -> np.ndarray:
        sizes = [self.of(term) for term in terms] or [0 * self.one]
        # A plain number among the terms anchors them, as the 1 does in 1 + (x / K)^n.
        anchors = [size for size, term in zip(sizes, terms, strict=False) if term.is_number]
        common = np.mean(anchors or sizes, axis=0)
        for size in sizes:
            self.wish(size - common)
        return common
