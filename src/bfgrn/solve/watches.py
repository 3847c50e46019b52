"""Where the clock may change the rates abruptly, so that no step passes over a pulse.

A pulse is narrow because some sum in it passes through 0 or through the balance of its terms, or because some sum
or product turns. Each of these is a change of sign, and a step that ends there sees the pulse.
"""

from collections.abc import Iterable, Set

import sympy
from sympy import Add, Expr, Mul, Symbol

from bfgrn.systems.expressions import TIME, choose, exp

BIAS = sympy.Float(1e-13)  # keeps rounding from changing the sign of terms that cancel


def watches_of(expressions: Iterable[Expr], states: Set[Symbol]) -> tuple[list[Expr], list[Expr]]:
    """Expressions of no `states` whose signs are to be watched, and the phases of sines and cosines."""
    watches: list[Expr] = []
    phases: list[Expr] = []
    seen: set[Expr] = set()

    def is_timed(node: Expr) -> bool:
        return node.has(TIME) and node.free_symbols.isdisjoint(states)

    def visit(node: Expr) -> None:
        if node in seen or not node.has(TIME):
            return
        seen.add(node)
        timed = [part for part in node.args if is_timed(part)]
        if node == TIME or (isinstance(node, sympy.log) and timed):
            watches.append(node)
        elif node.is_Add and timed:
            terms = [term for term in node.args if term.free_symbols.isdisjoint(states)]
            if len(terms) > 1:
                watches.extend([_sum(terms), _sum([term.diff(TIME) for term in timed])])
            if 1 < len(terms) <= 4 and not is_linear(Add(*terms)):
                watches.extend(_sum([-each if each == term else each for each in terms]) for term in timed)
        elif node.is_Mul and len(timed) > 1:
            watches.append(_sum([_growth(factor) for factor in timed]))
        elif isinstance(node, choose):
            visit(node.args[0] - node.args[1])
        elif isinstance(node, sympy.sin | sympy.cos) and timed:
            phases.append(timed[0])
            watches.append(sympy.sin(2 * timed[0]))
        for part in node.args:
            visit(part)

    for expression in expressions:
        visit(expression)
    return [each for each in dict.fromkeys(watches) if each.has(TIME)], list(dict.fromkeys(phases))


def is_linear(expression: Expr) -> bool:
    return not expression.diff(TIME).has(TIME)


def magnitude(expression: Expr) -> Expr:
    """The size that `expression` would have if none of its terms cancelled, which its rounding is a share of."""
    if expression.is_Add or expression.is_Mul:
        return expression.func(*map(magnitude, expression.args))
    if isinstance(expression, choose):
        return choose(*expression.args[:2], *map(magnitude, expression.args[2:]))
    return abs(expression) if expression.is_Number else sympy.Abs(expression, evaluate=False)


def _sum(terms: list[Expr]) -> Expr:
    total = Add(*terms)
    return (
        total if len(terms) == 1 or is_linear(total) else total + Mul(BIAS, magnitude(total), evaluate=False)
    )


def _growth(factor: Expr) -> Expr:
    """The derivative of its logarithm, which keeps its sign where the factor itself underflows."""
    base, exponent = factor.as_base_exp()
    if isinstance(base, exp) and not exponent.has(TIME):
        return exponent * base.args[0].diff(TIME)
    return factor.diff(TIME) / factor if exponent.has(TIME) else exponent * base.diff(TIME) / base
