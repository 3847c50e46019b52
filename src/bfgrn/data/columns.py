"""The columns of a table as numbers or annotations, with messages that give row and column."""

import re
from itertools import chain

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from bfgrn import keys
from bfgrn.data.numbers import decimal_mark, doubtful_group, is_value, plain_floats, to_float
from bfgrn.data.roles import SETTING_OF, Roles
from bfgrn.messages import BfgrnError, note

_QUANTITY = re.compile(r"[<>~≤≥$€£]?\s*-?\d+([.,]\d+\s*[^\d.,]*|\s*%)")  # a measurement with a unit attached


class Columns:
    """The columns of a table by position, since names may repeat, and its decimal mark."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.names = list(frame.columns)
        self.from_file = "separator" in frame.attrs  # then all text is stripped
        self.separator = frame.attrs.get("separator", "")
        self.decimal = "."
        self.plain: dict[int, np.ndarray] = {}  # the columns that hold plain numbers
        self.texts: dict[int, np.ndarray] = {}

    def scan(self, positions: list[int]) -> None:
        """Read the columns that may hold measurements, and settle the decimal mark from them."""
        wanted = set(positions)
        for index, (_, column) in enumerate(self.frame.items()):
            if index in wanted and column.dtype.kind in "iuf":
                is_native = isinstance(column.dtype, np.dtype)  # then it need not be copied
                self.plain[index] = (
                    column.to_numpy() if is_native else column.to_numpy(float, na_value=np.nan)
                )
        worded = [index for index in positions if index not in self.plain]
        part = self.frame.iloc[:, worded]
        if not self.from_file:
            part = part.astype(object).map(lambda cell: str(cell).strip())
        for index, texts in zip(worded, part.to_numpy(dtype=object).T, strict=True):
            self.texts[index] = texts
            if (floats := plain_floats(self.texts[index])) is not None:
                self.plain[index] = floats
        other = [texts for index, texts in self.texts.items() if index not in self.plain]
        if self.separator == ";" or any("," in "".join(texts) for texts in other):
            counted = (texts for texts in self.texts.values() if any(map(is_value, texts[:20])))
            self.decimal = decimal_mark(chain.from_iterable(map(pd.unique, counted)), self.separator)
        if self.decimal == ",":
            note("Numbers are read with a decimal comma.")
            self.plain = {i: v for i, v in self.plain.items() if "." not in "".join(self.texts.get(i, ()))}

    def numbers(self, index: int, required: bool) -> np.ndarray | None:
        """A column as numbers; None for one of words alone, unless it is `required` to be numbers."""
        if index in self.plain:
            return self.plain[index]
        codes, texts = pd.factorize(self.texts[index])
        parsed = [to_float(text, self.decimal) for text in texts]
        values = np.array(parsed, dtype=float)
        first = parsed.index(None) if None in parsed else doubtful_group(texts, self.decimal)
        if first is None:
            return values[codes]
        if not required and np.isnan(values).all() and not any(map(_QUANTITY.fullmatch, texts)):
            return None
        mark = f" with a decimal {'comma' if self.decimal == ',' else 'point'}, like the others,"
        raise BfgrnError(
            f"Row {self.frame.index[np.argmax(codes == first)]}, column '{self.names[index]}' holds "
            f"'{texts[first][:40]}' where a number{mark if is_value(texts[first]) else ''} was expected. "
            "Correct it, leave it empty if it was not measured, or add the column to data.ignore if it is "
            "not a gene."
        )

    def annotations(self, positions: list[int], roles: Roles) -> pd.DataFrame:
        """These columns for `obs`. Times and a task's own columns become floats where they are numbers."""
        obs = self.frame.iloc[:, positions].copy()
        obs.attrs = {}
        obs.columns = make_index_unique(obs.columns)
        for key, (name, *_) in roles.items():
            if (key == keys.TIME or key not in SETTING_OF) and pd.api.types.is_string_dtype(obs[name].dtype):
                codes, texts = pd.factorize(np.array([str(cell).strip() for cell in obs[name]], dtype=object))
                mark = decimal_mark(texts, self.separator) if self.decimal == "." else ","
                parsed = [to_float(text, mark) for text in texts]
                if None not in parsed and doubtful_group(texts, mark) is None:
                    obs[name] = np.array(parsed, dtype=float)[codes]
        return obs
