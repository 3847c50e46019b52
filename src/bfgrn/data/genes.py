"""Gene names: check them, match them between data, models and priors, and choose among them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn.data.matrices import gene_moments
from bfgrn.messages import BfgrnError, listed, note, warn

LEAST_QUERY_OVERLAP = 0.5

_MONTH = "(jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sept?|o[ck]t|nov|de[cz])"
# Oct4 and Oct-4 are genes; 4-Oct and Oct-04 are what a spreadsheet makes of them.
_DATE = re.compile(
    rf"\d\d?[-/. ] ?{_MONTH}([-/. ]\d{{2,4}})?|{_MONTH}[-/ ]\d\d|\d{{4}}-\d\d-\d\d([ T][\d:]+)?"
    r"|\d\d?[/.]\d\d?[/.](\d\d|\d{4})",
    re.IGNORECASE,
)
_ID_KINDS = {
    "protein ids": re.compile(
        r"(\d+\.)?ENS[A-Z]*P\d+|\d+\.[A-Za-z]|([OPQ]\d[A-Z\d]{3}\d|A0A[A-Z\d]{7})(-\d+)?$"
    ),
    "Ensembl ids": re.compile(r"ENS[A-Z]*[GT]\d+"),
    "numbers": re.compile(r"\d+$"),
}


def dates_among(names: Sequence[str]) -> list[str]:
    """The names that a spreadsheet turned into dates, or into the day numbers behind dates."""
    numbers = [name for name in names if name.isascii() and name.isdigit()]
    days = [name for name in numbers if 36000 < int(name) < 55000] if 2 * len(numbers) < len(names) else []
    return [name for name in names if _DATE.fullmatch(name)] + days


def are_positions(names: Sequence[str]) -> bool:
    """Whether the names only count the genes: 0, 1, 2 or 1, 2, 3, or most of such a run."""
    if len(names) < 2 or not all(str(name).isdecimal() for name in names):
        return False
    return max(map(int, names)) <= 2 * len(names)


def check_names(names: Sequence[str]) -> None:
    """Stop unless every gene has a name of its own."""
    if dates := dates_among(names):
        raise BfgrnError(
            f"These gene names are dates: {listed(dates)}. A spreadsheet does that to names such as MARCH1 "
            "and SEPT2. Restore the names, or leave the genes out with data.ignore."
        )
    if unnamed := sum(not name for name in names):
        raise BfgrnError(
            f"Some genes ({unnamed}) have no name. Name or remove them, or choose another data.gene_key."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BfgrnError(
            f"These gene names occur more than once: {listed(repeated)}. Merge or rename them "
            "(adata.var_names_make_unique()), or leave them out with data.ignore."
        )


def match_names(names: Iterable[str], available: Iterable[str]) -> np.ndarray:
    """The position of each name in `available`, or -1. Case is ignored where that leaves one candidate."""
    exact = {name: index for index, name in enumerate(available)}
    folded: dict[str, int] = {}
    for name, index in exact.items():
        folded[name.casefold()] = -1 if name.casefold() in folded else index
    return np.array([exact.get(name, folded.get(name.casefold(), -1)) for name in names], dtype=np.int64)


def match_one_to_one(names: Sequence[str], available: Sequence[str]) -> np.ndarray:
    """Like `match_names`, but a column never stands for two names: `u` is not `U` when both are wanted."""
    columns = match_names(names, available)
    claims = Counter(columns.tolist())
    for index, column in enumerate(columns.tolist()):
        if column >= 0 and claims[column] > 1 and available[column] != names[index]:
            columns[index] = -1
    return columns


def align(query: AnnData, genes: Sequence[str]) -> np.ndarray:
    """The query's column for each of a model's genes, -1 where it has none."""
    names = list(query.var_names)
    columns = match_one_to_one(genes, names)
    missing = [gene for gene, column in zip(genes, columns, strict=True) if column < 0]
    found = len(genes) - len(missing)
    if found < LEAST_QUERY_OVERLAP * len(genes):
        raise BfgrnError(
            f"The data has only {found:,} of the model's {len(genes):,} genes; at least half are needed. "
            + explain_mismatch(genes, "the model", names, query)
        )
    recased = sum(column >= 0 and names[column] != gene for gene, column in zip(genes, columns, strict=True))
    note(
        f"The data has {found:,} of the model's {len(genes):,} genes"
        + (f", {recased:,} of them in another letter case" if recased else "")
        + (f"; its other {len(names) - found:,} are not used." if len(names) > found else ".")
    )
    if all(map(str.isdecimal, genes)) and not are_positions(names):
        warn(
            f"The model's genes have only numbers for names ({listed(genes, 3)}). If those are positions, the "
            "result is right only where both files list the same genes in the same order."
        )
    if missing:
        warn(
            f"Missing, and taken as unmeasured ({len(missing):,} of the model's genes): "
            f"{listed(missing, 50)}."
        )
    return columns


def explain_mismatch(wanted: Sequence[str], owner: str, names: Sequence[str], adata: AnnData | None) -> str:
    """Why the data's gene `names` miss those that `owner` has, and what would match instead."""
    folded = {name.casefold() for name in wanted}

    def overlap(values: Iterable[object]) -> int:
        return len(folded & {str(value).strip().casefold() for value in values})

    enough = 2 * overlap(names) + 1
    if adata is not None:
        columns = {"var_names": adata.var_names} | {name: adata.var[name] for name in adata.var.columns}
        best = max(columns, key=lambda name: overlap(columns[name]))
        if (count := overlap(columns[best])) >= enough:
            return f"The var column '{best}' matches {count:,}: set data.gene_key={best}."
        rows = [adata.obs_names, *(adata.obs[name].unique() for name in adata.obs.columns)]
        if (count := max(map(overlap, rows))) >= enough:
            return f"Its row names match {count:,}: transpose the data, or switch data.genes_in_rows."
    stems = {name.split(".")[0] for name in wanted} & {name.split(".")[0] for name in names}
    if id_kind(names) == "Ensembl ids" and len(stems) >= enough:
        return f"Without their version suffixes, {len(stems):,} Ensembl ids would match: remove the suffixes."
    same = id_kind(names) == id_kind(wanted)
    return (
        f"The data has {id_kind(names)} such as {listed(names[:3])}, and {owner} has {id_kind(wanted)} such "
        f"as {listed(wanted[:3])}. "
        + ("Check that both are of one species and assay." if same else "Use the same kind of name in both.")
    )


def id_kind(names: Sequence[str]) -> str:
    """What most of the names are, in words."""
    sample = names[:: max(1, len(names) // 200)]
    for kind, pattern in _ID_KINDS.items():
        if 2 * sum(bool(pattern.match(name)) for name in sample) > len(sample):
            return kind
    return "symbols"


def select_variable(adata: AnnData, count: int, rows: np.ndarray | None = None) -> list[str]:
    """The `count` genes that vary most over `rows`, in the data's order. Transform counts first."""
    if count >= adata.n_vars:
        return list(adata.var_names)
    _, variance = gene_moments(adata.X, rows)
    # Rounded, with ties broken by name, so that neither the storage type nor the column order decides.
    ranking = pd.DataFrame({"spread": -variance.astype(np.float32), "name": adata.var_names})
    chosen = np.sort(ranking.sort_values(["spread", "name"]).index[:count])
    note(f"Kept the {count:,} most variable of {adata.n_vars:,} genes, judged on the training rows.")
    return list(adata.var_names[chosen])
