"""What the tasks built on BFReg-NN add to `bfgrn collect`."""

from pathlib import Path

import pandas as pd

from bfgrn.data.writing import unguarded
from bfgrn.report.priors import PRIOR_KEY, describe_priors, pooled_edges
from bfgrn.report.result import Result

EDGES_FILE = "edges.tsv"


def summarise(jobs: pd.DataFrame, metric: str, higher_is_better: bool) -> Result:
    """Compare priors and pool edges over seeds, apart for each combination of the other swept settings."""
    others = [key for key in jobs if ("." in key or key == "pretrained") and key != PRIOR_KEY]
    groups = [group for _, group in jobs.groupby(others, dropna=False)] if others else [jobs]
    result = Result()
    for number, group in enumerate(groups, 1):
        where = " with " + ", ".join(f"{key}={group[key].iloc[0]}" for key in others) if others else ""
        suffix = f"_{number}" if len(groups) > 1 else ""
        part = Result()
        if PRIOR_KEY in group and metric in group:
            # A linear path ignores the prior, so the network's own score is the more sensitive.
            metrics = [name for name in (metric, f"network_{metric}") if name in group]
            part = describe_priors(group, metrics, higher_is_better, where)
            group = group[group[PRIOR_KEY] == "real"]
        files = [file for folder in group["folder"] if (file := Path(folder) / EDGES_FILE).is_file()]
        if len(files) > 1:
            part.tables[EDGES_FILE] = edges = pooled_edges([_read_edges(file) for file in files])
            part.verdict.append(
                f"Of {len(edges):,} edges listed by any of {len(files)} seeds{where}, "
                f"{(edges['frequency'] > 0.5).sum():,} are listed by most: see edges{suffix}.tsv."
            )
        result.verdict += part.verdict
        result.figures |= part.figures
        result.tables |= {name.replace(".", f"{suffix}."): table for name, table in part.tables.items()}
    return result


def _read_edges(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, sep="\t", converters={"source": unguarded, "target": unguarded})
