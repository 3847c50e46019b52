"""The public time courses that forecasts and flows are measured on, as tables that bfgrn reads.

`python scripts/time_courses.py FOLDER` writes them out.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from public_data import fetch

PHOSPHO_TIMES = [0, 7, 9, 13, 17, 40, 60]
PHOSPHO_COLUMNS = {
    "series_key": ["cell_line", "treatment"],
    "condition_key": "treatment",
    "group_key": "cell_line",
    "split_key": "split",
}
TEST_LINES = "HCC2185 HCC1954 184A1 MDAMB157 HCC1500 MCF10A UACC812 MDAkb2 DU4475 MDAMB361 BT549 OCUBM"


def phospho():
    """Median phosphoprotein levels of breast cell lines: five treatments, at the times that all share."""
    table = pd.read_csv(fetch("dream_phospho", "median_phospho_data.csv"))
    table = table[(table["treatment"] != "full") & table["time"].isin(PHOSPHO_TIMES)].reset_index(drop=True)
    table.insert(3, "split", np.where(table["cell_line"].isin(TEST_LINES.split()), "test", "train"))
    return table


def phospho_edges():
    edges = pd.read_csv(fetch("dream_phospho", "knowledge.txt"), sep="\t", names=["source", "sign", "target"])
    return edges[["source", "target", "sign"]]


def semrau():
    """Counts of 41 genes in mouse embryonic stem cells, at nine times after retinoic acid."""
    panel = np.loadtxt(fetch("semrau2017", "panel_real.txt"))[:, 1:]
    genes = fetch("semrau2017", "panel_genes.txt").read_text().split()[3::2]
    return pd.DataFrame({"time": panel[0]} | dict(zip(genes, panel[2:], strict=True)))


def kouno():
    """qPCR of 45 transcription factors in THP-1 cells, at eight times of their differentiation."""
    return pd.read_csv(fetch("kouno2013", "single_cell_kouno_data.csv")).rename(columns={"h": "time"})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for make in (phospho, phospho_edges, semrau, kouno):
        make().to_csv(folder / f"{make.__name__}.csv", index=False)
