"""What the tasks built on BFReg-NN add to `bfgrn collect`."""

import pandas as pd

from bfgrn.report.priors import PRIOR_KEY, describe_priors
from bfgrn.report.result import Result
from bfgrn.settings.base import TaskSpec
from bfgrn.training.sweeps import EDGES_FILE, edge_files, pooled_edges, read_edge_files, summarise_apart


def summarise(jobs: pd.DataFrame, spec: TaskSpec) -> Result:
    """Compare priors and pool edges over seeds, apart for each combination of the other swept settings."""
    metric = spec.headline_metrics[0]

    def summary(group: pd.DataFrame, where: str, suffix: str) -> Result:
        result = Result()
        if PRIOR_KEY in group and metric in group:
            # A linear path ignores the prior, so the network's own score is the more sensitive.
            metrics = [name for name in (metric, f"network_{metric}") if name in group]
            result = describe_priors(group, metrics, spec.higher_is_better, where)
            group = group[group[PRIOR_KEY] == "real"]
        if len(files := edge_files(group)) > 1:
            result.tables[EDGES_FILE] = edges = pooled_edges(read_edge_files(files))
            result.say(
                f"Of {len(edges):,} edges listed by any of {len(files)} seeds{where}, "
                f"{(edges['frequency'] > 0.5).sum():,} are listed by most: see edges{suffix}.tsv."
            )
        return result

    return summarise_apart(jobs, summary, compared=PRIOR_KEY)
