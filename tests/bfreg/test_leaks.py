"""No score is earned by knowing a donor, a copy of a cell, or a cell from pre-training."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bfgrn
from bfgrn import BfgrnError, keys
from bfgrn.data.repeats import originals
from bfgrn.data.splits import split_rows
from bfgrn.io.reading import read_data
from bfgrn.metrics.classification import permutation_p
from bfgrn.settings import DataSettings

DONOR = np.repeat(np.arange(12), 25)


def cohort(effect=0.0, seed=0, **columns):
    """Twelve donors, each with a profile of its own. Every other one is ill, which raises ten genes by `effect`."""
    random = np.random.default_rng(seed)
    level = 1.5 + random.normal(0, 0.4, (12, 40))[DONOR] + effect * np.outer(DONOR % 2, np.arange(40) < 10)
    obs = pd.DataFrame({"disease": np.where(DONOR % 2, "ill", "well"), **columns})
    obs.index = [f"cell_{row}" for row in range(len(obs))]
    return AnnData(
        random.poisson(np.exp(level)).astype(float), obs, {"var_names": [f"g{n}" for n in range(40)]}
    )


def classify(adata, epochs=1, data=None, **more):
    data, trainer = {"label_key": "disease"} | (data or {}), {"max_epochs": epochs, "progress_bar": False}
    return bfgrn.train("classify", adata, data=data, trainer=trainer, **more)


def parts(fit):
    return fit.predictions.obs[keys.SPLIT].to_numpy()


def split_note(adata, **data):
    findings = bfgrn.check("classify", adata, data={"label_key": "disease"} | data).findings
    return next(finding.text for finding in findings if finding.text.startswith("Split by"))


def test_a_label_without_signal_scores_chance_on_new_donors():
    fits = [classify(cohort(seed=seed, donor=DONOR), seed=seed) for seed in range(8)]
    assert all(pd.Series(parts(fit)).groupby(DONOR).nunique().max() == 1 for fit in fits)
    assert np.mean([fit.metrics["accuracy"] for fit in fits]) < 0.7
    assert not any(fit.trusted or "a real gain" in repr(fit) for fit in fits)
    assert classify(cohort(donor=DONOR), data={"ignore": "donor"}).metrics["accuracy"] > 0.85


def test_a_label_with_signal_is_trusted_on_new_donors():
    fit = classify(cohort(1.0, patient=DONOR), 3)
    assert fit.trusted and fit.metrics["accuracy"] > 0.9 and "groups of 'patient'" in fit.verdict[0]


def test_rows_in_no_part_need_no_donor():
    adata = cohort(1.0, donor=np.where(DONOR, DONOR, np.nan), part=np.where(DONOR, "train", "unused"))
    assert "test groups" in repr(classify(adata, data={"group_key": "donor", "split_key": "part"}))


@pytest.mark.parametrize("name", ["Donor ID", "orig.ident", "mouse", "sample_name", "PatientID"])
def test_the_usual_names_of_a_sample_in_a_table(name):
    table = cohort().to_df().assign(**{"disease": DONOR % 2, name: DONOR, "leiden": np.arange(300) // 5})
    assert f"groups of '{name}'" in split_note(table)


def test_the_coarsest_of_nested_columns_is_taken():
    assert "groups of 'donor'" in split_note(cohort(sample=np.arange(300) // 5, donor=DONOR))
    with pytest.raises(BfgrnError, match="both 'lane' and 'donor'"):
        split_note(cohort(lane=DONOR % 2 + np.arange(300) % 2 * 2, donor=DONOR))


@pytest.mark.parametrize(
    "columns",
    [
        {"seurat_clusters": DONOR, "RNA_snn_res.0.8": DONOR, "cell_type_fine": DONOR},
        {"donor": np.arange(300) % 5},
        {"status": DONOR % 2, "n_counts": np.arange(300) % 97, "barcode": np.arange(300)},
    ],
)
def test_other_columns_are_no_groups(columns):
    assert split_note(cohort(**columns)).startswith("Split by cells")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("origin", DONOR),
        ("age", DONOR + 40.5),
        ("sample", DONOR % 2),
        ("genotype", DONOR),
        ("donor_cluster", DONOR),
    ],
)
def test_an_unclear_column_stops_and_is_named(name, values):
    with pytest.raises(BfgrnError, match=rf"data\.ignore=\[{name}\]"):
        split_note(cohort(**{name: values}))
    assert split_note(cohort(**{name: values}), ignore=name).startswith("Split by cells")


def test_a_number_that_may_be_a_gene_or_a_donor_stops():
    table = cohort().to_df().assign(disease=DONOR % 2, ind=DONOR)
    with pytest.raises(BfgrnError, match=r"data\.group_key=ind"):
        split_note(table)
    assert "groups of 'ind'" in split_note(table, group_key="ind")


def test_donors_as_row_names_stop():
    with pytest.raises(BfgrnError, match="Rows with the same name"):
        split_note(cohort().to_df().assign(disease=DONOR % 2).set_axis([f"d{donor}" for donor in DONOR]))


def test_a_label_that_is_partly_the_donors():
    adata = cohort(donor=DONOR)
    adata.obs["disease"] += np.where(np.arange(300) % 2, "_T", "_B")
    assert "groups of 'donor'" in split_note(adata)


def test_a_given_split_must_not_part_a_donor():
    with pytest.raises(BfgrnError, match="groups of 'donor' in several parts"):
        split_note(cohort(donor=DONOR, part=["train", "test"] * 150), split_key="part")


def test_the_p_value_is_the_share_of_arrangements_as_extreme():
    values = np.array([0, 0.1, 0.2, 1, 1.1, 1.2])[:, None]
    assert permutation_p(values, np.array([0, 0, 0, 1, 1, 1])) == pytest.approx(2 / 20, abs=0.02)


@given(st.integers(0, 1000), st.sampled_from([np.array, sparse.csr_matrix]), st.sampled_from([None, "lane"]))
def test_copies_of_a_row_stay_on_one_side(seed, storage, group_key):
    source = np.random.default_rng(seed).integers(300, size=300)
    adata = cohort(lane=np.arange(300) % 6)
    adata.X, settings = storage(adata.X[source]), DataSettings(group_key=group_key)
    labels = pd.Series(split_rows(read_data(adata, settings), settings, seed).labels)
    assert (labels == "test").any() and labels.mask(labels == "unused").groupby(source).nunique().max() == 1


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-12, 0), (1, 1e9)])
def test_rounded_copies_are_copies(unit, offset):
    values = np.random.default_rng(0).lognormal(size=(500, 30))
    assert list(originals(np.r_[values, values.round(4)] * unit + offset)) == [*range(500)] * 2


def test_cells_that_are_equal_by_chance_are_no_copies():
    counts = np.random.default_rng(0).poisson(2, (2000, 3)).astype(float)
    assert np.mean(originals(counts) != np.arange(2000)) < 0.01


def test_copies_of_a_series_stay_on_one_side():
    values = np.tile(np.random.default_rng(0).random((30, 4)), (2, 1))
    adata = read_data(pd.DataFrame(values).add_prefix("g").assign(series=np.arange(60) // 3), DataSettings())
    for seed in range(5):
        labels = split_rows(adata, DataSettings(), seed, unit=keys.SERIES).labels
        assert list(labels[:30]) == list(labels[30:])


def normalised(adata, function):
    adata.X = function(adata.X)
    return adata


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    return folder, parts(classify(normalised(cohort(1.0), np.log1p), out=folder)) != "test"


def per_cell(counts):
    return np.log1p(7 * counts / counts.mean(1, keepdims=True))


def per_gene(counts):
    return np.log1p(counts * np.random.default_rng(0).uniform(0.7, 1.4, counts.shape[1]))


@pytest.mark.parametrize(
    ("again", "prefix"), [(per_cell, ""), (per_cell, "new_"), (per_gene, ""), (per_gene, "new_")]
)
def test_cells_from_pretraining_are_known_after_another_normalisation(pretrained, again, prefix):
    folder, seen = pretrained
    adata = normalised(cohort(1.0), again)
    adata = adata[:, 1:].copy() if again is per_gene else adata
    adata.obs_names = prefix + adata.obs_names
    tested = parts(classify(adata, pretrained=folder, seed=1)) == "test"
    assert tested.sum() >= 50 and not (tested & seen).any()


def test_other_cells_under_the_same_names_are_tested_on(pretrained):
    fit = classify(normalised(cohort(1.0, seed=1), np.log1p), pretrained=pretrained[0])
    assert not any("pretrained model saw" in finding.text for finding in fit.findings)
