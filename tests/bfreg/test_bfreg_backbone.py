import numpy as np
import pytest
import torch

from bfgrn.bfreg.network.backbone import Backbone
from bfgrn.bfreg.network.baselines import make_encoder
from bfgrn.bfreg.network.factors import Factors
from bfgrn.io.priors import Prior
from bfgrn.settings.bfreg import BASELINES, BFRegSettings, NetworkSettings

GENES = 6
# 0 → 1 → 2 in the GRN, 2 — 3 in the PPI, and one pathway of 3 and 4. Gene 5 is in nothing.
PRIOR = Prior(
    grn=np.array([[0, 1], [1, 2]]),
    ppi=np.array([[2, 3], [3, 2]]),
    pathway_names=["p"],
    membership=np.array([[3, 4], [0, 0]]),
)


def reached_by_gene_zero(**settings):
    torch.manual_seed(0)
    backbone = Backbone(GENES, PRIOR, BFRegSettings(edges="basic", **settings)).eval()
    jacobian = torch.autograd.functional.jacobian(lambda x: backbone.states(x).genes, torch.randn(1, GENES))
    return jacobian[..., 0].abs().flatten(1).sum(1).nonzero().flatten().tolist()


@pytest.mark.parametrize(
    ("settings", "reached"),
    [
        ({"hops": 0}, [0]),
        ({"hops": 1}, [0, 1]),
        ({"hops": 2, "levels": ["gene"]}, [0, 1, 2]),
        ({"hops": 2, "levels": ["gene", "protein"]}, [0, 1, 2, 3]),
        ({"hops": 2}, [0, 1, 2, 3, 4]),
        ({"hops": 2, "levels": ["protein", "pathway"]}, [0]),
        ({"hops": 3, "hierarchy": False}, [0, 1, 2, 3]),
    ],
)
def test_a_gene_reaches_exactly_what_the_levels_and_hops_allow(settings, reached):
    assert reached_by_gene_zero(**settings) == reached


def test_genes_in_no_pathway_keep_a_route_to_the_head():
    backbone = Backbone(GENES, PRIOR, BFRegSettings(edges="basic", genes_to_head=False)).eval()
    jacobian = torch.autograd.functional.jacobian(backbone, torch.randn(1, GENES))
    assert backbone.features == jacobian.shape[1] == (4 + 1) * 4
    assert (jacobian.abs().sum((0, 1, 2)) > 0).all()


@pytest.mark.parametrize(
    "settings",
    [
        BFRegSettings(),
        BFRegSettings(edges="basic", hops=2),
        *(NetworkSettings(name=name) for name in BASELINES),
    ],
    ids=lambda settings: settings.name,
)
def test_one_cell_never_affects_another_at_prediction(settings):
    encoder = make_encoder(GENES, PRIOR, settings).eval()
    values = torch.randn(4, GENES)
    values[1] *= 100
    values[2, :3] = torch.nan
    together = encoder(values)
    assert together.shape == (4, encoder.features)
    torch.testing.assert_close(
        together, torch.cat([encoder(cell[None]) for cell in values]), atol=1e-4, rtol=1e-4
    )


def test_a_step_makes_no_tensor_on_another_device_and_reads_no_value():
    backbone = Backbone(GENES, PRIOR, BFRegSettings(levels=["gene", "protein"])).to("meta")
    backbone(torch.empty(3, GENES, device="meta")).sum().backward()
    assert backbone.embedding.slope.grad.is_meta


def test_pathway_activity_is_zero_at_the_mean_and_one_a_unit_above():
    backbone = Backbone(GENES, PRIOR, BFRegSettings()).eval()
    found = []
    with backbone.pathway_activities(found.append):
        backbone(torch.tensor([[1.0], [0.0]]).expand(2, GENES))
    backbone(torch.zeros(1, GENES))
    (activity,) = found
    torch.testing.assert_close(activity, torch.tensor([[1.0], [0.0]]), atol=1e-4, rtol=0)


def test_the_factor_model_gives_the_gaussian_conditional_mean():
    torch.manual_seed(0)
    factors = Factors(GENES)
    factors.fit(torch.randn(200, 2) @ torch.randn(2, GENES) + torch.randn(200, GENES), 2)
    covariance = factors.loadings @ factors.loadings.T + factors.noise.diag()
    cell = torch.randn(GENES)
    cell[:2] = torch.nan
    expected = covariance[:2, 2:] @ torch.linalg.solve(covariance[2:, 2:], cell[2:])
    torch.testing.assert_close(factors(cell[None])[0, :2], expected)
