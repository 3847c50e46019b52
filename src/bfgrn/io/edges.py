"""Edge lists as databases publish them, with or without a header, to source, target and sign."""

from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from bfgrn.data.names import plain_name, unguarded
from bfgrn.data.numbers import is_value
from bfgrn.io.files import format_of
from bfgrn.io.headers import with_row_names
from bfgrn.io.rows import SAMPLE_ROWS, Rows, read_rows
from bfgrn.io.signs import holds_sign_words, share_of_signs, sign_of, signed
from bfgrn.messages import BfgrnError, listed, note

# Column names as `plain_name` spells them, best first: symbols win over the ids beside them.
_SOURCES = (
    "sourcegenesymbol officialsymbolinteractora preferrednamea entitya tf regulator transcriptionfactor source "
    "sourcegene sourcenode from node1 gene1 genea protein1 proteina interactora symbol1"
)
_TARGETS = (
    "targetgenesymbol officialsymbolinteractorb preferrednameb entityb target targetgene targetnode to node2 "
    "gene2 geneb protein2 proteinb interactorb symbol2 regulated gene"
)
_SIGNS = "sign mor effect mode modeofregulation regulation interaction interactiontype relation type weight"


# The dimers that CollecTRI lists under one name.
COMPLEXES = {
    "AP1": ["JUN", "JUNB", "JUND", "FOS", "FOSB", "FOSL1", "FOSL2"],
    "NFKB": ["NFKB1", "NFKB2", "REL", "RELA", "RELB"],
}


def read_edges(path: str | Path) -> pd.DataFrame:
    """One row per pair, in the file's order: `source`, `target`, and `sign` as 1, -1 or 0 for unknown."""
    return merge_repeats(read_edge_rows(path), Path(path).name)


def members_of(name: str) -> list[str]:
    """The genes of a complex such as AP1 or FOS_JUN."""
    return COMPLEXES.get(name.upper()) or name.removeprefix("COMPLEX:").split("_")


def merge_repeats(edges: pd.DataFrame, name: str) -> pd.DataFrame:
    """A known sign outweighs an unknown one; opposite signs leave the sign unknown."""
    pairs = edges.groupby(["source", "target"], sort=False)["sign"].agg(["min", "max"])
    if conflicts := list(pairs.index[pairs["min"] * pairs["max"] < 0]):
        note(f"Edges of {name} that are listed with both signs, and count as unsigned: {len(conflicts):,}.")
    return np.sign(pairs["min"] + pairs["max"]).rename("sign").reset_index()


def read_edge_rows(path: str | Path) -> pd.DataFrame:
    """Every edge as it is listed, with the `organism` where the file names one."""
    rows = read_rows(path)
    header = next((number for number, row in islice(rows.items(), SAMPLE_ROWS) if _ends(row)), None)
    edges = _without_header(rows, path) if header is None else _with_header(rows, header, path)
    if edges.empty:
        raise BfgrnError(f"{path} holds no edges. Each row needs a source and a target gene.")
    for end in ("source", "target"):
        edges[end] = edges[end].map({name: unguarded(name) for name in edges[end].unique()})
    if (loose := (edges["source"] == "") | (edges["target"] == "")).any():
        raise BfgrnError(
            f"Row {edges.index[loose][0]} of {path} lacks a source or a target. Fill it in or delete it."
        )
    return edges.reset_index(drop=True)


def _first(choices: str, names: list[str]) -> int | None:
    return next((names.index(choice) for choice in choices.split() if choice in names), None)


def _ends(row: list[str]) -> tuple[int, int] | None:
    """The source and target columns, if `row` is a header."""
    names = [plain_name(cell) for cell in row]
    source, target = _first(_SOURCES, names), _first(_TARGETS, names)
    return None if source is None or target is None else (source, target)


def _frame(rows: Rows, width: int = 0) -> pd.DataFrame:
    """Rows of any length as a table, without remarks and notes."""
    kept = {n: row for n, row in rows.items() if not row[0].startswith("#") and not _is_prose(row)}
    width = max([width, *map(len, kept.values())])
    padded = [row if len(row) == width else row + [""] * (width - len(row)) for row in kept.values()]
    return pd.DataFrame(padded, index=list(kept), columns=range(width), dtype=object)


def _is_prose(row: list[str]) -> bool:
    is_note = not any(row[1:]) and (" " in row[0] or row[0].startswith("sep="))
    return is_note or set(row) <= {"", "-"}


