"""A wide or long table to AnnData: which columns are genes, and what numbers they hold."""

import re
from collections.abc import Callable
from itertools import chain

import numpy as np
import pandas as pd
from anndata import AnnData

from bfgrn import keys
from bfgrn.data.numbers import decimal_mark, is_value, plain_floats, to_float
from bfgrn.data.roles import Roles, as_labels
from bfgrn.data.tables import find_column, plain_name
from bfgrn.data.writing import unguarded
from bfgrn.messages import BfgrnError, listed, note, warn

# Names of bookkeeping columns, as `plain_name` spells them. Short ones such as T, h and run are genes too.
_BOOKKEEPING = re.compile(
    r"(batch|replicate|plate|well|lane|donor|patient|subject|sample|experiment|cluster|group|condition|treatment"
    r"|label|class|celltype|cellline|cell|series|row|index|passage|stage|timepoint|pseudotime|dose|split|fold)"
    r"(id|no|nr|num|number|index)?|id|rep|sex|age|date|year|time|days?|hours?|minutes?|weeks?|leiden|louvain"
    r"|seuratclusters|n(counts?|genes?|features?|umis?)(rna|bycounts)?|total(counts|umis?)|(percent|pct)\w*"
    r"|sizefactors?|(umap|tsne)\d|bfgrn\w+"
)
_QUANTITY = re.compile(r"[<>~≤≥$€£]?\s*-?\d+([.,]\d+\s*[^\d.,]*|\s*%)")  # a measurement with a unit attached


def tidy_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame with names of text, and with a named index as ordinary columns."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if frame.columns.nlevels > 1:
        raise BfgrnError(
            "The table has several header rows. Give it one: key columns, then one name per gene."
        )
    names = [unguarded(" ".join(str(name).split())) for name in frame.columns]
    return frame.set_axis([re.sub(r"^Unnamed: \d+$", "", name) for name in names], axis=1, copy=False)


def frame_to_anndata(
    frame: pd.DataFrame, roles: Roles, ignored: list[str], is_asked_for: Callable[[str], bool] | None
) -> AnnData:
    """Split a table into genes and annotations. `is_asked_for` tells the genes of `data.genes`, if given."""
    names = list(frame.columns)
    separator = frame.attrs.get("separator")
    if separator is not None and all(map(is_value, names)) and not all(map(str.isdigit, filter(None, names))):
        raise BfgrnError(
            f"The first row holds numbers ({listed(names, 4)}). Add a header that names the columns."
        )
    if "" in names[1:]:
        place = names.index("", 1)
        raise BfgrnError(
            f"Column {place + 1}, after '{names[place - 1]}', has values but no name. Name or delete it."
        )
    table = _Table(frame, separator or "")
    named = {"", *ignored, *chain(*roles.values())}
    gene, value = (find_column(name, set(names) - named) for name in ("gene", "value"))
    if gene and value:
        return _from_long(table, names.index(gene), names.index(value), roles)
    return _from_wide(table, named, roles, is_asked_for)


