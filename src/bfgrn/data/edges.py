"""Edge lists as databases publish them, with or without a header, to source, target and sign."""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from bfgrn.data.numbers import MISSING, is_value, to_float
from bfgrn.data.tables import SAMPLE_ROWS, Rows, format_of, plain_name, read_rows, with_row_names
from bfgrn.data.writing import unguarded
from bfgrn.messages import BfgrnError, listed, note, warn

# Column names as `plain_name` spells them, best first: symbols win over the ids beside them.
_SOURCES = [
    "sourcegenesymbol",
    "officialsymbolinteractora",
    "preferrednamea",
    "entitya",
    "tf",
    "regulator",
    "transcriptionfactor",
    "source",
    "sourcegene",
    "sourcenode",
    "from",
    "node1",
    "gene1",
    "genea",
    "protein1",
    "proteina",
    "interactora",
    "symbol1",
]
_TARGETS = [
    "targetgenesymbol",
    "officialsymbolinteractorb",
    "preferrednameb",
    "entityb",
    "target",
    "targetgene",
    "targetnode",
    "to",
    "node2",
    "gene2",
    "geneb",
    "protein2",
    "proteinb",
    "interactorb",
    "symbol2",
    "gene",
]
_SIGNS = [
    "sign",
    "mor",
    "effect",
    "mode",
    "modeofregulation",
    "regulation",
    "interaction",
    "interactiontype",
    "relation",
    "type",
    "weight",
]

_POSITIVE = re.compile(
    r"\+|-+>|→|up|pos|(activat|stimulat|induc|positiv|promot|enhanc|increas|up[- _]?regulat).*"
)
_NEGATIVE = re.compile(
    r"[-−–]|-+\||⊣|down|neg|(repress|inhibit|inactivat|negativ|suppress|decreas|down[- _]?regulat).*"
)
_UNSIGNED = re.compile(
    r"\?|\+[-/]+|pp|pd|both|dual|(unknown|unsigned|regulat|interact|bind|control|in-complex).*"
)


def read_edges(path: str | Path) -> pd.DataFrame:
    """One row per pair, in the file's order: `source`, `target`, and `sign` as 1, -1 or 0 for unknown."""
    return merge_repeats(read_edge_rows(path), Path(path).name)


def merge_repeats(edges: pd.DataFrame, name: str) -> pd.DataFrame:
    """A known sign outweighs an unknown one; opposite signs leave the sign unknown."""
    pairs = edges.groupby(["source", "target"], sort=False)["sign"].agg(["min", "max"])
    if conflicts := list(pairs.index[pairs["min"] * pairs["max"] < 0]):
        note(f"{len(conflicts):,} edges of {name} are listed with both signs, and count as unsigned.")
    return np.sign(pairs["min"] + pairs["max"]).rename("sign").reset_index()


def read_edge_rows(path: str | Path) -> pd.DataFrame:
    """Every edge as it is listed, with the `organism` where the file names one."""
    rows, _ = read_rows(path)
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


def _first(choices: list[str], names: list[str]) -> int | None:
    return next((names.index(choice) for choice in choices if choice in names), None)


def _ends(row: list[str]) -> tuple[int, int] | None:
    """The source and target columns, if `row` is a header."""
    names = [plain_name(cell) for cell in row]
    source, target = _first(_SOURCES, names), _first(_TARGETS, names)
    return None if source is None or target is None else (source, target)


def _frame(rows: Rows, width: int = 0) -> pd.DataFrame:
    """Rows of any length as a table, without remarks and notes."""
    kept = {n: row for n, row in rows.items() if not row[0].startswith("#") and not _is_prose(row)}
    table = pd.DataFrame(list(kept.values()), index=list(kept), dtype=object)
    return table.reindex(columns=range(max(width, table.shape[1])), fill_value="").where(pd.notna, "")


def _is_prose(row: list[str]) -> bool:
    is_note = not any(row[1:]) and (" " in row[0] or row[0].startswith("sep="))
    return is_note or set(row) <= {"", "-"}


