import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from bfgrn.io.priors import Prior
from bfgrn.metrics.attribution import expected_gradients
from bfgrn.metrics.classification import fit_blend, scores
from bfgrn.metrics.controls import shuffled
from bfgrn.report.priors import describe_priors


@given(seed=st.integers(0, 999), classes=st.integers(3, 6))
def test_scores_equal_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    truth = np.r_[np.arange(classes), random.integers(classes, size=20)]
    probabilities = softmax(random.integers(3, size=(len(truth), classes)), axis=1)  # with ties
    predicted = probabilities.argmax(1)
    assert scores(truth, probabilities) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, predicted),
            "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
            "macro_auc": metrics.roc_auc_score(truth, probabilities, multi_class="ovr"),
        }
    )


def test_the_blend_finds_the_temperature_and_ignores_a_useless_path():
    random = np.random.default_rng(0)
    useful, useless = random.normal(size=(2, 4000, 3))
    labels = (2 * useful + random.gumbel(size=useful.shape)).argmax(1)
    factors, _ = fit_blend(np.array([useful, useless]), labels, np.ones(3))
    assert factors == pytest.approx([2, 0], abs=0.1)


def test_attributions_add_up_to_the_change_in_the_logit():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    cell = 2 * torch.randn(1, 5)
    change = (network(cell) - network(0 * cell))[0]
    shares = expected_gradients(network, cell.expand(200, 5), 1)
    assert shares.sum().item() == pytest.approx((change[1] - change.mean()).item(), abs=1e-4)


def test_a_shuffled_prior_keeps_every_degree_and_few_edges():
    random = np.random.default_rng(0)
    grn, half, membership = (np.unique(random.integers(60, size=(2, 200)), axis=1) for _ in range(3))
    half = half[:, half[0] < half[1]]
    real = Prior(grn=grn, ppi=np.hstack([half, half[::-1]]), membership=membership)
    control = shuffled(real, seed=1)
    for level in ("grn", "ppi", "membership"):
        before, after = getattr(real, level), getattr(control, level)
        assert np.array_equal(np.sort(before), np.sort(after))
        pairs = set(map(tuple, after.T))
        assert len(pairs) == before.shape[1]
        assert len(pairs & set(map(tuple, before.T))) < 0.2 * len(pairs)
    assert set(map(tuple, control.ppi.T)) == set(map(tuple, control.ppi[::-1].T))


@pytest.mark.parametrize(
    ("shuffled_gap", "none_gap", "higher_is_better", "answer"),
    [
        (0.1, 0.1, True, "Yes"),
        (0.1, 0.1, False, "No:"),
        (0, 0.1, True, "Not clearly"),
        (0, 0, True, "Not measurably"),
    ],
)
def test_the_answer_on_the_prior_follows_paired_differences(shuffled_gap, none_gap, higher_is_better, answer):
    real = np.array([0.1, 0.9, 0.5, 0.3])  # seeds differ by far more than the priors do
    wobble = np.array([0.01, -0.01, 0.005, -0.004])
    by_use = {"real": real, "shuffled": real - shuffled_gap + wobble, "none": real - none_gap - wobble}
    jobs = (
        pd.DataFrame(by_use)
        .rename_axis("seed")
        .reset_index()
        .melt("seed", var_name="prior.use", value_name="m")
    )
    assert (
        describe_priors(jobs, ["m"], higher_is_better).verdict[0].startswith(f"Did the prior help? {answer}")
    )
    assert "needs 3 seeds" in describe_priors(jobs[jobs["seed"] < 2], ["m"], True).verdict[0]
