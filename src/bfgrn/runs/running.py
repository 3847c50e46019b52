"""What every command does around its work: gather findings, print the verdict, fill the run folder."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bfgrn.messages import Finding, collect_findings, log
from bfgrn.report.result import Result
from bfgrn.runs.folder import RunFolder, own_folder
from bfgrn.runs.inputs import Source
from bfgrn.runs.provenance import Provenance
from bfgrn.settings import Settings

R = TypeVar("R", bound=Result)


@dataclass
class Run:
    provenance: Provenance
    folder: RunFolder | None  # None without `out`
    findings: list[Finding]

    def finish(self, result: R, write_model: Callable[[Path], None] | None = None) -> R:
        result.findings = self.findings
        result.metrics = {name: float(value) for name, value in result.metrics.items()}
        log.log(logging.INFO if result.trusted else logging.WARNING, "\n%s", "\n".join(result.verdict))
        if self.folder:
            self.folder.publish(result, write_model)
        return result


@contextmanager
def running(command: str, settings: Settings, source: Source | None = None) -> Iterator[Run]:
    provenance = Provenance.of(command, settings, source)
    owner = own_folder(settings.out, provenance) if settings.out else nullcontext()
    with owner as folder, collect_findings() as findings:
        yield Run(provenance, folder, findings)
