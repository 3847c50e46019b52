import csv

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from bfgrn import keys
from bfgrn.io.reading import read_data
from bfgrn.io.writing import write_h5ad, write_table
from bfgrn.settings import DataSettings

FORMULAS = ["=1+1", "+IL2", "-dox", "@SUM(A1)", "-1+1", "\t=1"]
ORDINARY = ["NKX2-1", "CD4+ T", "a, b", "-", "-1", "µ"]


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_formulas_become_text_and_nothing_else_changes(tmp_path, name, separator):
    frame = pd.DataFrame({"=name": pd.Categorical(FORMULAS), "gene": ORDINARY, "value": -np.pi, "sign": -1})
    write_table(frame, tmp_path / name)
    back = pd.read_csv(tmp_path / name, sep=separator)
    assert list(back.pop("'=name")) == [f"'{text}" for text in FORMULAS]
    pd.testing.assert_frame_equal(back, frame.iloc[:, 1:])
    assert list(frame["=name"]) == FORMULAS


def test_no_formula_starts_where_a_spreadsheet_splits_at_semicolons(tmp_path):
    write_table(pd.DataFrame({"name": ["a;=1+1"]}), tmp_path / "a.csv")
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines(), delimiter=";")) == [
        ["name"],
        ["a;=1+1"],
    ]


def test_a_written_table_reads_back_with_its_own_names(tmp_path):
    write_table(pd.DataFrame({"series": ["+dox", "-dox"], "=u": [0.5, 1.5]}), tmp_path / "a.csv")
    adata = read_data(tmp_path / "a.csv", DataSettings())
    assert (list(adata.obs[keys.SERIES]), list(adata.var_names)) == (["+dox", "-dox"], ["=u"])


def test_h5ad_takes_columns_of_any_type(tmp_path):
    obs = pd.DataFrame(
        {
            "mixed": ["a", 1],
            "string": pd.array(["x", None], dtype="string"),
            "empty": [None, None],
            "date": pd.to_datetime(["2024-01-01", "2024-01-02"]),
            "nullable": pd.array([0.5, None], dtype="Float64"),
            "NK/T": [1, 2],
            "NK_T": [3, 4],
        },
        index=["a", "b"],
    )
    adata = AnnData(np.eye(2), obs=obs.copy())
    write_h5ad(adata, tmp_path / "a.h5ad")
    back = anndata.read_h5ad(tmp_path / "a.h5ad").obs
    assert list(back["mixed"]) == ["a", "1"]
    assert back.isna().to_numpy().tolist() == obs.isna().to_numpy().tolist()
    assert (list(back["NK_T_"]), list(back["NK_T"])) == ([1, 2], [3, 4])
    pd.testing.assert_frame_equal(adata.obs, obs)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "a.h5ad").write_text("old")
    with pytest.raises(Exception, match="object"):
        write_h5ad(AnnData(np.eye(2), uns={"unwritable": object()}), tmp_path / "a.h5ad")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.h5ad", "old")]
