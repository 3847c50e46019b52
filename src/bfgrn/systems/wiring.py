"""The entries of a system file from a signed edge list, and the spelling of generated equations."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bfgrn.io.files import format_of
from bfgrn.io.networks import read_network
from bfgrn.messages import BfgrnError, listed, note
from bfgrn.systems.expressions import NAME

EDGE_FORMATS = (".tsv", ".csv", ".txt", ".tab", ".sif", ".xlsx")
MOST_GENES = 200


class Parameters(dict[str, float]):
    """Values under names that are made from gene names, and clash with no gene and no other parameter."""

    def __init__(self, genes: Iterable[str]) -> None:
        super().__init__()
        self.genes = set(genes)

    def add(self, value: float, *parts: str) -> str:
        name = re.sub(r"\W", "_", "_".join(parts))
        while name in self or name in self.genes:
            name += "_"
        self[name] = float(f"{value:.5g}")
        return name


def spell(gene: str) -> str:
    """A gene's name as an equation holds it."""
    return gene if re.fullmatch(NAME, gene) else f"`{gene}`"


def is_edge_list(path: Path) -> bool:
    """Goes by the suffix; but a system file may have been saved as .txt."""
    return format_of(path) in EDGE_FORMATS and not re.search(
        rb"^equations\s*:", path.read_bytes(), re.MULTILINE
    )


def wired_system(path: Path) -> dict[str, Any]:
    """dx/dt = b + a · (any activator) · (no inhibitor) − d · x, with a threshold K for each edge."""
    edges = read_network(path)
    genes = list(dict.fromkeys(edges[["source", "target"]].to_numpy().ravel()))
    if not 0 < len(genes) <= MOST_GENES:
        raise BfgrnError(
            f"{path} joins {len(genes):,} genes, and a system may have 1 to {MOST_GENES}. Keep one circuit."
        )
    if len(unsigned := edges[edges["sign"] == 0]):
        raise BfgrnError(
            f"These edges of {path} have no sign, or both: {listed(unsigned['source'] + ' → ' + unsigned['target'])}. "
            "Give each a sign of 1 or -1 in a third column, or remove it."
        )
    values, equations = Parameters(genes), {}
    for gene in genes:
        terms: dict[int, list[str]] = {1: [], -1: []}
        for source, _, sign in edges[edges["target"] == gene].itertuples(index=False):
            terms[sign].append(f"({spell(source)} / {values.add(1, 'K', source, gene)}, 2)")
        factors = [f"inhibit{term}" for term in terms[-1]]
        if len(terms[1]) == 1:
            factors.insert(0, f"activate{terms[1][0]}")
        elif terms[1]:
            factors.insert(0, f"(1 - {' * '.join(f'inhibit{term}' for term in terms[1])})")
        basal = f"{values.add(0.05, 'b', gene)} + " if factors else ""
        production = " * ".join([values.add(3, "a", gene), *factors])
        equations[gene] = f"{basal}{production} - {values.add(1, 'd', gene)} * {spell(gene)}"
    note(
        f"{path.name} makes a Hill system of {len(genes)} genes and {len(edges)} edges, with {len(values)} parameters."
    )
    return {"equations": equations, "parameters": dict(values), "infer": list(values)}
