import pandas as pd

from bfgrn.io.networks import COLUMNS
from bfgrn.topology.sweeps import stable_edges
from bfgrn.training.sweeps import pooled_edges


def test_pooled_edges_are_ranked_by_frequency():
    first = pd.DataFrame([("a", "b", 9.0, 1, 1, False), ("b", "c", 1.0, -1, 1, True)], columns=COLUMNS)
    second = pd.DataFrame([("b", "c", 3.0, -1, 1, True)], columns=COLUMNS)
    assert pooled_edges([first, second]).to_numpy().tolist() == [
        ["b", "c", 2.0, -1, 1.0, True],
        ["a", "b", 4.5, 1, 0.5, False],
    ]


def test_an_edge_that_changes_its_sign_is_not_stable(tmp_path):
    folders = [tmp_path / str(seed) for seed in range(4)]
    for folder, sign, score in zip(folders, [1, -1, -1, -1], [0.25, 0.25, 0.25, 0], strict=True):
        rows = [("a", "NA", 0.5, sign, 1, False), ("NA", "a", score, 1, 1, False)]
        folder.mkdir()
        pd.DataFrame(rows, columns=COLUMNS).to_csv(folder / "edges.tsv", sep="\t", index=False)
    assert stable_edges(pd.DataFrame({"folder": folders}), "", "").edges.to_numpy().tolist() == [
        ["NA", "a", 0.1875, 1, 0.75, False],
        ["a", "NA", 0.5, -1, 0.5, False],
    ]
