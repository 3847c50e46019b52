"""The columns of a file or a DataFrame as numbers or annotations, with messages that give row and column."""

import re
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from anndata.utils import make_index_unique

from bfgrn.data.names import unguarded
from bfgrn.data.numbers import decimal_mark, doubtful_group, is_value, plain_floats, to_float
from bfgrn.messages import BfgrnError, note

_QUANTITY = re.compile(r"[<>~≤≥$€£]?\s*-?\d+([.,]\d+\s*[^\d.,]*|\s*%)")  # a measurement with a unit attached


@dataclass
class Table:
    """Columns are taken by position, since names may repeat."""

    names: list[str]
    columns: list[Any]  # Arrow's text from a file, or the Series of a DataFrame
    rows: Any  # what messages call each row
    separator: str | None = None  # of the file
    decimal: str = "."

    def __post_init__(self) -> None:
        self.names = [re.sub(r"^Unnamed: \d+$", "", unguarded(" ".join(str(n).split()))) for n in self.names]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        """A named index becomes ordinary columns."""
        if frame.columns.nlevels > 1:
            raise BfgrnError(
                "The table has several header rows. Give it one: key columns, then one name per gene."
            )
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index()
        return cls(list(frame.columns), [column for _, column in frame.items()], frame.index)

    def texts(self, index: int, most: int | None = None) -> pa.Array:
        """The first `most` cells of a column, or all."""
        column = self.columns[index]
        if isinstance(column, pa.Array):
            return column[:most]
        cells = column.iloc[:most].astype(object)
        return pa.array([str(cell).strip() for cell in cells.where(cells.notna(), "")], pa.large_string())

    def starts_with_value(self, index: int, among: int = 1) -> bool:
        return any(is_value(cell.as_py()) for cell in self.texts(index, among))

    def settle_decimal(self, positions: list[int]) -> None:
        """Find the decimal mark from the columns that may hold measurements."""
        texts = [
            self.texts(i) for i in positions if not self._is_numeric(i) and self.starts_with_value(i, 20)
        ]
        # The buffer holds the text of all cells, and is searched far faster than they are.
        if self.separator == ";" or (texts and b"," in pa.concat_arrays(texts).buffers()[2].to_pybytes()):
            cells = chain.from_iterable(pc.unique(column).to_pylist() for column in texts)
            self.decimal = decimal_mark(cells, self.separator)
        if self.decimal == ",":
            note("Numbers are read with a decimal comma.")

    def numbers(self, index: int, required: bool) -> np.ndarray | None:
        """A column as numbers; None for one of words alone, unless it is `required` to be numbers."""
        if self._is_numeric(index):
            return self.columns[index].to_numpy(float, na_value=np.nan)
        if (plain := plain_floats(self.texts(index), self.decimal)) is not None:
            return plain
        codes, texts = self.distinct(index)
        parsed = [to_float(text, self.decimal) for text in texts]
        values = np.array(parsed, dtype=float)
        first = parsed.index(None) if None in parsed else doubtful_group(texts, self.decimal)
        if first is None:
            return values[codes]
        if not required and np.isnan(values).all() and not any(map(_QUANTITY.fullmatch, texts)):
            return None
        mark = f" with a decimal {'comma' if self.decimal == ',' else 'point'}, like the others,"
        raise BfgrnError(
            f"Row {self.rows[np.argmax(codes == first)]}, column '{self.names[index]}' holds "
            f"'{texts[first][:40]}' where a number{mark if is_value(texts[first]) else ''} was expected. "
            "Correct it, leave it empty if it was not measured, or add the column to data.ignore if it is "
            "not a gene."
        )

    def distinct(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's place among the column's different texts, and those."""
        coded = self.texts(index).dictionary_encode()
        return coded.indices.to_numpy().astype(int), coded.dictionary.to_numpy(zero_copy_only=False)

    def annotations(self, positions: list[int], numeric: list[str]) -> pd.DataFrame:
        """These columns for `obs`. Those named in `numeric` become floats if they hold only numbers."""
        names = make_index_unique(pd.Index([self.names[index] for index in positions], dtype=object))
        obs = {}
        for name, index in zip(names, positions, strict=True):
            column = self.columns[index]
            obs[name] = column.to_numpy(zero_copy_only=False) if self.separator else column.array.copy()
            if name in numeric and (self.separator or pd.api.types.is_string_dtype(column.dtype)):
                codes, texts = self.distinct(index)
                mark = decimal_mark(texts, self.separator) if self.decimal == "." else ","
                parsed = [to_float(text, mark) for text in texts]
                if None not in parsed and doubtful_group(texts, mark) is None:
                    obs[name] = np.array(parsed, dtype=float)[codes]
        return pd.DataFrame(obs, index=range(len(self.rows)), columns=names)

    def _is_numeric(self, index: int) -> bool:
        return not self.separator and self.columns[index].dtype.kind in "iuf"
