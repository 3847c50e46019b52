"""The jobs of a sweep as one table."""

import json
import pkgutil
from pathlib import Path
from typing import Any

import pandas as pd

from bfgrn.messages import BfgrnError, listed
from bfgrn.report.result import Result, Severity
from bfgrn.report.sweeps import describe_sweep
from bfgrn.runs.folder import settle
from bfgrn.runs.status import STATUS, finished_run, read_status
from bfgrn.settings import task_spec


def collect_jobs(sweep: Path) -> Result:
    """A row per job: its folder, status, seed, each setting that differs between jobs, and its metrics."""
    statuses = {}
    for path in sorted(sweep.glob(f"*/{STATUS}")):
        settle(path.parent)
        statuses[path.parent] = finished_run(status := read_status(path.parent)) or status
    statuses = {folder: status for folder, status in statuses.items() if status.get("command") != "collect"}
    if not statuses:
        raise BfgrnError(f"{sweep} holds no jobs. Give the folder that was out= of a command run with -m.")
    settings = pd.json_normalize([status.get("settings", {}) for status in statuses.values()])
    settings = settings.map(lambda value: ",".join(map(str, value)) if isinstance(value, list) else value)
    is_known = settings.notna().any(axis=1)
    swept = [
        key for key in settings if key != "seed" and settings.loc[is_known, key].nunique(dropna=False) > 1
    ]
    metrics = pd.DataFrame([_metrics(folder, status) for folder, status in statuses.items()])
    jobs = pd.DataFrame(
        {"folder": [folder.name for folder in statuses], "status": [s["status"] for s in statuses.values()]}
    )
    jobs = pd.concat([jobs, settings.reindex(columns=["seed", *swept]), metrics], axis=1)
    finished = jobs[jobs["status"] == "finished"].assign(
        folder=lambda rows: [str(sweep / name) for name in rows["folder"]]
    )

    tasks = settings.get("task.name", pd.Series()).dropna().unique()
    task = task_spec(tasks[0]) if len(tasks) == 1 else None
    headlines = [name for name in (task.headline_metrics if task else ()) if name in metrics] or list(
        metrics
    )[:3]
    result = describe_sweep(finished, swept, headlines)
    if task and task.summary and len(finished):
        own = pkgutil.resolve_name(task.summary)(finished, task)
        result = Result(
            own.verdict + result.verdict,
            own.trusted,
            own.metrics,
            own.tables | result.tables,
            own.figures | result.figures,
        )

    result.say(f"{len(finished)} of {len(jobs)} jobs finished.")
    if errors := {
        folder.name: s.get("error", "it is running, or was killed")
        for folder, s in statuses.items()
        if s["status"] != "finished"
    }:
        jobs["error"] = jobs["folder"].map(errors)
        causes = listed((f"{job} ({error})" for job, error in errors.items()), 3)
        result.doubt(f"{len(errors)} jobs did not finish: {causes}", Severity.FAILURE)
    result.metrics |= {"jobs": len(jobs), "finished": len(finished)}
    result.tables["jobs.csv"] = jobs
    return result


def _metrics(folder: Path, status: dict[str, Any]) -> dict[str, float]:
    try:
        return json.loads((folder / "metrics.json").read_bytes()) if status["status"] == "finished" else {}
    except (OSError, ValueError):
        raise BfgrnError(
            f"{folder} has no readable metrics.json. Remove that folder and run the sweep again."
        ) from None
