import numpy as np
import pytest
import torch
from bfreg_references import DenseEnhanced, PygAttention, to_cells_first
from hypothesis import given, settings
from hypothesis import strategies as st

from bfgrn.bfreg.network.edges import AttentionEdges, EnhancedEdges
from bfgrn.bfreg.network.layers import MaskedLinear, transposed
from bfgrn.bfreg.network.levels import Embedding, Hyperedges

WIDTH, CELLS = 4, 5
graphs = given(seed=st.integers(0, 999), genes=st.integers(2, 40), edges=st.integers(0, 80))


def random_pairs(seed, sources, targets, count):
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    return np.unique([random.integers(sources, size=count), random.integers(targets, size=count)], axis=1)


def assert_same_values_and_gradients(fast, plain, hidden, tolerance):
    hidden.requires_grad_()
    direction = torch.randn_like(hidden)
    results = []
    for layer in (fast, plain):
        output = layer(hidden)
        results.append([output, *torch.autograd.grad((output * direction).sum(), hidden)])
    for ours, expected in zip(*results, strict=True):
        assert (ours - expected).abs().max() <= tolerance * expected.abs().max()


@settings(max_examples=15)
@graphs
def test_attention_equals_pyg(seed, genes, edges):
    layer = AttentionEdges(random_pairs(seed, genes, genes, edges), WIDTH)
    hidden = 3 * torch.randn(genes, WIDTH, CELLS)
    assert_same_values_and_gradients(layer, PygAttention(layer, genes, CELLS), hidden, 1e-5)


@pytest.mark.parametrize(("rank", "spread"), [(0, 1), (0, 30), (3, 3)])
@settings(max_examples=15)
@graphs
def test_enhanced_edges_equal_the_dense_sum(rank, spread, seed, genes, edges):
    layer = EnhancedEdges(random_pairs(seed, genes, genes, edges), genes, WIDTH, alpha=0.5, rank=rank)
    torch.nn.init.normal_(layer.receives)
    hidden = spread * torch.randn(genes, WIDTH, CELLS)
    assert_same_values_and_gradients(layer, DenseEnhanced(layer), hidden, 2e-4)


def test_edge_scores_at_rank_zero_are_the_mean_gate():
    layer = EnhancedEdges(random_pairs(0, 9, 9, 12), 9, WIDTH, alpha=0.1, rank=0)
    hidden = 3 * torch.randn(9, WIDTH, CELLS)
    targets, sources = layer.score_factors(hidden)
    torch.testing.assert_close(
        targets @ sources.T, DenseEnhanced(layer).gates(hidden).mean(0), atol=1e-4, rtol=0
    )


def test_messages_follow_the_direction_of_an_edge():
    hidden = torch.randn(3, WIDTH, CELLS, requires_grad=True)
    for layer in (AttentionEdges([[0], [1]], WIDTH), EnhancedEdges([[0], [1]], 3, WIDTH, alpha=0, rank=0)):
        reaches = torch.autograd.functional.jacobian(layer, hidden).abs().sum((1, 2, 4, 5)) > 0
        assert reaches.fill_diagonal_(False).nonzero().tolist() == [[1, 0]]


def test_hyperedges_equal_pyg():
    from torch_geometric.nn import HypergraphConv

    membership = random_pairs(0, 12, 5, 20)
    layer, conv = Hyperedges(membership, 12, 5, WIDTH), HypergraphConv(WIDTH, WIDTH, bias=False)
    conv.lin.weight = layer.message.weight
    hidden = torch.randn(12, WIDTH, CELLS)
    expected = torch.stack([conv(cell, torch.as_tensor(membership)) for cell in to_cells_first(hidden)])
    torch.testing.assert_close(to_cells_first(layer(hidden)), expected)


@settings(max_examples=15)
@graphs
def test_a_masked_map_equals_the_dense_one_in_values_and_gradients(seed, genes, edges):
    layer = MaskedLinear(random_pairs(seed, genes, genes, edges + 1), genes)

    def dense(hidden):
        matrix = torch.zeros(genes, genes).index_put((layer.links.target, layer.links.source), layer.weight)
        return torch.einsum("ts,swc->twc", matrix, hidden)

    hidden = torch.randn(genes, WIDTH, CELLS)
    assert_same_values_and_gradients(layer, dense, hidden, 1e-5)
    torch.testing.assert_close(
        *(torch.autograd.grad(form(hidden).square().sum(), layer.weight) for form in (layer, dense)),
        rtol=1e-4,
        atol=1e-4,
    )


@given(rows=st.integers(0, 70), columns=st.integers(0, 70))
def test_the_quick_transpose_is_a_transpose(rows, columns):
    matrix = torch.randn(rows, 2 * columns)[:, ::2]
    assert torch.equal(transposed(matrix), matrix.T) and transposed(matrix).is_contiguous()


def test_a_mask_lets_no_gradient_through():
    pairs = random_pairs(1, 8, 4, 10)
    layer = MaskedLinear(pairs, 4)
    jacobian = torch.autograd.functional.jacobian(layer, torch.randn(8, 1, 1)).squeeze()
    assert sorted(jacobian.T.nonzero().tolist()) == sorted(pairs.T.tolist())
    assert layer.weight.numel() == pairs.shape[1]


def test_a_missing_value_is_the_token_and_not_a_zero():
    embedding = Embedding(2, WIDTH, gene_specific=False)
    torch.nn.init.normal_(embedding.token)
    hidden = embedding(torch.tensor([[torch.nan, 0.0]]))
    torch.testing.assert_close(hidden[0], embedding.token)
    assert not torch.allclose(hidden[0], hidden[1])
    hidden.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in embedding.parameters())
