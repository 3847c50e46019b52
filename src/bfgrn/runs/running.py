"""What every command does around its work: gather findings, print the verdict, fill the run folder."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

from bfgrn.messages import Finding, collect_findings, log
from bfgrn.report.result import Result
from bfgrn.runs.folder import AlreadyFinished, RunFolder, own_folder, settle
from bfgrn.runs.inputs import Source
from bfgrn.runs.provenance import Provenance
from bfgrn.settings import Settings

R = TypeVar("R", bound=Result)


@dataclass
class Run:
    provenance: Provenance
    folder: RunFolder | None  # None without `out`
    findings: list[Finding]

    def finish(self, result: R, files: Callable[[], Mapping[str, bytes]] = dict) -> R:
        """`files` gives what the folder holds besides the result."""
        result.findings = self.findings
        result.metrics = {name: float(value) for name, value in result.metrics.items()}
        log.log(logging.INFO if result.trusted else logging.WARNING, "\n%s", "\n".join(result.verdict))
        if self.folder:
            self.folder.publish(result, files())
        return result


@contextmanager
def running(
    command: str, settings: Settings, source: Source | None = None, model: bytes | None = None
) -> Iterator[Run]:
    for folder in filter(None, (settings.run, settings.pretrained)):
        settle(folder)
    provenance = Provenance.of(command, settings, source, model)
    owner = own_folder(settings.out, provenance) if settings.out else nullcontext()
    with owner as out, collect_findings() as findings:
        yield Run(provenance, out, findings)


def result_of(command: Callable[[Settings], R], settings: Settings) -> R:
    """For Python, which needs a result even where `resume` leaves a finished folder alone."""
    try:
        return command(settings)
    except AlreadyFinished:
        log.info("%s is already finished, so nothing is written.", settings.out)
        settings.out = None
        return command(settings)
