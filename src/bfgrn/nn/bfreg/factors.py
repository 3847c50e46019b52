"""A Gaussian factor model: the linear path of imputation, and its baseline."""

import torch
from torch import Tensor, nn

MOST_FACTORS = 40


class Factors(nn.Module):
    """z = W f + noise, with f standard normal and a noise level for each gene.

    [cells, genes] of standardised values with gaps → what each gene should be, given the measured ones.
    """

    loadings: Tensor
    noise: Tensor

    def __init__(self, genes: int) -> None:
        super().__init__()
        self.register_buffer("loadings", torch.zeros(genes, min(MOST_FACTORS, genes)))  # unused ones stay 0
        self.register_buffer("noise", torch.ones(genes))

    def set_from(self, directions: Tensor, variances: Tensor, totals: Tensor, count: int) -> None:
        """Keep `count` principal `directions` [genes, k] with their `variances`; `totals` are the genes'."""
        # The first component left out shows how much of each variance is noise.
        loadings = directions[:, :count] * (variances[:count] - variances[count]).sqrt()
        self.loadings.zero_()[:, :count] = loadings
        noise = (totals - loadings.square().sum(1)).clamp(min=0)
        self.noise[:] = noise + 0.1 * noise.mean() + 1e-4

    def forward(self, values: Tensor) -> Tensor:
        trust = ~values.isnan() / self.noise
        count = self.loadings.shape[1]
        pairs = (self.loadings[:, :, None] * self.loadings[:, None]).flatten(1)
        precision = (trust @ pairs).unflatten(1, (count, count)) + torch.eye(count, device=values.device)
        return (
            torch.linalg.solve(precision, ((trust * values.nan_to_num()) @ self.loadings)[..., None])[..., 0]
            @ self.loadings.T
        )
