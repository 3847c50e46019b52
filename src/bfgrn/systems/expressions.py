"""The text of an equation as a SymPy expression. It is checked against a short list, and never evaluated."""

import ast
import itertools
import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import sympy
from sympy import Expr

from bfgrn.messages import BfgrnError, suggest

LONGEST_TEXT = 20_000
DEEPEST_NESTING = 20  # of function calls and powers
TINY = 1e-100  # stands for zero under a logarithm or a fractional power

TIME = sympy.Symbol("t")
PI = sympy.Float(math.pi, 17)
neighbors = sympy.Function("neighbors")


class choose(sympy.Function):
    """`choose(a, b, x, y)` is x where a > b and y elsewhere."""

    @classmethod
    def eval(cls, a: Expr, b: Expr, x: Expr, y: Expr) -> Expr | None:
        if a.is_Number and b.is_Number:
            return x if a > b else y
        return x if x == y else None

    def _eval_derivative(self, symbol: sympy.Symbol) -> Expr:
        a, b, x, y = self.args
        return choose(a, b, x.diff(symbol), y.diff(symbol))


class step(sympy.Function):
    """1 where its argument is 0 or more, and 0 elsewhere. Every discontinuity is written with it."""

    @classmethod
    def eval(cls, level: Expr) -> Expr | None:
        return sympy.Integer(bool(level >= 0)) if level.is_Number else None

    def _eval_derivative(self, symbol: sympy.Symbol) -> Expr:
        return sympy.S.Zero