def _with_header(rows: Rows, header: int, path: str | Path) -> pd.DataFrame:
    body = {number: row for number, row in rows.items() if number > header and row != rows[header]}
    names = [plain_name(cell) for cell in with_row_names(rows[header], body)]
    table = _frame(body, len(names))
    source, target = _ends(names) or (0, 1)
    edges = pd.DataFrame({"source": table[source], "target": table[target], "sign": 0})
    if "isstimulation" in names and "isinhibition" in names:  # OmniPath
        up, down = (
            table[names.index(name)].str.casefold().isin(["1", "true"])
            for name in ("isstimulation", "isinhibition")
        )
        edges["sign"] = up.astype(int) - down.astype(int)
    elif (column := _first(_SIGNS, names)) is not None:
        edges = _signed(edges, table[column], path, declared=names[column] != "weight")
    if "organismidinteractora" in names and "organismidinteractorb" in names:  # BioGRID
        first, second = (table[names.index(f"organismidinteractor{end}")] for end in "ab")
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
    # A title with a comma in it fills two cells; gene names hold no spaces.
    while (
        len(table) > 1
        and not is_sif
        and (" " in table.iat[0, 0] or not table.iat[0, 1])
        and " " not in table.iat[-1, 0]
    ):
        table = table.iloc[1:]
    if (
        len(table) > 2
        and set(table.iloc[0, 1:]) == set(table[0].iloc[1:])
        and all(map(is_value, table.iloc[1, 1:]))
    ):
        raise BfgrnError(
            f"{path} is a matrix, which could run either way. List its edges as source, target, sign."
        )
    if len(table) > 1 and any(plain_name(cell) in _SIGNS for cell in table.iloc[0, 1:3]):
        note(
            f"The first row of {Path(path).name} is taken as its header: "
            f"{listed(filter(None, table.iloc[0]))}."
        )
        table = table.iloc[1:]
    middle, third = (_share_of_signs(table[column]) for column in (1, 2))
    if middle == 1 and not table[2].any() and not all(map(is_value, table[0])):
        raise BfgrnError(
            f"{path} has one column of genes and one of signs. Each row needs a source and a target."
        )
    column = 1 if is_sif or (middle > 0.5 and middle > third and table[2].any()) else 2
    if column == 2:
        edges = pd.DataFrame({"source": table[0], "target": table[1], "sign": 0})
        return _signed(edges, table[2], path, declared=False) if third > 0.5 else edges
    # Source, kind, then targets. Further columns are targets in SIF and where rows are padded to one length.
    targets = table.iloc[:, 2:].mask(table.iloc[:, 2:] == "ND", "")
    if not is_sif and ((targets != "").all(axis=None) or any(map(is_value, set(targets.iloc[:, -1]) - {""}))):
        targets = targets.iloc[:, :1]
    listed_targets = targets.stack().droplevel(1)
    listed_targets = listed_targets[listed_targets != ""]
    table = table.loc[listed_targets.index]
    edges = pd.DataFrame({"source": table[0], "target": listed_targets, "sign": 0})
    return _signed(edges, table[1], path, declared=True)


def _sign(text: str) -> float | None:
    """A word as 1, -1 or 0, a number as itself, and None for anything else."""
    text = unguarded(text).casefold().strip(".")
    for pattern, sign in ((_POSITIVE, 1), (_NEGATIVE, -1), (_UNSIGNED, 0)):
        if pattern.fullmatch(text):
            return sign
    return 0 if text in MISSING else to_float(text.replace(",", "."))


def _share_of_signs(column: pd.Series) -> float:
    """Whole numbers beyond 1 do not count: they may be gene ids."""
    counts = column[column != ""].value_counts()
    is_sign = [_sign(text) is not None and not (text.isdigit() and int(text) > 1) for text in counts.index]
    return float(counts[is_sign].sum() / counts.sum()) if len(counts) else 0.0


def _signed(edges: pd.DataFrame, column: pd.Series, path: str | Path, declared: bool) -> pd.DataFrame:
    """Add the signs of `column`. Unless it is `declared` to hold signs, its numbers may be scores."""
    values = {text: _sign(text) for text in column.unique()}
    strange = [text for text, value in values.items() if value is None]
    if strange and any(re.fullmatch(r"[+-]?\d[\d.,]*", text) for text in values):
        raise BfgrnError(
            f"Row {column.index[column == strange[0]][0]} of {path} has the sign '{strange[0]}' among "
            "numbers. Write 1 or -1, or leave it empty if it is not known."
        )
    if strange:
        warn(
            f"These kinds of edge in {Path(path).name} are not known, and count as unsigned: "
            f"{listed(strange)}."
        )
    signs = column.map({text: np.sign(value or 0) for text, value in values.items()}).to_numpy(dtype=int)
    numbers = {value for text, value in values.items() if value is not None and any(map(str.isdigit, text))}
    if declared or not numbers or min(signs) < 0 or numbers == {1}:
        return edges.assign(sign=signs)
    note(f"The numbers in {Path(path).name} are scores, not signs; rows with 0 are not edges.")
    return edges[(signs != 0) | ~column.str.contains(r"\d").to_numpy()].copy()
