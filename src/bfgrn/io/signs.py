"""The sign of an edge, from the words and numbers that databases use for it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from bfgrn.data.names import unguarded
from bfgrn.data.numbers import MISSING, is_value, to_float
from bfgrn.messages import BfgrnError, listed, note, warn

_POSITIVE = re.compile(
    r"\+|-+>|→|up|pos|act|(activat|stimulat|induc|positiv|promot|enhanc|increas|up[- _]?regulat).*"
)
_NEGATIVE = re.compile(
    r"[-−–]|-+\||⊣|down|neg|rep|inh|(repress|inhibit|inactivat|negativ|suppress|decreas|down[- _]?regulat).*"
)
_UNSIGNED = re.compile(
    r"\?|\+[-/]+|pp|pd|both|dual|(unknown|unsigned|regulat|interact|bind|control|in-complex).*"
)


def sign_of(text: str) -> float | None:
    """A word as 1, -1 or 0, a number as itself, and None for anything else."""
    text = unguarded(text).casefold().strip(".")
    for pattern, sign in ((_POSITIVE, 1), (_NEGATIVE, -1), (_UNSIGNED, 0)):
        if pattern.fullmatch(text):
            return sign
    return 0 if text in MISSING else to_float(text.replace(",", "."))


def holds_sign_words(column: pd.Series) -> bool:
    """Whether a column of any name holds nothing but words for signs. A lone dash may only be a gap."""
    words = set(column) - {"", "-"}
    return bool(words) and all(sign_of(word) is not None and not is_value(word) for word in words)


def share_of_signs(column: pd.Series) -> float:
    """Whole numbers beyond 1 do not count: they may be gene ids."""
    counts = column[column != ""].value_counts()
    is_sign = [sign_of(text) is not None and not (text.isdigit() and int(text) > 1) for text in counts.index]
    return float(counts[is_sign].sum() / counts.sum()) if len(counts) else 0.0


def signed(edges: pd.DataFrame, column: pd.Series, path: str | Path, declared: bool) -> pd.DataFrame:
    """Add the signs of `column`. Unless it is `declared` to hold signs, its numbers may be scores."""
    values = {text: sign_of(text) for text in column.unique()}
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
