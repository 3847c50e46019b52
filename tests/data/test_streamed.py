import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bfgrn
from bfgrn import BfgrnError, keys
from bfgrn.data.streamed import Streamed, gathered, row_blocks
from bfgrn.io.reading import read_data
from bfgrn.settings import DataSettings

CELLS, GENES = 203, 60
LAYOUTS = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix, "dense": np.asarray}
SMALL = {"trainer": {"max_epochs": 2}, "model": {"epoch_size": 128}}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("bfgrn.data.streamed.BLOCK_VALUES", 700)
    monkeypatch.setattr("bfgrn.data.streamed.BAND_VALUES", 1000)


def dense(matrix):
    matrix = matrix.to_memory() if isinstance(matrix, Streamed) else matrix
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    """Counts in every layout as layers, and in raw. Some cells and genes are empty."""
    random = np.random.default_rng(0)
    kind = random.integers(3, size=CELLS)
    counts = random.poisson(random.gamma(0.4, 1.5, (3, GENES))[kind]).astype(np.int32)
    counts[[0, 17]], counts[:, [0, -1]] = 0, 0
    obs = pd.DataFrame({"kind": kind.astype(str), "time": kind}, index=[f"c{i}" for i in range(CELLS)])
    layers = {name: layout(counts) for name, layout in LAYOUTS.items()}
    adata = anndata.AnnData(
        layers["csr"], obs, pd.DataFrame(index=[f"g{i}" for i in range(GENES)]), layers=layers
    )
    adata.raw = adata
    adata.write_h5ad(path := tmp_path_factory.mktemp("atlas") / "atlas.h5ad", compression="gzip")
    return path, counts


@pytest.mark.parametrize("layer", [*LAYOUTS, "X", "raw"])
def test_any_rows_of_any_layer_read_as_in_memory(atlas, layer):
    path, counts = atlas
    matrix = read_data(path, DataSettings(layer=layer, stream=True, ignore="g3"), may_stream=True).X
    expected = np.delete(counts, 3, axis=1)
    scratch = gathered((matrix[rows] for rows in row_blocks(matrix)), like=matrix)
    assert isinstance(matrix, Streamed) and matrix.dtype == np.float32

    @given(st.lists(st.integers(0, CELLS - 1), max_size=12))
    def check(rows):
        for source in (matrix, scratch):
            np.testing.assert_array_equal(dense(source[np.array(rows, dtype=int)]), expected[rows])

    check()


def test_a_large_layer_streams_unasked_and_is_never_read_whole(atlas, monkeypatch):
    monkeypatch.setattr("bfgrn.io.h5ad.MOST_IN_MEMORY", 1000)
    monkeypatch.setattr("bfgrn.io.h5ad.BLOCK_VALUES", 700)
    sizes, read = [], h5py.Dataset.__getitem__

    def counted(*arguments, **options):
        sizes.append(np.size(values := read(*arguments, **options)))
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    fit = bfgrn.train("classify", atlas[0], data={"label_key": "kind", "layer": "csr", "genes": 20}, **SMALL)
    fit.predict(atlas[0])
    assert 0 < max(sizes) < np.count_nonzero(atlas[1]) / 2


@pytest.mark.parametrize(
    ("task", "layer", "output"),
    [
        ("classify", "csc", keys.PROBABILITIES),
        ("impute", "csr", keys.IMPUTED),
        ("impute", "dense", keys.IMPUTED),
    ],
)
def test_streaming_changes_no_result(atlas, tmp_path, task, layer, output):
    path, counts = atlas
    options = {"name": task} | ({"dropouts": True} if task == "impute" else {})
    data = {"label_key": "kind", "layer": layer, "genes": 20, "transform": "lognorm"}
    found = []
    for stream in (False, True):
        fit = bfgrn.train(options, path, data=data | {"stream": stream}, out=tmp_path / str(stream), **SMALL)
        assert any("streamed from disk" in finding.text for finding in fit.findings) == stream
        saved = anndata.read_h5ad(tmp_path / str(stream) / "predictions.h5ad")
        lacking = fit.predict(path, data={"stream": stream, "ignore": fit.module.genes[:2]})
        found.append([dense({**answer.obsm, **answer.layers}[output]) for answer in (saved, lacking)])
        if task == "impute":
            np.testing.assert_array_equal(dense(saved.X), counts)
    for in_memory, streamed in zip(*found, strict=True):
        np.testing.assert_allclose(streamed, in_memory, rtol=1e-4, atol=1e-5)


def test_a_flow_streams(atlas):
    fits = [bfgrn.train("flow", atlas[0], data={"genes": 8, "stream": on}, **SMALL) for on in (False, True)]
    assert fits[1].metrics == pytest.approx(fits[0].metrics)


def test_an_infinite_value_is_found_in_a_late_block(atlas, tmp_path):
    values = atlas[1].astype(np.float32)
    values[150, 7] = np.inf
    anndata.AnnData(sparse.csr_matrix(values)).write_h5ad(tmp_path / "bad.h5ad")
    with pytest.raises(BfgrnError, match="data row 151, gene '7'"):
        read_data(tmp_path / "bad.h5ad", DataSettings(stream=True), may_stream=True)
