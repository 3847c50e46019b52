"""However an AnnData is stored, the same matrix comes out, and the user's object stays as it was."""

import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import io, sparse

from bfgrn import keys
from bfgrn.data.genes import align
from bfgrn.data.times import require_times
from bfgrn.io.reading import load_example, read_data
from bfgrn.messages import BfgrnError, collect_findings
from bfgrn.settings import DataSettings

COUNTS = np.array([[3, 0, 1], [0, 0, 0], [2, 7, 0], [0, 1, 9]])
GENES = ["CD3E", "LYZ", "MS4A1"]
LABELS = ["T", None, "B", "T"]

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")


def cells(matrix=COUNTS, **more):
    obs = pd.DataFrame({"Cell Type": LABELS}, index=["a", "b", "a", "c"])
    return AnnData(matrix, obs=obs, var=pd.DataFrame(index=GENES), **more)


def dense(adata):
    return adata.X.toarray() if sparse.issparse(adata.X) else adata.X


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_every_storage_gives_the_same(tmp_path, storage, dtype):
    matrix = storage(COUNTS.astype(dtype))
    adata = cells(matrix, layers={"counts": matrix})
    adata.raw = adata
    adata.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for source in (adata, adata[:, :], backed, backed[:4], tmp_path / "a.h5ad"):
        for layer in ("X", "counts", "raw"):
            result = read_data(source, DataSettings(label_key="cell_type", layer=layer))
            np.testing.assert_array_equal(dense(result), COUNTS)
            assert result.X.dtype.kind == "f"
            assert isinstance(result.X, np.ndarray if storage is np.array else sparse.csr_matrix)
            assert list(result.obs[keys.GIVEN_LABEL].cat.codes) == [1, -1, 0, 1]
            assert list(result.obs_names) == ["a", "b", "a", "c"]
    backed.file.close()


def test_the_input_is_not_changed_or_shared():
    adata = cells(COUNTS.astype(float), uns={"kept": [1]})
    result = read_data(adata, DataSettings(label_key="Cell Type"))
    result.X[:] = -1
    result.uns["kept"].append(2)
    result.obs.iloc[0, 0] = "changed"
    np.testing.assert_array_equal(adata.X, COUNTS)
    pd.testing.assert_frame_equal(adata.obs, cells().obs)
    assert adata.uns == {"kept": [1]}


def test_layer_and_gene_key_choose_and_suggest():
    adata = cells(np.log1p(COUNTS), layers={"counts": COUNTS})
    adata.var["symbol"] = ["x", "y", "z"]
    result = read_data(adata, DataSettings(layer="counts", gene_key="symbol"))
    assert result.to_df().to_dict("list") == dict(zip("xyz", COUNTS.T.tolist(), strict=True))
    for settings, nearest in (
        (DataSettings(layer="count"), "counts"),
        (DataSettings(gene_key="symbols"), "symbol"),
    ):
        with pytest.raises(BfgrnError, match=f"Did you mean '{nearest}'"):
            read_data(adata, settings)


def test_a_query_without_the_layer_of_training_offers_x():
    np.testing.assert_array_equal(read_data(cells(), DataSettings(layer="counts"), query=True).X, COUNTS)


def test_an_unrelated_time_column_stops_only_those_who_need_it():
    adata = cells()
    adata.obs["time"] = adata.obs["when"] = ["morning", "noon", "noon", "night"]
    result = read_data(adata, DataSettings())
    assert keys.TIME not in result.obs
    with pytest.raises(BfgrnError, match="'morning' cannot be read as a time"):
        require_times(result, DataSettings())
    with pytest.raises(BfgrnError, match="'morning' cannot be read as a time"):
        read_data(adata, DataSettings(time_key="when"))


def test_a_query_needs_no_labels_and_inherits_none():
    earlier = read_data(cells(), DataSettings(label_key="Cell Type"))
    del earlier.obs["Cell Type"]
    assert keys.GIVEN_LABEL not in read_data(earlier, DataSettings(label_key="Cell Type"), query=True).obs


