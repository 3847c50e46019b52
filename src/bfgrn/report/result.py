"""What a command found, before any of it is written down."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from bfgrn import keys
from bfgrn.messages import Finding
from bfgrn.report.units import Units

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Severity(IntEnum):
    """How early a sentence comes in a verdict."""

    DETAIL = 0
    EVIDENCE = 1  # what bears out the answer
    ANSWER = 2
    DOUBT = 3  # a reason not to rely on the answer
    FAILURE = 4  # what the result rests on has failed


class _Statement(str):
    severity = Severity.DETAIL


@dataclass(repr=False)
class Result:
    """The verdict, numbers, tables and figures of one command."""

    verdict: list[str] = field(default_factory=list)  # sentences; the one that matters most comes first
    trusted: bool = True  # false when the verdict leads with a reason not to rely on the result
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, DataFrame] = field(default_factory=dict)  # by file name; the index is not written
    figures: dict[str, Callable[[], Figure]] = field(default_factory=dict)  # by title; drawn on demand
    arrays: dict[str, AnnData] = field(default_factory=dict)  # by file name, such as predictions.h5ad
    texts: dict[str, str] = field(default_factory=dict)  # by file name, such as system.yaml
    findings: list[Finding] = field(default_factory=list)  # filled in by the command, from note and warn

    def say(self, sentence: str, severity: Severity = Severity.DETAIL) -> None:
        """Add to the verdict, after all that weighs as much. A sentence given as a plain string is a detail."""
        statement = _Statement(sentence)
        statement.severity = severity
        is_lighter = [getattr(said, "severity", Severity.DETAIL) < severity for said in self.verdict]
        self.verdict.insert([*is_lighter, True].index(True), statement)

    def doubt(self, sentence: str, severity: Severity = Severity.DOUBT) -> None:
        """Say why the result is not to be relied on."""
        self.say(sentence, severity)
        self.trusted = False

    def in_units(self, units: Units) -> Self:
        """Have the figures name `units` on their axes."""
        self.figures = {title: partial(units.draw, draw) for title, draw in self.figures.items()}
        return self

    def shown_tables(self) -> dict[str, DataFrame]:
        """For reports and uploads: without the names of the input's rows, and its columns that were not used."""
        unused = {name: values for finding in self.findings for name, values in finding.unused.items()}

        def is_shown(name: Any, column: Any) -> bool:
            # A table may have a column of its own that is called the same.
            return name != keys.START_ROW and not (
                name in unused and column.isin(unused[name].dropna()).any()
            )

        return {
            file: table.loc[:, [is_shown(*item) for item in table.items()]]
            for file, table in self.tables.items()
        }

    def __getattr__(self, name: str) -> Any:
        """Each table and array by the stem of its file name: `fit.parameters`, `fit.predictions`."""
        outputs = {**vars(self).get("tables", {}), **vars(self).get("arrays", {})}
        by_stem = {Path(file).stem: output for file, output in outputs.items()}
        if name not in by_stem:
            raise AttributeError(
                f"This result has no '{name}'. Its tables are: {', '.join(by_stem) or 'none'}."
            )
        return by_stem[name]

    def __repr__(self) -> str:
        return "\n".join(self.verdict)
