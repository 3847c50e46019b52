"""The IRMA yeast circuit's switch-off series (Cantone et al. 2009) as a table for data/circuits/irma.yaml.

python scripts/irma.py irma.csv
"""

import sys

import pandas as pd
from public_data import fetch
from scipy.io import loadmat

GENES = ["SWI5", "CBF1", "GAL4", "GAL80", "ASH1"]
MINUTES_APART = 10


def irma_table():
    content = loadmat(fetch("irma", "data_samples_irma_SOffDct.mat"), simplify_cells=True)
    # The file holds ΔCt values, and each first row lies before the switch.
    series = {name: pd.DataFrame(2 ** -content[name][1:], columns=GENES) for name in ("b1", "b2", "b3", "b4")}
    table = pd.concat(series, names=["series", "time"]).reset_index()
    return table.assign(time=table["time"] * MINUTES_APART)


if __name__ == "__main__":
    irma_table().to_csv(sys.argv[1], index=False)
