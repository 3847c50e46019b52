"""A small generated input for every task, as the keywords of `bfgrn.train` and as command-line arguments."""

import json

import numpy as np
import pandas as pd

GENES = [f"g{number}" for number in range(12)]


def cells(count=301):
    """Three types of cell, at three times."""
    random = np.random.default_rng(0)
    kind, time = random.integers(3, size=(2, count))
    values = random.normal(size=(3, len(GENES)))[kind] + random.normal(size=(count, len(GENES)))
    table = pd.DataFrame(values + 0.5 * time[:, None], columns=GENES)
    return table.assign(kind=[f"type {number}" for number in kind], time=time)


def series(count=60):
    """Each gene relaxes towards the start of the next."""
    start = np.random.default_rng(0).normal(size=(count, len(GENES)))
    courses = [start + (np.roll(start, 1, axis=1) - start) * (1 - np.exp(-time)) for time in range(4)]
    tables = [pd.DataFrame(values, columns=GENES).assign(time=t) for t, values in enumerate(courses)]
    return pd.concat(tables).rename_axis("series").reset_index()


def cases(folder):
    """The settings of each case by name. Their files are written to `folder`."""
    paths = {name: str(folder / f"{name}.csv") for name in ("cells", "series", "grn")}
    cells().to_csv(paths["cells"], index=False)
    series().to_csv(paths["series"], index=False)
    pd.DataFrame({"source": GENES, "target": np.roll(GENES, -1)}).to_csv(paths["grn"], index=False)
    network = {"prior": {"grn": paths["grn"]}, "model": {"epoch_size": 256}}
    unlabelled = {"path": paths["cells"], "ignore": ["kind"]}
    toggle = {"system": "toggle", "simulation": {"end": 3, "points": 4}}
    clouds = {"system": "toggle", "simulation": {"end": 3, "points": 4, "snapshot_cells": 100}}
    paper = {"name": "paper", "steps": 5, "width": 8, "depth": 2}
    density = {"pde_points": 64, "initial_points": 32, "normalisation_points": 25}
    return {
        "classify": {"task": "classify", "data": {"path": paths["cells"], "label_key": "kind"}, **network},
        "impute": {"task": "impute", "data": unlabelled, **network},
        "forecast": {"task": "forecast", "data": {"path": paths["series"]}, **network},
        "flow": {"task": "flow", "data": unlabelled, **network},
        "regress": {"task": "regress", **toggle},
        "trajectory": {"task": "trajectory", **toggle},
        "trajectory_paper": {"task": "trajectory", **toggle, "model": paper | {"collocation_points": 40}},
        "snapshot": {"task": "snapshot", **clouds},
        "snapshot_paper": {"task": "snapshot", **clouds, "model": paper | density},
        "topology": {"task": "topology", "data": {"path": paths["series"]}},
    }


def train(case, **more):
    """`bfgrn.train` on a case, with the groups of `more` merged into its own."""
    import bfgrn

    settings = case | {
        key: case.get(key, {}) | value if isinstance(value, dict) else value for key, value in more.items()
    }
    return bfgrn.train(settings.pop("task"), **settings)


def arguments(case):
    flat = pd.json_normalize(case).iloc[0].to_dict()
    return [
        f"{key.removesuffix('.name')}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in flat.items()
    ]
