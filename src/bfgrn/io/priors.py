"""Prior knowledge (regulation, protein interactions, pathways) as indices into the data's genes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn.data.genes import dates_among, explain_mismatch, id_kind, match_names
from bfgrn.data.names import first_column
from bfgrn.io.edges import COMPLEXES, members_of, merge_repeats, read_edge_rows
from bfgrn.io.files import format_of, read_text
from bfgrn.io.headers import read_table
from bfgrn.io.rows import read_rows
from bfgrn.messages import BfgrnError, listed, note, warn
from bfgrn.settings import PriorSettings

LEAST_OVERLAP = 0.05  # of the data's genes or the prior's, whichever are fewer
_PATHWAY_COLUMNS = ("pathway", "gs_name", "gene set", "term", "set", "source")
_MEMBER_COLUMNS = ("gene_symbol", "genesymbol", "symbol", "gene", "target")


@dataclass(frozen=True)
class Prior:
    """Each level is None where no file was given. Edges are sorted, so a file's order does not matter."""

    grn: np.ndarray | None = None  # [2, E]: source, target; a gene may regulate itself
    grn_signs: np.ndarray | None = None  # [E]: 1, -1, or 0 for unknown
    ppi: np.ndarray | None = None  # [2, E]: both directions, no loops
    pathway_names: list[str] | None = None
    membership: np.ndarray | None = None  # [2, M]: gene, pathway

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        arrays: dict[str, Any] = {
            name: value if value is None or name == "pathway_names" else np.array(value, dtype=np.int64)
            for name, value in values.items()
        }
        return cls(**arrays)


