"""The Python twins of the commands. Keywords are the command line's keys, nested as dicts or dataclasses."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any

from bfgrn.messages import BfgrnError, show_messages
from bfgrn.report.result import Result
from bfgrn.runs import commands
from bfgrn.runs.fit import Fit
from bfgrn.runs.folder import settle
from bfgrn.runs.inputs import Source
from bfgrn.runs.running import result_of
from bfgrn.settings import Settings, plain, resolve

__all__ = ["Fit", "Result", "analyze", "check", "collect", "load", "predict", "simulate", "train"]


def simulate(system: str | os.PathLike, *, full_result: bool = False, **settings: Any) -> Any:
    """Simulate a system, as AnnData with a row per series, cell and time, and the true parameters in `uns`.

    With `full_result`, returns a `Result` that has the figure too, and the AnnData as `data`.

    Examples
    --------
    >>> adata = bfgrn.simulate("stanoev", simulation={"noise": 0.1}, seed=1)
    """
    result = result_of(commands.simulate, _settings(system=system, **settings))
    return result if full_result else result.data


def train(task: str, source: Source | None = None, /, **settings: Any) -> Fit:
    """Fit a model to an AnnData, a DataFrame or a file. Nothing is written unless `out` is given.

    Examples
    --------
    >>> fit = bfgrn.train("trajectory", adata, system="stanoev", data={"exact_start": True})
    """
    return commands.train(*_training(task, source, settings))


def check(task: str, source: Source | None = None, /, **settings: Any) -> Result:
    """Read and match what `train` would, and train nothing. The result's `findings` say what was assumed."""
    return commands.check(*_training(task, source, settings))


def predict(run: str | os.PathLike, source: Source | None = None, /, **settings: Any) -> Any:
    """`Fit.predict` for the model in a run folder."""
    return load(run).predict(source, run=run, **settings)


def analyze(subject: str | os.PathLike | Fit, analysis: Any, **settings: Any) -> Result:
    """Analyse a built-in system, a system file, a run folder or a fit. The tables are attributes of the result.

    Examples
    --------
    >>> bfgrn.analyze("stanoev", "steady_states").steady_states
    >>> bfgrn.analyze(fit, {"name": "knockout", "genes": ["u"]}).fates
    """
    if isinstance(subject, Fit):
        return result_of(partial(commands.analyze, fit=subject), _settings(analysis=analysis, **settings))
    settle(subject)
    kind = (
        "run"
        if any((Path(subject).expanduser() / name).exists() for name in ("model", "model.json"))
        else "system"
    )
    return result_of(commands.analyze, _settings(analysis=analysis, **{kind: subject}, **settings))


def collect(run: str | os.PathLike, **settings: Any) -> Result:
    """Gather the jobs in a sweep's folder. The result's `jobs` is a DataFrame with a row for each."""
    return result_of(commands.collect, _settings(run=run, **settings))


def load(path: str | os.PathLike) -> Fit:
    """Open a run folder, or the `model` folder inside one. No code is run from it."""
    show_messages()
    return Fit.load(path)


def _training(task: Any, source: Source | None, settings: dict[str, Any]) -> tuple[Settings, Source | None]:
    """The task's own keys may come as `task={...}` beside its name, and the data itself as `data=`."""
    if isinstance(settings.get("data"), Source) and source is None:
        source = settings.pop("data")
    if isinstance(task, str):
        task = {"name": task} | plain(settings.pop("task", {}))
    return _settings(task=task, **settings), source


def _settings(**values: Any) -> Settings:
    if isinstance(values.get("pretrained"), Fit):
        raise BfgrnError('pretrained takes a run folder. Call fit.save("FOLDER"), and give that.')
    show_messages()
    return resolve(values)