def test_genes_come_from_a_list_or_a_file(tmp_path):
    (tmp_path / "one.txt").write_text("ms4a1\nCD3E\nABSENT\n")
    (tmp_path / "two.csv").write_text("rank,gene\n1,MS4A1\n2,CD3E\n")
    for genes in (["MS4A1", "CD3E"], str(tmp_path / "one.txt"), str(tmp_path / "two.csv")):
        result = read_data(cells(), DataSettings(genes=genes))
        np.testing.assert_array_equal(result.X, COUNTS[:, [0, 2]])
    with pytest.raises(BfgrnError, match="Did you mean 'LYZ'"):
        read_data(cells(), DataSettings(genes=["LYS"]))


def test_an_infinite_value_of_a_sparse_matrix_is_located():
    matrix = COUNTS.astype(float)
    matrix[2, 1] = np.inf
    with pytest.raises(BfgrnError, match="data row 3, gene 'LYZ'"):
        read_data(cells(sparse.csr_matrix(matrix)), DataSettings())


def test_10x_folders_and_files(tmp_path):
    ids, symbols, barcodes = ["E1", "E2", "E3"], ["CD3E", "TBCE", "TBCE"], ["a", "b", "c", "d"]
    by_cell = sparse.csc_matrix(COUNTS.T)
    with gzip.open(tmp_path / "GSM1_matrix.mtx.gz", "wb") as stream:
        io.mmwrite(stream, by_cell)
    features = pd.DataFrame({"id": ids, "name": symbols, "feature_type": "Gene Expression"})
    features.to_csv(tmp_path / "GSM1_features.tsv.gz", sep="\t", header=False, index=False)
    pd.Series(barcodes).to_csv(tmp_path / "GSM1_barcodes.tsv.gz", header=False, index=False)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(by_cell, name)
        file["matrix/barcodes"] = np.array(barcodes, dtype="S")
        for name, column in features.assign(genome="GRCh38").items():
            file[f"matrix/features/{name}"] = np.array(list(column), dtype="S")
    for path in (tmp_path, tmp_path / "a.h5"):
        result = read_data(path, DataSettings())
        np.testing.assert_array_equal(dense(result), COUNTS)
        assert list(result.var_names) == ["CD3E", "TBCE", "TBCE-1"]


def write_10x(folder, genes, prefix="", suffix="", matrix=COUNTS):
    io.mmwrite(folder / f"{prefix}matrix.mtx", sparse.coo_matrix(matrix.T))
    lists = {
        "barcodes.tsv": ["a", "b", "c", "d"],
        "genes.tsv" if len(genes[0]) < 12 else "features.tsv": genes,
    }
    for name, rows in lists.items():
        (folder / f"{prefix}{name}").write_text("\n".join(rows) + "\n")
    for file in list(folder.glob(f"{prefix}*")) if suffix else []:
        file.with_name(file.name + suffix).write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()


@pytest.mark.parametrize("row", ["{}", "E1\t{}", "E1\t{}\tGene Expression"])
@pytest.mark.parametrize(("prefix", "suffix"), [("", ""), ("", ".gz"), ("GSM12_wt.", ".gz"), ("GSM12_", "")])
def test_10x_folders_of_every_kind(tmp_path, row, prefix, suffix):
    write_10x(tmp_path, list(map(row.format, ["eve", "nan", "NA"])), prefix, suffix)
    result = read_data(tmp_path, DataSettings())
    assert (list(result.var_names), list(result.obs_names)) == (["eve", "nan", "NA"], ["a", "b", "c", "d"])
    np.testing.assert_array_equal(dense(result), COUNTS)