def read_prior(settings: PriorSettings, genes: Sequence[str], adata: AnnData | None = None) -> Prior:
    """Read the files of `prior.*` and keep what joins `genes`. `adata` lets a message offer other names."""
    matcher = _Matcher(list(genes), _read_aliases(settings.aliases) if settings.aliases else {}, adata)
    levels: dict[str, Any] = {}
    if settings.grn:
        edges = merge_repeats(matcher.edges(settings.grn, "grn"), Path(settings.grn).name)
        edges = edges.sort_values(["source", "target"])
        levels["grn"] = np.array([edges["source"], edges["target"]], dtype=np.int64)
        levels["grn_signs"] = edges["sign"].to_numpy(dtype=np.int64)
        signs = f"edges ({(edges['sign'] > 0).sum():,} activating, {(edges['sign'] < 0).sum():,} repressing)"
        matcher.report("grn", settings.grn, len(edges), signs, levels["grn"])
    if settings.ppi:
        pairs = matcher.edges(settings.ppi, "ppi")[["source", "target"]].to_numpy(dtype=np.int64)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        levels["ppi"] = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0).T.copy()
        matcher.report("ppi", settings.ppi, levels["ppi"].shape[1] // 2, "interactions", levels["ppi"])
    if settings.pathways:
        members = matcher.indexed(read_pathways(settings.pathways), ["gene"], "pathways", settings.pathways)
        numbers, names = pd.factorize(members["pathway"], sort=True)
        levels["pathway_names"] = list(names)
        levels["membership"] = np.unique(np.array([members["gene"], numbers], dtype=np.int64), axis=1)
        matcher.report("pathways", settings.pathways, len(names), "pathways", levels["membership"][0])
    return Prior(**levels)


def read_pathways(path: str | Path) -> pd.DataFrame:
    """One row per `pathway` and `gene`, from a GMT file or a table with those two columns."""
    if format_of(path) != ".gmt":
        table = read_table(path)
        pathway, gene = (first_column(names, table.names) for names in (_PATHWAY_COLUMNS, _MEMBER_COLUMNS))
        if not pathway or not gene:
            raise BfgrnError(
                f"{path} has the columns {listed(table.names)}. prior.pathways takes a table with the "
                "columns 'pathway' and 'gene', or a GMT file whose name ends in .gmt."
            )
        members = table.annotations([table.names.index(name) for name in (pathway, gene)], [])
        members.columns = ["pathway", "gene"]
        return members[(members != "").all(axis=1)]
    rows = ([cell.strip(' "') for cell in line.split("\t")] for line in read_text(path).splitlines())
    # Name, description, genes. Enrichr follows each gene with the weight ",1.0".
    pairs = [(row[0], gene.removesuffix(",1.0")) for row in rows for gene in row[2:] if gene]
    if not pairs:
        raise BfgrnError(
            f"{path} holds no gene set. Each row needs a name, a description and genes, with tabs between."
        )
    return pd.DataFrame(pairs, columns=["pathway", "gene"])


def _read_aliases(path: str) -> dict[str, list[str]]:
    """The other names of each name in the first two columns, whichever of them holds the ids."""
    aliases: dict[str, list[str]] = {}
    for row in read_rows(path).values():
        if len(row) > 1:
            aliases.setdefault(row[0], []).append(row[1])
            aliases.setdefault(row[1], []).append(row[0])
    if not aliases:
        raise BfgrnError(
            f"prior.aliases={path} needs two columns: the prior's ids, and the data's gene names."
        )
    return aliases


@dataclass
class _Matcher:
    """Turns the names in a prior into positions among the data's genes."""

    genes: list[str]
    aliases: dict[str, list[str]]
    adata: AnnData | None

    def edges(self, path: str, level: str) -> pd.DataFrame:
        edges = read_edge_rows(path)
        if "organism" in edges and edges["organism"].nunique() > 1:
            # Yeast has a CDC42 too: names alone do not keep species apart.
            exact = edges["source"].isin(self.genes) & edges["target"].isin(self.genes)
            alike = np.all([match_names(edges[end], self.genes) >= 0 for end in ("source", "target")], axis=0)
            best = (exact.astype(int) + alike).groupby(edges["organism"]).sum().idxmax()
            note(
                f"{Path(path).name} covers several organisms; taxon {best} matches best, and is the one used."
            )
            edges = edges[edges["organism"] == best]
        return self.indexed(edges, ["source", "target"], level, path)

    def indexed(self, table: pd.DataFrame, columns: list[str], level: str, path: str) -> pd.DataFrame:
        """`table` with positions in place of the names in `columns`, without rows that name other genes."""
        names = list(pd.unique(table[columns].to_numpy().ravel()))
        found = self._positions(names)
        if dates := dates_among(names):
            warn(
                f"A spreadsheet turned gene names in {Path(path).name} into dates, which match nothing: "
                f"{listed(dates)}."
            )
        shared = found["position"].nunique()
        if not shared or shared < LEAST_OVERLAP * min(len(names), len(self.genes)):
            advice = explain_mismatch(names, "the prior", self.genes, self.adata)
            if id_kind(names) not in ("symbols", id_kind(self.genes)):
                advice += " Give a file of symbols, or a table of ids and symbols as prior.aliases."
            raise BfgrnError(
                f"prior.{level}={path} names only {shared:,} of the data's {len(self.genes):,} genes. "
                f"{advice}"
            )
        recased = sum(
            name != self.genes[i] and name.casefold() == self.genes[i].casefold()
            for name, i in found.to_numpy()
        )
        if 2 * recased > shared:
            note(
                f"{Path(path).name} matches the data only when case is ignored, as mouse and human symbols "
                "do."
            )
        used = [name for name in found["name"].unique() if name.upper() in COMPLEXES]
        if complexes := [name for name in used if match_names([name], self.genes)[0] < 0]:
            note(f"In {Path(path).name}, these stand for each of their members: {listed(complexes)}.")
        if lost := np.count_nonzero(~table[columns].isin(set(found["name"])).all(axis=1)):
            note(
                f"Left out {lost:,} of the {len(table):,} entries of {Path(path).name}, which name other genes."
            )
        for column in columns:
            table = table.merge(found, left_on=column, right_on="name").drop(columns=[column, "name"])
            table = table.rename(columns={"position": column})
        return table

    def _positions(self, names: list[str]) -> pd.DataFrame:
        """A name stands for itself; else for its aliases; else, as a complex such as A_B or AP1, for each member."""
        found = pd.DataFrame({"name": names, "position": match_names(names, self.genes)})
        others = pd.DataFrame(
            [
                (name, other)
                for name in found["name"][found["position"] < 0]
                for other in self.aliases.get(name) or members_of(name)
            ],
            columns=["name", "other"],
        )
        others["position"] = match_names(others.pop("other"), self.genes)
        found = pd.concat([found, others]) if len(others) else found
        return found[found["position"] >= 0].drop_duplicates()

    def report(self, level: str, path: str, count: int, what: str, used: np.ndarray) -> None:
        if not count:
            raise BfgrnError(
                f"No edge of prior.{level}={path} joins two of the data's {len(self.genes):,} genes. Keep "
                "more genes, or leave this prior out."
            )
        covered = len(np.unique(used))
        share = covered / len(self.genes)
        tell = note if share >= 0.1 else warn
        tell(
            f"prior.{level}: {count:,} {what} of {Path(path).name} cover {covered:,} of {len(self.genes):,} "
            f"genes ({share:.0%})."
        )