class _Table:
    """The columns of a table by position, since names may repeat, and its decimal mark."""

    def __init__(self, frame: pd.DataFrame, separator: str) -> None:
        self.frame = frame
        self.names = list(frame.columns)
        self.separator = separator
        self.decimal = "."
        self.plain: dict[int, np.ndarray] = {}  # the columns that hold plain numbers
        self.texts: dict[int, np.ndarray] = {}

    def scan(self, positions: list[int]) -> None:
        """Read the columns that may hold measurements, and settle the decimal mark from them."""
        from_file = "separator" in self.frame.attrs
        cells = self.frame.to_numpy().T if from_file else None
        for index in positions:
            if cells is not None:
                texts = cells[index]
            elif (column := self.frame.iloc[:, index]).dtype.kind in "iuf":
                self.plain[index] = column.to_numpy(dtype=float, na_value=np.nan)
                continue
            else:
                texts = column.astype(str).str.strip().to_numpy(dtype=object)
            self.texts[index] = texts
            if (values := plain_floats(texts)) is not None:
                self.plain[index] = values
        other = [texts for index, texts in self.texts.items() if index not in self.plain]
        if self.separator == ";" or any("," in "".join(texts) for texts in other):
            numeric = [texts for texts in self.texts.values() if all(map(is_value, texts[:20]))]
            self.decimal = decimal_mark(chain(*numeric), self.separator)
        if self.decimal == ",":
            self.plain = {i: v for i, v in self.plain.items() if "." not in "".join(self.texts.get(i, ()))}

    def numbers(self, index: int, required: bool) -> np.ndarray | None:
        """A column as floats; None for one of words alone, unless it is `required` to be numbers."""
        if index in self.plain:
            return self.plain[index]
        codes, texts = pd.factorize(self.texts[index])
        parsed = [to_float(text, self.decimal) for text in texts]
        values = np.array(parsed, dtype=float)
        if None not in parsed:
            return values[codes]
        if not required and np.isnan(values).all() and not any(map(_QUANTITY.fullmatch, texts)):
            return None
        first = parsed.index(None)
        mark = (
            f" with a decimal {'comma' if self.decimal == ',' else 'point'}" if is_value(texts[first]) else ""
        )
        raise BfgrnError(
            f"Row {self.frame.index[np.argmax(codes == first)]}, column '{self.names[index]}' holds "
            f"'{texts[first][:40]}' where a number{mark} was expected. Correct it, leave it empty if it was not "
            "measured, or add the column to data.ignore if it is not a gene."
        )

    def annotations(self, positions: list[int], roles: Roles) -> pd.DataFrame:
        """These columns for `obs`. Times and a task's own columns become floats where they are numbers."""
        obs = self.frame.iloc[:, positions].copy()
        obs.attrs = {}
        if repeated := list(obs.columns[obs.columns.duplicated()]):
            raise BfgrnError(f"Several columns are called {listed(repeated)}. Rename all but one.")
        for key, (name, *_) in roles.items():
            if (key == keys.TIME or not key.startswith("bfgrn_")) and obs[name].dtype == object:
                codes, texts = pd.factorize(obs[name].astype(str))
                mark = decimal_mark(texts, self.separator) if self.decimal == "." else ","
                parsed = [to_float(text.strip(), mark) for text in texts]
                if None not in parsed:
                    obs[name] = np.array(parsed, dtype=float)[codes]
        return obs


def _from_wide(
    table: _Table, named: set[str], roles: Roles, is_asked_for: Callable[[str], bool] | None
) -> AnnData:
    names = table.names
    asked = {name for name in names if is_asked_for and is_asked_for(name)}
    bookkeeping = [
        name for name in names if name not in named | asked and _BOOKKEEPING.fullmatch(plain_name(name))
    ]
    candidates = [index for index, name in enumerate(names) if name not in named and name not in bookkeeping]
    table.scan(candidates)
    genes = {}
    for index in candidates:
        try:
            if (values := table.numbers(index, required=names[index] in asked)) is not None:
                genes[index] = values
        except BfgrnError:
            if is_asked_for is None or names[index] in asked:
                raise
    if not genes:
        raise BfgrnError(
            f"The table has no column of numbers that could be a gene; its columns are {listed(names)}. Give key "
            "columns and one column per gene, or the columns 'gene' and 'value'."
        )
    if bookkeeping:
        warn(f"Not read as genes, going by their names: {listed(bookkeeping)}. If one is a gene, rename it.")
    if words := [names[index] for index in candidates if index not in genes]:
        note(f"Not read as genes, since they hold text: {listed(words)}.")
    if is_asked_for is None:
        _warn_of_codes({names[index]: values for index, values in genes.items()})
    obs = table.annotations([index for index in range(len(names)) if index not in genes], roles)
    obs.index = _row_names(table.frame)
    matrix = np.stack(list(genes.values()), axis=1)
    var = pd.DataFrame(index=[names[index] for index in genes])
    return AnnData(matrix, obs=obs.drop(columns="", errors="ignore"), var=var)