def _with_header(rows: Rows, header: int, path: str | Path) -> pd.DataFrame:
    body = {number: row for number, row in rows.items() if number > header and row != rows[header]}
    titles = rows[header]
    is_one_short = all(row[0].isdigit() and len(row) == len(titles) + 1 for row in body.values())
    if is_one_short and any(row[-1] for row in body.values()):
        titles = with_row_names(titles, [row[0] for row in body.values()])
    names = [plain_name(cell) for cell in titles]
    table = _frame(body, len(names))
    if (beyond := (table.iloc[:, len(names) :] != "").any(axis=1)).any():
        raise BfgrnError(
            f"Row {beyond.idxmax()} of {path} has more cells than the header. Give each row one edge."
        )
    source, target = _ends(names) or (0, 1)
    edges = pd.DataFrame({"source": table[source], "target": table[target], "sign": 0})
    if "isstimulation" in names and "isinhibition" in names:  # OmniPath
        flags = table[[names.index("isstimulation"), names.index("isinhibition")]]
        up, down = (flag.str.casefold().isin(["1", "true"]).astype(int) for _, flag in flags.items())
        edges["sign"] = up - down
    elif (column := _first(_SIGNS, names)) is not None:
        edges = signed(edges, table[column], path, declared=names[column] != "weight")
    else:
        others = (table[index] for index in table if index not in (source, target))
        if (worded := next(filter(holds_sign_words, others), None)) is not None:
            edges = signed(edges, worded, path, declared=True)
    organisms = [_first(f"organismidinteractor{end} organisminteractor{end}", names) for end in "ab"]
    if None not in organisms:  # BioGRID's TAB 3 and TAB 2
        first, second = (table[column] for column in organisms)
        edges["organism"] = first.where(first == second, first + " with " + second)
    if "experimentalsystemtype" in names:
        genetic = table[names.index("experimentalsystemtype")].str.casefold() == "genetic"
        if genetic.any():
            note(
                f"Left out {genetic.sum():,} genetic interactions of {Path(path).name}, which are not "
                "physical."
            )
        edges = edges[~genetic]
    return edges.copy()


def _without_header(rows: Rows, path: str | Path) -> pd.DataFrame:
    table = _frame(rows, 3)
    is_sif = format_of(path) == ".sif"
    while not is_sif and len(table) > 1 and _is_heading(table):
        if len(table) > 2 and set(table.iloc[0, 1:]) == set(table[0].iloc[1:]):
            raise BfgrnError(
                f"{path} is a matrix, which could run either way. List its edges as source, target, sign."
            )
        note(
            f"Row {table.index[0]} of {Path(path).name} is taken as a heading: "
            f"{listed(filter(None, table.iloc[0]))}."
        )
        table = table.iloc[1:]
    middle, third = (share_of_signs(table[column]) for column in (1, 2))
    if middle == 1 and not table[2].any() and not all(map(is_value, table[0])):
        raise BfgrnError(
            f"{path} has one column of genes and one of signs. Each row needs a source and a target."
        )
    column = 1 if is_sif or (middle > 0.5 and middle > third and table[2].any()) else 2
    if column == 2:
        edges = pd.DataFrame({"source": table[0], "target": table[1], "sign": 0})
        return signed(edges, table[2], path, declared=False) if third > 0.5 else edges
    # Source, kind, then targets. Further columns are targets in SIF and where rows are padded to one length.
    targets = table.iloc[:, 2:].mask(table.iloc[:, 2:] == "ND", "")
    if not is_sif and ((targets != "").all(axis=None) or any(map(is_value, set(targets.iloc[:, -1]) - {""}))):
        targets = targets.iloc[:, :1]
    listed_targets = targets.stack().droplevel(1)
    listed_targets = listed_targets[listed_targets != ""]
    table = table.loc[listed_targets.index]
    edges = pd.DataFrame({"source": table[0], "target": listed_targets, "sign": 0})
    return signed(edges, table[1], path, declared=True)


def _is_heading(table: pd.DataFrame) -> bool:
    """Whether the first row is a title, or a header with names of the user's own."""
    first, rest = table.iloc[0], table.iloc[1:]
    if (
        (" " in first[0] and " " not in rest.iat[-1, 0])
        or not first[1]
        or any(plain_name(cell) in _SIGNS.split() for cell in first[1:3])
    ):
        return True
    # Above a column of signs or scores it has a word that is neither, and the row's genes never recur.
    odd = [
        column for column in (1, 2) if sign_of(first[column]) is None and share_of_signs(rest[column]) == 1
    ]
    return bool(odd) and not rest.isin([first[0]] if first[0] else []).any(axis=None)
