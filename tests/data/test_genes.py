import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from bfgrn.data import matrices, streamed
from bfgrn.data.genes import align, select_variable
from bfgrn.messages import BfgrnError, collect_findings

NAMES = st.lists(st.text("ABCXYZ123-", min_size=1, max_size=4), min_size=4, max_size=20, unique=True)
MODEL = ["CD3E", "LYZ", "MS4A1"]


def query(genes, **var):
    return AnnData(np.zeros((3, len(genes))), var=pd.DataFrame(var, index=list(genes)))


@given(NAMES, st.randoms(use_true_random=False))
def test_order_case_and_extra_genes_do_not_matter(names, random):
    names = [f"G{name}" for name in names]  # numbers alone get a warning of their own
    genes, extra = names[: len(names) // 2], names[len(names) // 2 :]
    missing = random.sample(genes, random.randint(0, len(genes) // 2))
    offered = [
        random.choice([name, name.lower(), name.title()]) for name in genes + extra if name not in missing
    ]
    random.shuffle(offered)
    with collect_findings() as findings:
        columns = align(query(offered), genes)
    found = [offered[column].upper() if column >= 0 else None for column in columns]
    assert found == [None if gene in missing else gene for gene in genes]
    warnings = "".join(finding.text for finding in findings if finding.is_warning)
    assert bool(warnings) == bool(missing)
    assert all(gene in warnings for gene in missing)


def test_case_decides_where_it_tells_genes_apart():
    assert list(align(query(["u", "U"]), ["U", "u"])) == [1, 0]
    assert list(align(query(["u", "x"]), ["U", "u", "x"])) == [-1, 0, 1]
    assert list(align(query(["abc", "Abc", "x"]), ["ABC", "x"])) == [-1, 2]


def test_little_overlap_says_what_would_match():
    ids = [f"ENSG0000{number}" for number in range(3)]
    cases = {
        "set data.gene_key=symbol": (query(ids, symbol=MODEL), MODEL),
        "data has Ensembl ids .* model has symbols": (query(ids), MODEL),
        "remove the suffixes": (query([f"{name}.4" for name in ids]), ids),
        "transpose": (query(MODEL).T, MODEL),
    }
    for message, (adata, genes) in cases.items():
        with pytest.raises(BfgrnError, match=message):
            align(adata, genes)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix])
def test_variable_genes_are_judged_on_measured_values_of_the_given_rows(storage, monkeypatch):
    monkeypatch.setattr(streamed, "BLOCK_VALUES", 50)
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.uniform(0.1, 9, 12), (40, 12)).astype(float)
    values[rng.random(values.shape) < 0.2] = np.nan
    values[30:, 0] = 1000
    adata, rows = AnnData(storage(values)), np.arange(30)
    mean, variance = matrices.gene_moments(adata.X, rows)
    np.testing.assert_allclose([mean, variance], [np.nanmean(values[:30], 0), np.nanvar(values[:30], 0)])
    assert select_variable(adata, 4, rows) == [str(gene) for gene in sorted(np.argsort(-variance)[:4])]
    np.testing.assert_array_equal(adata.to_df(), values)