def _row_names(frame: pd.DataFrame) -> pd.Index:
    """The first column if it has no name; else a DataFrame's own index; else 0, 1, 2."""
    if frame.columns[0] == "":
        return pd.Index(frame.iloc[:, 0].astype(str).to_numpy())
    return pd.Index(map(str, range(len(frame)) if "separator" in frame.attrs else frame.index))


def _warn_of_codes(genes: dict[str, np.ndarray]) -> None:
    """Point out columns that look like batch numbers or row counters."""
    whole = {name: v for name, v in genes.items() if not np.isnan(v).any() and (v == np.round(v)).all()}
    odd_ones_out = 2 * len(whole) < len(genes)

    def is_code(values: np.ndarray) -> bool:
        steps = np.diff(values)
        in_runs = len(values) >= 12 and 0 < np.count_nonzero(steps) < len(values) / 4 and values.min() > 0
        return bool(steps.any() and (odd_ones_out or in_runs or (len(values) >= 6 and (steps == 1).all())))

    if codes := [name for name, values in whole.items() if is_code(values)]:
        warn(
            f"Read as genes, though they look like codes or counters: {listed(codes)}. If so, set data.ignore."
        )


def _from_long(table: _Table, gene: int, value: int, roles: Roles) -> AnnData:
    table.scan([value])
    values = table.numbers(value, required=True)
    others = [index for index, name in enumerate(table.names) if name and index not in (gene, value)]
    obs = table.annotations(others, roles)
    # A cell has one label and one split, so these cannot tell two of its rows apart.
    traits = (keys.GIVEN_LABEL, keys.GIVEN_SPLIT) if keys.CELL in roles else ()
    identity = list(dict.fromkeys(chain(*(columns for key, columns in roles.items() if key not in traits))))
    codes = pd.DataFrame({name: as_labels(obs[name]).codes for name in obs.columns}, index=range(len(obs)))
    rows = (
        codes.groupby(identity, sort=False).ngroup().to_numpy() if identity else np.zeros(len(obs), dtype=int)
    )
    columns, genes = pd.factorize(table.frame.iloc[:, gene].fillna("").astype(str).str.strip())
    if (again := pd.Index(rows * len(genes) + columns).duplicated()).any():
        second = np.argmax(again)
        first = np.argmax((rows == rows[second]) & (columns == columns[second]))
        differing = [name for name in obs.columns if codes[name].iloc[first] != codes[name].iloc[second]]
        raise BfgrnError(
            f"Rows {table.frame.index[first]} and {table.frame.index[second]} both give '{genes[columns[second]]}' "
            f"for the same {listed(identity) or 'observation'}. Remove one, or name the column that tells them "
            f"apart with data.series_key or data.cell_key{f' (they differ in {listed(differing)})' if differing else ''}."
        )
    firsts = np.unique(rows, return_index=True)[1]
    varying = [
        name for name in obs.columns if (codes[name].to_numpy() != codes[name].to_numpy()[firsts][rows]).any()
    ]
    if clash := set(varying) & set(chain(*roles.values())):
        raise BfgrnError(
            f"'{listed(clash)}' differs between rows of the same {listed(identity)}. Make them agree."
        )
    if varying:
        warn(f"These columns differ within one {listed(identity)} and are not used: {listed(varying)}.")
    matrix = np.full((len(firsts), len(genes)), np.nan)
    matrix[rows, columns] = values
    note(f"Read as a long table, with one observation for each {listed(identity) or 'table'}.")
    obs = obs.drop(columns=varying).iloc[firsts].set_axis([str(row) for row in range(len(firsts))])
    return AnnData(matrix, obs=obs, var=pd.DataFrame(index=genes))
