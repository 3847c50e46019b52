"""Which terms of an equation make a gene's product, and so are what a knock-down scales.

A term that another equation loses, as in unbinding or dephosphorylation, only moves what is there already.
The search works on expressions that have every parameter and number as a symbol, so that no terms are merged.
"""

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy
from sympy import Add, Expr, Mul, Symbol

from bfgrn.messages import BfgrnError
from bfgrn.systems.expressions import neighbors, number, parse

MOST_PIECES = 256  # of a product that is multiplied out


@dataclass(frozen=True)
class Synthesis:
    gene: str
    rate: Expr
    floor: Expr  # c, if the gene is lost at `d * (gene - c)`; else 0
    text: str = ""  # `rate` in the user's names, shortened
    doubt: str = ""  # why `rate` may not be it
    is_exchanged: bool = False  # the gene turns into another and back

    def check(self, doses: np.ndarray, is_supplied: bool) -> None:
        """Stop where these doses cannot be applied. `is_supplied` if the gene has an initial amount."""
        is_partial = ((doses != 0) & (doses != 1)).any()
        # A knockout needs no rate, but a complex that is held at 0 would drain its parts.
        drains = self.is_exchanged and self.rate == 0 and not is_supplied and (doses == 0).any()
        if (is_partial and (self.doubt or self.rate == 0)) or drains:
            raise BfgrnError(
                f"A knockout or a dose scales the synthesis of {self.gene}, but {self.doubt or 'it has none'}. "
                f"Write its rate in the system file, as in `synthesis: {{{self.gene}: k}}`, choose the gene that it "
                "is made from, or change the parameter that sets its `initial` amount."
            )


def synthesis_in(
    gene: str, equations: Mapping[str, str], written: str | None, meanings: Mapping[str, Expr]
) -> Synthesis:
    """From the text of the `equations`, unless it is `written` out. Each name stands for its entry in `meanings`."""
    symbols = {name: Symbol(name) for name in meanings}
    found = _find(
        Symbol(gene),
        frozenset(map(Symbol, equations)),
        lambda other: parse(equations[other.name], symbols, "an equation", literals=True),
    )
    if written is not None:
        found = Synthesis(gene, parse(written, symbols, f"the synthesis of {gene}"), found.floor)
    values = {
        symbol: meanings[symbol.name] if symbol.name in meanings else number(float(symbol.name))
        for symbol in found.rate.free_symbols | found.floor.free_symbols
    }
    text = re.sub(r"choose\((.+?), (?:0|1\.0+e-100), \1, (?:0|1\.0+e-100)\)", r"\1", str(found.rate)).replace(
        "**", "^"
    )
    return replace(
        found,
        text=textwrap.shorten(text, 100, placeholder=" …"),
        rate=found.rate.xreplace(values),
        floor=found.floor.xreplace(values),
    )


def _find(gene: Symbol, genes: frozenset[Symbol], equation: Callable[[Symbol], Expr]) -> Synthesis:
    terms, floor = list(Add.make_args(equation(gene))), sympy.S.Zero
    losses = [term for term in terms if _floor(term, gene, genes) is not None]
    if losses and not all(map(_is_loss, terms)):
        terms, floor = [term for term in terms if term not in losses], _floor(losses[0], gene, genes)
    own_losses = [-piece for piece in _pieces(equation(gene)) if _is_loss(piece)]

    def gains(other: Symbol) -> list[Expr]:
        return [piece for piece in _pieces(equation(other)) if not _is_loss(piece)]

    made, doubts, is_exchanged = [], [], False
    for term in (part for whole in terms for part in _apart(whole, gene) if not _is_loss(part)):
        if term.has(neighbors) and term.replace(neighbors, lambda inside: inside) in own_losses:
            continue  # diffusion between cells
        pieces, is_moved = list(_pieces(term)), False
        for source in sorted(term.free_symbols & genes - {gene}, key=str):
            lost = [-piece for piece in _pieces(equation(source)) if _is_loss(piece)]
            matches = [_shared(piece, loss, genes) for piece in pieces for loss in lost]
            shared = [constants for constants in matches if constants is not None]
            returns = any(
                _shared(gain, loss, genes) is not None for gain in gains(source) for loss in own_losses
            )
            feeds = any(gene in Mul.make_args(gain) for gain in gains(source))
            is_named = any(not _is_literal(constant) for constants in shared for constant in constants)
            is_exchanged |= returns and bool(shared)
            if shared and (returns or is_named) and len(shared) >= len(pieces):
                is_moved = True
            elif shared or ((returns or feeds) and source in Mul.make_args(term)):
                doubts.append(f"its term with {source} could be synthesis or a conversion of {source}")
        made += [] if is_moved else [term]
    doubts += [] if made else ["its equation has no term that makes it anew"]
    return Synthesis(gene.name, Add(*made), floor, "", next(iter(doubts), ""), is_exchanged)


