"""What the program tells its user: mistakes, and findings about the input."""

import difflib
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

log = logging.getLogger("bfgrn")
Item = TypeVar("Item")


class BfgrnError(ValueError):
    """A problem the user can fix. The text says what was seen, what was expected and what to change."""


@dataclass(frozen=True)
class Finding:
    """Something that was read, matched or assumed."""

    text: str
    is_warning: bool = False
    # Columns of the input that the run does not use, with their values. Reports and uploads leave them out.
    unused: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __str__(self) -> str:
        return f"Warning: {self.text}" if self.is_warning else self.text


_findings: ContextVar[list[Finding] | None] = ContextVar("findings", default=None)


def note(text: str, unused: Mapping[str, Any] | None = None) -> None:
    """Print a finding, and keep it for `check` and the report."""
    _record(Finding(text, unused=unused or {}))


def warn(text: str) -> None:
    """Like `note`, for a finding that may change what the user concludes."""
    _record(Finding(text, is_warning=True))


def _record(finding: Finding) -> None:
    findings = _findings.get()
    if findings is not None:
        if finding in findings:  # a file may be read twice in one command
            return
        findings.append(finding)
    log.log(logging.WARNING if finding.is_warning else logging.INFO, "%s", finding)


@contextmanager
def collect_findings() -> Iterator[list[Finding]]:
    """Gather every `note` and `warn` made inside the block."""
    findings: list[Finding] = []
    token = _findings.set(findings)
    try:
        yield findings
    finally:
        _findings.reset(token)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them."""
    by_case = {str(choice).casefold(): str(choice) for choice in choices}
    if nearest := difflib.get_close_matches(name.casefold(), by_case, n=1):
        return f"Did you mean '{by_case[nearest[0]]}'?"
    return f"The choices are: {listed(by_case.values(), 20) or 'none'}."


class _Printer(logging.StreamHandler):
    """Output that Windows redirects to a file cannot take a minus sign or a Greek letter."""

    def format(self, record: logging.LogRecord) -> str:
        encoding = getattr(self.stream, "encoding", None) or "utf-8"
        return super().format(record).encode(encoding, "backslashreplace").decode(encoding)


def show_messages() -> None:
    """Print findings and verdicts, unless the user has set up logging of their own."""
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
    if not log.hasHandlers():
        log.addHandler(_Printer(sys.stdout))
        log.propagate = False


def progress(items: Iterable[Item], title: str) -> Iterable[Item]:
    """`items`, with a progress bar once going through them has taken a second."""
    from tqdm import tqdm

    return tqdm(items, title, delay=1, leave=False, disable=not log.isEnabledFor(logging.INFO))
