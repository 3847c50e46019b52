"""What tasks share in `bfgrn collect`: jobs that differ only in their seed, and the edges that they agree on."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bfgrn.data.names import unguarded
from bfgrn.io.networks import COLUMNS
from bfgrn.report.result import Result

EDGES_FILE = "edges.tsv"

# Jobs, words such as " with model.penalty=0.1", and the suffix that their tables will get.
Summary = Callable[[pd.DataFrame, str, str], Result]


def summarise_apart(jobs: pd.DataFrame, summary: Summary, compared: str | None = None) -> Result:
    """`summary` of each combination of the swept settings, other than the seed and the one that it compares."""
    others = [key for key in jobs if ("." in key or key == "pretrained") and key != compared]
    groups = [group for _, group in jobs.groupby(others, dropna=False)] if others else [jobs]
    result = Result()
    for number, group in enumerate(groups, 1):
        where = " with " + ", ".join(f"{key}={group[key].iloc[0]}" for key in others) if others else ""
        suffix = f"_{number}" if len(groups) > 1 else ""
        part = summary(group, where, suffix)
        result.verdict = result.verdict + part.verdict if part.trusted else part.verdict + result.verdict
        result.trusted &= part.trusted
        result.figures |= part.figures
        result.tables |= {name.replace(".", f"{suffix}."): table for name, table in part.tables.items()}
    return result


def edge_files(jobs: pd.DataFrame) -> list[Path]:
    return [file for folder in jobs["folder"] if (file := Path(folder) / EDGES_FILE).is_file()]


def read_edge_files(files: list[Path]) -> Iterator[pd.DataFrame]:
    """One at a time, since each may rank millions of pairs."""
    for file in files:
        yield pd.read_csv(
            file, sep="\t", keep_default_na=False, converters={"source": unguarded, "target": unguarded}
        )


def pooled_edges(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """The `edges.tsv` of several seeds as one, most frequent first.

    `score` and `frequency` are means, with 0 for a seed that did not list the edge. The sign is the majority's.
    Where a table gives `frequency` a sign, seeds that disagree cancel.
    """
    sums, seeds = pd.DataFrame(), 0
    for table in tables:
        sums = pd.concat([sums, table]).groupby(["source", "target"], as_index=False).sum()
        seeds += 1
    pooled = sums.assign(
        score=(sums["score"] / seeds).round(8),
        sign=np.sign(sums["sign"]).astype(int),
        frequency=sums["frequency"].abs() / seeds,
        in_prior=sums["in_prior"] > 0,
    )
    return pooled[COLUMNS].sort_values(["frequency", "score"], ascending=False, ignore_index=True)
