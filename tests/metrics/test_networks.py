import numpy as np
import pandas as pd
import pytest

from bfgrn.io.networks import read_network, read_reference
from bfgrn.metrics.networks import auroc_scatter, label_pairs, plain_rankings, ranking_scores

PAIRS = pd.DataFrame({"source": list("aabb"), "target": list("bcac"), "score": [0.9, 0.5, 0.02, 0.01]})


def test_scores_by_hand_and_with_ties():
    present = np.array([True, False, True, False])
    assert ranking_scores(present, np.array([4.0, 3, 2, 1])) == pytest.approx([(1 + 2 / 3) / 2, 0.75, 0.5])
    assert ranking_scores(np.arange(10) < 3, np.zeros(10)) == pytest.approx([0.3, 0.5, 0.3])


def test_the_scatter_is_that_of_random_rankings():
    ranks = np.random.default_rng(0).random((4000, 30))
    areas = (ranks[:, :10, None] > ranks[:, None, 10:]).mean(axis=(1, 2))
    assert auroc_scatter(10, 20) == pytest.approx(areas.std(), rel=0.05)


def test_plain_rankings():
    values = np.random.default_rng(0).normal(size=(50, 3)) * [1, 2, 3]
    rankings = plain_rankings(PAIRS, values, list("abc"))
    np.testing.assert_allclose(
        rankings["correlation"], abs(np.corrcoef(values.T))[[0, 0, 1, 1], [1, 2, 0, 2]], atol=1e-6
    )
    np.testing.assert_allclose(rankings["variance"], values.var(axis=0)[[1, 2, 0, 2]])


@pytest.mark.parametrize(
    ("text", "present"),
    [
        ("a\tb\t1\nb\ta\t0\n", [True, False]),
        ("target,source,present\nb,a,True\na,b,False\n", [True, False]),
        ("Gene1,Gene2,Type\na,b,+\nb,c,-\n", [True, False, False, True]),
        ("source,target,sign\na,b,1\nb,c,0\n", [True, False, False, True]),
    ],
)
def test_a_reference_with_non_edges_scores_only_its_own_pairs(tmp_path, text, present):
    (tmp_path / "gold.txt").write_text(text)
    assert label_pairs(PAIRS, read_reference(tmp_path / "gold.txt"))["present"].tolist() == present


def test_a_whole_ranking_is_read_as_its_strong_edges(tmp_path):
    ranking = PAIRS.assign(sign=-1, frequency=[1, 0.2, 1, 1], in_prior=False)
    ranking.to_csv(tmp_path / "edges.tsv", sep="\t", index=False)
    assert read_network(tmp_path / "edges.tsv").to_numpy().tolist() == [["a", "b", -1]]
