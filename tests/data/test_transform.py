import json

import numpy as np
import pytest
from anndata import AnnData
from scipy import sparse

from bfgrn.data import streamed
from bfgrn.data.transform import Transform
from bfgrn.io.reading import read_data
from bfgrn.messages import BfgrnError, collect_findings
from bfgrn.settings import DataSettings

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.gamma(0.3, 8, 5000) * RNG.uniform(0.5, 2, (12, 1))).astype(float)
PANEL = COUNTS[:, :60]


def lognorm(counts, total=1e4):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * total)


def zscore(values):
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)


def stored_transform(values, setting="auto"):
    return Transform.from_dict(json.loads(json.dumps(Transform.choose(AnnData(values), setting).to_dict())))


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("values", "expected"),
    [(COUNTS, lognorm(COUNTS)), (PANEL, np.log1p(PANEL)), (lognorm(PANEL),) * 2, (zscore(PANEL),) * 2],
)
def test_auto_transforms_counts_only_and_inverts(storage, values, expected, monkeypatch):
    monkeypatch.setattr(streamed, "BLOCK_VALUES", 9000)
    adata = AnnData(storage(values))
    transform = stored_transform(storage(values))
    for result in (transform.apply(adata), transform.replay(adata)):
        assert type(result.X) is type(adata.X)
        np.testing.assert_allclose(result.to_df(), expected)
    np.testing.assert_array_equal(adata.to_df(), values)
    np.testing.assert_allclose(
        transform.inverse(adata)(expected, np.arange(len(expected))), values, atol=1e-9
    )


def test_an_empty_cell_and_a_gap_stay_so():
    values = COUNTS.copy()
    values[0], values[1, 0] = 0, np.nan
    result = stored_transform(values).apply(AnnData(values)).X
    assert not result[0].any()
    assert np.argwhere(np.isnan(result)).tolist() == [[1, 0]]


def test_library_sizes_are_those_of_the_whole_cell():
    adata = read_data(AnnData(COUNTS), DataSettings(genes=["3", "5", "8"]))
    np.testing.assert_allclose(Transform.choose(adata, "auto").apply(adata).X, lognorm(COUNTS)[:, [3, 5, 8]])
    with_extra_genes = stored_transform(PANEL, "lognorm").replay(AnnData(COUNTS))
    np.testing.assert_allclose(with_extra_genes.X[:, :60], lognorm(PANEL))


@pytest.mark.parametrize(
    "query",
    [lognorm(COUNTS), lognorm(COUNTS, 1e6) / np.log(2), np.expm1(lognorm(COUNTS, 1e6)), lognorm(COUNTS)[:1]],
)
def test_normalised_cells_are_brought_to_the_scale_of_the_model(query):
    transform, expected = stored_transform(COUNTS), lognorm(COUNTS)[: len(query)]
    np.testing.assert_allclose(transform.replay(AnnData(query)).X, expected, atol=1e-6)
    np.testing.assert_allclose(
        transform.inverse(AnnData(query))(expected, np.arange(len(query))), query, atol=1e-6
    )


@pytest.mark.parametrize(
    ("trained", "query"),
    [
        (COUNTS, np.log1p(COUNTS)),
        (COUNTS, zscore(COUNTS)),
        (PANEL, np.log1p(PANEL)),
        (np.log1p(PANEL), PANEL),
        (np.log1p(PANEL), PANEL[:1, :20]),
        (lognorm(PANEL), zscore(lognorm(PANEL))),
        (zscore(PANEL), lognorm(PANEL)),
        (lognorm(PANEL), np.expm1(lognorm(PANEL))),
    ],
)
def test_a_query_on_another_scale_stops(trained, query):
    with pytest.raises(BfgrnError, match=r"trained on .*, but this data looks like"):
        stored_transform(trained).replay(AnnData(query))


def test_extra_genes_have_no_say_in_the_scale():
    query = AnnData(np.hstack([PANEL, np.full((12, 40), -2.5)]))
    np.testing.assert_allclose(stored_transform(PANEL).replay(query).X[:, :60], np.log1p(PANEL))


def test_a_panel_cannot_stand_in_for_whole_cells():
    with pytest.raises(BfgrnError, match="Give the counts of all genes"):
        stored_transform(COUNTS).replay(AnnData(PANEL))


def test_another_base_of_logarithm_is_pointed_out():
    with collect_findings() as findings:
        stored_transform(np.log1p(PANEL)).replay(AnnData(np.log2(1 + PANEL)))
    assert any(finding.is_warning and "normalised" in finding.text for finding in findings)


def test_no_logarithm_of_logarithms_or_of_negative_values():
    with pytest.raises(BfgrnError, match="already"):
        stored_transform(lognorm(COUNTS), "log1p")
    with pytest.raises(BfgrnError, match="at least 0"):
        stored_transform(zscore(PANEL), "log1p").apply(AnnData(zscore(PANEL)))