class exp(sympy.Function):
    """SymPy's own turns exp(1000 - t) into exp(1000) · exp(-t), which overflows."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return self

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return sympy.Float(math.exp(x), 17) if x.is_Number else None


def truth(condition: Expr) -> Expr:
    """1 where `condition` is above 0, and 0 elsewhere. A comparison is that already."""
    switches = list(condition.atoms(step))
    if len(switches) <= 6 and all(
        condition.xreplace(dict(zip(switches, values, strict=True))) in (0, 1)
        for values in itertools.product((sympy.S.Zero, sympy.S.One), repeat=len(switches))
    ):
        return condition
    return 1 - step(-condition)


def _piecewise(*parts: Expr) -> Expr:
    if len(parts) < 3 or len(parts) % 2 == 0:
        raise BfgrnError(
            "piecewise() takes pairs of a value and its condition, and then the value otherwise."
        )
    return choose(truth(parts[1]), 0, parts[0], parts[2] if len(parts) == 3 else _piecewise(*parts[2:]))


def _function(name: str) -> Callable[[Expr], Expr]:
    return lambda x: sympy.Float(getattr(math, name)(x), 17) if x.is_Number else getattr(sympy, name)(x)


def _maximum(a: Expr, b: Any) -> Expr:
    return choose(a, b, a, b)


def _power(base: Expr, exponent: Expr) -> Expr:
    """A solver may step just below zero, where a fractional power has no value: it counts as zero there."""
    if base.is_Number and exponent.is_Number:
        return sympy.Float(math.pow(base, exponent), 17)
    if _is_whole(exponent):
        return base ** int(exponent)
    return _maximum(base, TINY) ** exponent


def _hill_power(x: Expr, n: Expr) -> Expr:
    """With an odd n, a negative x would meet the pole at x = -1."""
    return _power(_maximum(x, 0) if _is_whole(n) and int(n) % 2 else x, n)


def _is_whole(number: Expr) -> bool:
    return bool(number.is_Number) and float(number).is_integer() and abs(float(number)) < 1000


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "activate": lambda x, n: _hill_power(x, n) / (1 + _hill_power(x, n)),
    "inhibit": lambda x, n: 1 / (1 + _hill_power(x, n)),
    "neighbors": lambda x: neighbors(x),
    "exp": lambda x: exp(x),
    **{name: _function(name) for name in ("sin", "cos", "tanh")},
    "log": lambda x: sympy.Float(math.log(x), 17) if x.is_Number else sympy.log(_maximum(x, TINY)),
    "log10": lambda x: FUNCTIONS["log"](x) / number(math.log(10)),
    "sqrt": lambda x: _power(x, sympy.Float(0.5)),
    "min": lambda a, b: choose(a, b, b, a),
    "max": _maximum,
    "abs": lambda x: choose(0, x, -x, x),
    "step": lambda x: step(x),
    "piecewise": _piecewise,
}
OPERATORS: dict[type, Callable[..., Expr]] = {
    ast.Add: lambda a, b: a + b,
    ast.Sub: lambda a, b: a - b,
    ast.Mult: lambda a, b: a * b,
    ast.Div: lambda a, b: a / b,
    ast.USub: lambda a: -a,
    ast.UAdd: lambda a: a,
    ast.GtE: lambda a, b: step(a - b),
    ast.LtE: lambda a, b: step(b - a),
    ast.Gt: lambda a, b: 1 - step(b - a),
    ast.Lt: lambda a, b: 1 - step(a - b),
    ast.Eq: lambda a, b: step(a - b) * step(b - a),
    ast.NotEq: lambda a, b: 1 - step(a - b) * step(b - a),
    ast.And: lambda *parts: sympy.Mul(*map(truth, parts)),
    ast.Or: lambda *parts: 1 - sympy.Mul(*(1 - truth(part) for part in parts)),
    ast.Not: lambda a: 1 - truth(a),
}
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
NAME = r"[^\W\d]\w*"
Words = tuple[str | float, ...]  # the names and numbers of a text, in order


def parse(text: str, meanings: Mapping[str, Expr], where: str, literals: bool = False) -> Expr:
    """Read `text`, in which each name stands for its entry in `meanings`. `where` leads any message.

    With `literals`, each number but an exponent or Hill coefficient is a symbol, named by its float's `repr`.
    """
    try:
        if len(text) > LONGEST_TEXT:
            raise BfgrnError(f"it has {len(text)} characters, and the limit is {LONGEST_TEXT}.")
        source, words = _mask_words(text, meanings)
        known = tuple(
            (word, meanings.get(word, PI if word == "pi" else None))
            for word in words
            if isinstance(word, str)
        )
        try:
            return _expression(source, tuple(words), known, literals)
        except KeyError as error:
            raise BfgrnError(
                f"'{error.args[0]}' is not known here. {suggest(error.args[0], meanings)} "
                "A parameter must be listed under parameters or infer."
            ) from None
    except BfgrnError as error:
        problem = str(error)
    except SyntaxError as error:
        advice = "Check the brackets, write * between factors, and use decimal points."
        problem = (
            "it has too many brackets." if "nested" in str(error) else f"there is a syntax error. {advice}"
        )
    except (ArithmeticError, ValueError):
        problem = "it divides by zero, or a constant in it has no finite value."
    except (RecursionError, MemoryError):
        problem = "it has too many terms or brackets."
    raise BfgrnError(f"In {where}, '{text[:120]}': {problem}")


@lru_cache(maxsize=4096)
def _expression(
    source: str, words: Words, meanings: tuple[tuple[str, Expr | None], ...], literals: bool
) -> Expr:
    """Cached, since SymPy takes milliseconds for each term, and every copy of a system reads its text again."""
    known = {name: meaning for name, meaning in meanings if meaning is not None}
    expression = _build(ast.parse(source, mode="eval").body, words, known, literals, depth=0)
    if expression.has(sympy.zoo, sympy.nan, sympy.oo, -sympy.oo):
        raise ArithmeticError
    if any(call.args[0].has(neighbors) for call in expression.atoms(neighbors)):
        raise BfgrnError("neighbors() cannot stand inside neighbors().")
    return expression


def _mask_words(text: str, meanings: Mapping[str, Expr]) -> tuple[str, list[str | float]]:
    """Swap names and numbers for w0, w1, ..., so that `lambda` or `NKX2-1` means nothing to Python's grammar."""
    text = re.sub("[−–]", "-", text)
    unusual = [name for name in meanings if name in text and not re.fullmatch(NAME, name)]
    unusual.sort(key=len, reverse=True)
    declared = "".join(rf"{re.escape(name)}(?![\w.])|" for name in unusual)
    words: list[str | float] = []

    def mask(match: re.Match[str]) -> str:
        quoted, name, number, sign, other = match.groups()
        if other:
            raise BfgrnError(f"'{other}' is not allowed. Put a name that holds it between backticks.")
        if sign:
            return {"^": "**", "≤": "<=", "≥": ">="}.get(sign, sign)
        if name in ("and", "or", "not") and name not in meanings:
            return f" {name} "
        if name in unusual and all(part in meanings or part.isdigit() for part in re.split(r"[-+*/]", name)):
            raise BfgrnError(f"{name} could be one name or arithmetic. Write `{name}`, or add spaces.")
        words.append(float(number) if number else quoted or name)
        return f" w{len(words) - 1} "

    tokens = rf"`([^`]+)`|({declared}{NAME})|({NUMBER})|([<>=!]=|[-+*/^(),<>≤≥])|(\S)"
    return " ".join(re.sub(tokens, mask, text).split()), words