def test_one_of_the_samples_of_a_geo_folder(tmp_path):
    for number in (1, 11):
        write_10x(tmp_path, [f"{gene}.{number}" for gene in GENES], f"GSM{number}_", matrix=number * COUNTS)
    with pytest.raises(BfgrnError, match=r"holds 2 \.mtx files"):
        read_data(tmp_path, DataSettings())
    result = read_data(tmp_path / "GSM11_matrix.mtx", DataSettings())
    assert result.to_df()["LYZ.11"].tolist() == [0, 0, 77, 11]


def test_features_that_are_not_genes_are_left_out_and_named(tmp_path):
    write_10x(
        tmp_path, ["E1\tCD3E\tGene Expression", "A1\tCD3E\tAntibody Capture", "E2\tLYZ\tGene Expression"]
    )
    with collect_findings() as findings:
        result = read_data(tmp_path, DataSettings())
    assert result.to_df().to_dict("list") == {"CD3E": [3, 0, 2, 0], "LYZ": [1, 0, 0, 9]}
    assert "1 Antibody Capture" in findings[0].text


def test_10x_h5_of_version_2(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"mm10/{name}"] = getattr(sparse.csc_matrix(COUNTS.T), name)
        for name, texts in {"barcodes": list("abcd"), "genes": list("xyz"), "gene_names": GENES}.items():
            file[f"mm10/{name}"] = np.array(texts, dtype="S")
    assert read_data(tmp_path / "a.h5", DataSettings()).to_df()["LYZ"].tolist() == [0, 0, 7, 1]


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.filterwarnings("ignore:.*(zarr|Zarr)")
def test_zarr_loaded_and_streamed(tmp_path, storage):
    cells(np.ones((4, 3)), layers={"counts": storage(COUNTS)}).write_zarr(tmp_path / "a.zarr")
    for stream in (False, True):
        settings = DataSettings(layer="counts", label_key="cell type", stream=stream)
        result = read_data(tmp_path / "a.zarr", settings, may_stream=True)
        assert hasattr(result.X, "to_memory") == stream and list(result.var_names) == GENES
        np.testing.assert_array_equal(sparse.csr_matrix(result.X[np.arange(4)]).toarray(), COUNTS)


def test_an_h5ad_converted_from_seurat(tmp_path):
    """SeuratDisk writes the layout of anndata 0.7, and leaves the table of raw genes unmarked."""
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["X"], file["raw/X"] = COUNTS[:, :2] / 2, COUNTS
        for name, index in {"obs": list("abcd"), "var": GENES[:2], "raw/var": GENES}.items():
            file[f"{name}/_index"] = np.array(index, dtype=object)
        file["obs/type"], file["obs/__categories/type"] = [1, 1, 0, 1], np.array(["B", "T"], dtype=object)
        file["obs/type"].attrs["categories"] = file["obs/__categories/type"].ref
        for name, columns in {"obs": ["type"], "var": []}.items():
            marks = {"_index": "_index", "encoding-type": "dataframe", "encoding-version": "0.1.0"}
            file[name].attrs.update(marks | {"column-order": np.array(columns, dtype=h5py.string_dtype())})
    result = read_data(tmp_path / "a.h5ad", DataSettings(layer="raw", label_key="type"))
    assert (list(result.var_names), list(result.obs[keys.GIVEN_LABEL])) == (GENES, list("TTBT"))
    loaded_by_anndata = AnnData(COUNTS, var=pd.DataFrame({"_index": GENES}, index=["0", "1", "2"]))
    assert list(read_data(loaded_by_anndata, DataSettings()).var_names) == GENES


def test_numbered_genes_are_not_matched_without_a_word():
    with collect_findings() as findings:
        numbered = read_data(AnnData(COUNTS), DataSettings(), query=True)
        align(numbered, ["0", "2"])
    assert any(finding.is_warning and "by position alone" in finding.text for finding in findings)


def test_the_example_has_the_unscaled_values():
    adata = load_example("pbmc68k_reduced")
    assert adata.shape == (700, 765)
    assert adata.X.min() == 0
    assert adata.obs["bulk_labels"].nunique() == 10