def _is_loss(term: Expr) -> bool:
    return bool(term.as_coeff_Mul()[0] < 0)


def _is_literal(symbol: Symbol) -> bool:
    return symbol.name.strip("0123456789.e+-") == "" and symbol.name[0].isdigit()


def _floor(term: Expr, gene: Symbol, genes: frozenset[Symbol]) -> Expr | None:
    """The c of a term `- d * (gene - c)`."""
    rest, own = term.as_independent(gene, as_Add=False)
    if _is_loss(rest) and own.is_Add and (gene - own).free_symbols.isdisjoint({*genes, Symbol("t")}):
        return gene - own
    return None


def _apart(term: Expr, gene: Symbol) -> Iterator[Expr]:
    """Multiply out only brackets that hold a loss of the gene itself: `a * (1 - inhibit(y, 2))` is one term."""
    for factor in Mul.make_args(term):
        parts = [term / factor * part for part in factor.args] if factor.is_Add else []
        if any(
            inner.has(gene) and inner.is_polynomial(gene) and any(map(_is_loss, _pieces(part)))
            for part, inner in zip(parts, factor.args, strict=False)
        ):
            yield from (piece for part in parts for piece in _apart(part, gene))
            return
    yield term


def _pieces(expression: Expr) -> Iterator[Expr]:
    """The terms once all brackets are multiplied out, but for those inside functions and powers."""
    for term in Add.make_args(expression):
        sums = [factor for factor in Mul.make_args(term) if factor.is_Add]
        if sums and np.prod([float(len(factor.args)) for factor in sums]) <= MOST_PIECES:
            for part in sums[0].args:
                yield from _pieces(term / sums[0] * part)
        else:
            yield term


def _shared(gain: Expr, loss: Expr, genes: frozenset[Symbol]) -> set[Symbol] | None:
    """The constants that two terms have in common if they are one flux, up to volumes and stoichiometry."""
    (own, flux), (other, lost) = (term.as_independent(*genes, as_Add=False) for term in (gain, loss))
    common = own.free_symbols & other.free_symbols
    if flux == 1 or not (common or own == other) or gain.free_symbols & genes != loss.free_symbols & genes:
        return None
    return common if flux == lost or _is_proportional(gain, loss, genes) else None


def _is_proportional(gain: Expr, loss: Expr, genes: frozenset[Symbol]) -> bool:
    """By value, since one flux may be spelt in two ways, such as `x / (K + x)` and `activate(x / K, 1)`."""
    random, symbols = np.random.default_rng(0), sorted(gain.free_symbols | loss.free_symbols, key=str)
    constants = {
        symbol: float(symbol.name) if _is_literal(symbol) else random.uniform(1, 2) for symbol in symbols
    }
    ratios = []
    for _ in range(2):
        values = constants | {symbol: random.uniform(0.5, 3) for symbol in symbols if symbol in genes}
        ratios.append(
            (gain / loss).xreplace({symbol: sympy.Float(value) for symbol, value in values.items()})
        )
    return all(ratio.is_Number for ratio in ratios) and bool(
        abs(ratios[0] - ratios[1]) < 1e-9 * abs(ratios[0])
    )