def _build(node: ast.AST, words: Words, meanings: Mapping[str, Expr], literals: bool, depth: int) -> Expr:
    def part(child: ast.AST, deeper: int = 0, is_exponent: bool = False) -> Expr:
        return _build(child, words, meanings, literals and not is_exponent, depth + deeper)

    if depth > DEEPEST_NESTING:
        raise BfgrnError(f"functions and powers are nested more than {DEEPEST_NESTING} deep.")
    match node:
        case ast.Name(id=mask):
            word = words[int(mask[1:])]
            if isinstance(word, str):
                return meanings[word]
            return sympy.Symbol(repr(word)) if literals else number(word)
        case ast.BinOp(left, ast.Pow(), right):
            return _power(part(left, 1), part(right, 1, is_exponent=True))
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return OPERATORS[type(operator)](part(left), part(right))
        case ast.UnaryOp(operator, operand):
            return OPERATORS[type(operator)](part(operand))
        case ast.BoolOp(logic, operands):
            return OPERATORS[type(logic)](*map(part, operands))
        case ast.Compare(left, comparisons, others) if all(type(each) in OPERATORS for each in comparisons):
            pairs = zip(comparisons, itertools.pairwise(map(part, [left, *others])), strict=True)
            return sympy.Mul(*(OPERATORS[type(comparison)](*sides) for comparison, sides in pairs))
        case ast.Call(ast.Name(id=mask), arguments, []):
            name = str(words[int(mask[1:])])
            if name not in FUNCTIONS:
                raise BfgrnError(f"'{name}' is not a function. {suggest(name, FUNCTIONS)}")
            expected = FUNCTIONS[name].__code__.co_argcount
            if expected and len(arguments) != expected:
                raise BfgrnError(f"{name}() takes {expected} argument(s), not {len(arguments)}.")
            is_hill = name in ("activate", "inhibit")
            return FUNCTIONS[name](*(part(each, 1, is_hill and at == 1) for at, each in enumerate(arguments)))
    raise SyntaxError


def number(value: float) -> Expr:
    """17 digits, so that the compiled expression holds the very same float."""
    return sympy.Integer(int(value)) if value in (0, 1) else sympy.Float(value, 17)


def shifted(expression: Expr, origins: Mapping[str, float]) -> Expr:
    """`expression` of names that are counted from their `origins`. An offset that it subtracts cancels."""
    if not origins:
        return expression
    moved = expression.xreplace(
        {(symbol := sympy.Symbol(name)): symbol + number(origin) for name, origin in origins.items()}
    )
    return moved.replace(neighbors, lambda signal: (parts := signal.as_coeff_Add())[0] + neighbors(parts[1]))
